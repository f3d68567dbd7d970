"""An autoencoder's embedding of variants or expression."""

from bctk_plugins.variant_ae.extractor import VariantAutoencoder

__all__ = ["VariantAutoencoder"]
