"""Streaming group anomaly detection for sensor networks."""

from typing import TYPE_CHECKING

from streamdiv.core.exports import create_lazy_getattr

if TYPE_CHECKING:
    from streamdiv.core.alerts import Alert as Alert
    from streamdiv.core.errors import UserError as UserError
    from streamdiv.core.layout import Layout as Layout
    from streamdiv.core.readings import Readings as Readings
    from streamdiv.core.readings import Sensor as Sensor
    from streamdiv.density import LocalRegionKDE as LocalRegionKDE
    from streamdiv.detection.detector import Detector as Detector
    from streamdiv.divergences import divergence as divergence
    from streamdiv.divergences import pairwise_divergences as pairwise_divergences
    from streamdiv.inputs.files import read as read
    from streamdiv.mqtt.subscriber import subscribe as subscribe
    from streamdiv.offline.annotate import annotate_readings as annotate_readings

# Exports load on first use, so that `--help` and an alert subscriber do not wait for Numba.
_EXPORT_MODULES = {
    "Alert": "core.alerts",
    "Detector": "detection.detector",
    "Layout": "core.layout",
    "LocalRegionKDE": "density",
    "Readings": "core.readings",
    "Sensor": "core.readings",
    "UserError": "core.errors",
    "annotate_readings": "offline.annotate",
    "divergence": "divergences",
    "pairwise_divergences": "divergences",
    "read": "inputs.files",
    "subscribe": "mqtt.subscriber",
}
__all__ = list(_EXPORT_MODULES)
__getattr__ = create_lazy_getattr(__name__, _EXPORT_MODULES)


def __dir__() -> list[str]:
    return __all__
