"""Local-region kernel density estimation."""

from typing import TYPE_CHECKING

from streamdiv.core.exports import create_lazy_getattr

if TYPE_CHECKING:
    from streamdiv.density.kde import LocalRegionKDE as LocalRegionKDE
    from streamdiv.density.kde import Region as Region

# Exports are imported lazily, because the detector needs only the kernels and must not import River.
__all__ = ["LocalRegionKDE", "Region"]
__getattr__ = create_lazy_getattr(__name__, dict.fromkeys(__all__, "kde"))
