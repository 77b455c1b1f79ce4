"""Sensors that were learned under an earlier version's names, which could combine several devices.

The decoder keeps such a name while one device uses it. Once a second appears, the models fit neither, and are removed.
"""

import logging
from collections.abc import Iterable, Sequence

from streamdiv.core.readings import Sensor
from streamdiv.daemon.settings import DetectorSetup
from streamdiv.detection.detector import Detector
from streamdiv.store.journal import ALL_SITES, Entry

log = logging.getLogger(__name__)

_UNUSED_SITE = "(removed)"


def list_reported_names(detectors: Iterable[Detector], setup: DetectorSetup) -> set[str]:
    """Return the names that messages may use for the sensors of `detectors`."""
    names = {sensor.name for detector in detectors for sensor in detector.sensors}
    return names | {alias for alias, name in setup.aliases.items() if name in names}


def build_removal_entries(reported_names: Sequence[str], setup: DetectorSetup, now: int) -> list[Entry]:
    """Return the journal entries that remove sensors from all detectors without a silence alert.

    A detector removes a sensor that the sensors table assigns to another site, so the first entry does that, and the
    second restores `setup`.
    """
    if not reported_names:
        return []
    names = sorted({setup.aliases.get(name, name) for name in reported_names})
    for name in names:
        log.warning(
            "the sensor %r combined several devices; each is now a sensor of its own, and is learned again",
            name,
            extra={"event": "sensor-split", "sensor": name},
        )
    rows = [row for row in setup.sensors if row.name not in names] + [Sensor(name, site=_UNUSED_SITE) for name in names]
    removal = DetectorSetup(settings=setup.settings, sensors=tuple(rows), aliases=setup.aliases)
    return [Entry(ALL_SITES, "configure", now, step.model_dump_json().encode()) for step in (removal, setup)]
