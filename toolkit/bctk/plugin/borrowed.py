"""Names from lower layers that `bctk.plugin` offers too; its lazy loader reaches only its own modules."""

from bctk.errors import BctError
from bctk.imaging.lesion import Lesion
from bctk.imaging.volume import Series, Volume

__all__ = ["BctError", "Lesion", "Series", "Volume"]
