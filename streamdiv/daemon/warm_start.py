"""Warm start: initializing detectors from the snapshots that `scan` wrote."""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from streamdiv.core.errors import UserError
from streamdiv.core.layout import DEFAULT_SITE
from streamdiv.core.readings import Sensor
from streamdiv.core.text import format_truncated_list
from streamdiv.daemon.status import MAX_LISTED_NAMES, Unmatched
from streamdiv.detection.detector import Detector

log = logging.getLogger(__name__)

_MAX_LOGGED_NAMES = 10


def load_detectors(directory: Path) -> list[Detector]:
    """Load the detectors in `directory`, which is the `--out` directory of a scan or its `learned` subdirectory."""
    paths = sorted([*directory.glob("learned/*.snapshot"), *directory.glob("*.snapshot")])
    if not paths:
        raise UserError(
            f"warm_start: no *.snapshot file in {directory}; expected the --out directory of `streamdiv scan`"
        )
    detectors = []
    for path in paths:
        try:
            detectors.append(Detector.warm_start(path.read_bytes(), annotate=True))
        except (OSError, UserError) as error:
            raise UserError(f"warm_start: cannot load {path}: {getattr(error, 'strerror', error)}") from None
    return detectors


def _format_label(site: str, sensor: Sensor) -> str:
    """Return `site/group/sensor`, without a default site or a group that is named after the sensor."""
    site_part = [site] if site != DEFAULT_SITE else []
    group_part = [sensor.group or ""] if sensor.group != sensor.name else []
    return "/".join([*site_part, *group_part, sensor.name])


class SensorMatcher:
    """Compares the sensors in the recording with those that report through the broker."""

    def __init__(self, detectors: Mapping[str, Detector]) -> None:
        self._recorded = {
            _format_label(site, sensor) for site, detector in detectors.items() for sensor in detector.sensors
        }
        self._recorded_only = set(self._recorded)
        self._live_only: set[str] = set()
        self._any_reported, self._all_reported = asyncio.Event(), asyncio.Event()

    def record_sensors(self, site: str, resolved_sensors: Iterable[Sensor]) -> None:
        labels = {_format_label(site, sensor) for sensor in resolved_sensors}
        self._recorded_only -= labels
        if len(self._live_only) < MAX_LISTED_NAMES:
            self._live_only |= labels - self._recorded
        self._any_reported.set()
        if not self._recorded_only:
            self._all_reported.set()

    def get_unmatched(self) -> Unmatched:
        return Unmatched(
            recorded_only=sorted(self._recorded_only)[:MAX_LISTED_NAMES],
            live_only=sorted(self._live_only)[:MAX_LISTED_NAMES],
        )

    async def log_result(self, max_wait: timedelta) -> None:
        """Log the comparison when all recorded sensors have reported, or `max_wait` after the first reading."""
        await self._any_reported.wait()
        with suppress(TimeoutError):
            async with asyncio.timeout(max_wait.total_seconds()):
                await self._all_reported.wait()
        if not (self._recorded_only or self._live_only):
            log.info("warm start: all %d sensors match", len(self._recorded), extra={"event": "warm-start"})
            return
        log.warning(
            "warm start: only in the recording: %s; only on the broker: %s. "
            "An `alias` column in the sensors table maps two ids to one sensor",
            format_truncated_list(sorted(self._recorded_only), _MAX_LOGGED_NAMES) or "none",
            format_truncated_list(sorted(self._live_only), _MAX_LOGGED_NAMES) or "none",
            extra={"event": "warm-start-unmatched"},
        )
