"""Nearest-neighbor estimates of divergences between samples, and machine learning on matrices of them."""

from typing import TYPE_CHECKING

from streamdiv.core.exports import create_lazy_getattr

if TYPE_CHECKING:
    from streamdiv.divergences.drift import DivergenceDrift as DivergenceDrift
    from streamdiv.divergences.learning import as_distances as as_distances
    from streamdiv.divergences.learning import cluster as cluster
    from streamdiv.divergences.learning import embed as embed
    from streamdiv.divergences.learning import group_anomaly_scores as group_anomaly_scores
    from streamdiv.divergences.matrix import divergence as divergence
    from streamdiv.divergences.matrix import pairwise_divergences as pairwise_divergences

# Exports are imported lazily, because the detector needs only `kernels`.
_EXPORT_MODULES = {
    "DivergenceDrift": "drift",
    "as_distances": "learning",
    "cluster": "learning",
    "divergence": "matrix",
    "embed": "learning",
    "group_anomaly_scores": "learning",
    "pairwise_divergences": "matrix",
}
__all__ = list(_EXPORT_MODULES)
__getattr__ = create_lazy_getattr(__name__, _EXPORT_MODULES)
