"""A feature store and modelling toolkit for breast-cancer research."""

import lazy_loader

# The names are listed in `__init__.pyi` and imported on first use, so that `bct --help` is instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
