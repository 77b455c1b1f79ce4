"""A scan that reads its files locally and scores each site on the cluster."""

from typing import Any

import ray

from streamdiv.core.errors import UserError
from streamdiv.core.layout import Layout
from streamdiv.core.readings import Readings
from streamdiv.daemon.codec import decode_batches, drop_unused_sensors, encode_readings
from streamdiv.detection.detector import Detector
from streamdiv.detection.settings import DetectionSettings
from streamdiv.offline.scan import SiteScan, SiteScanner

_MAX_RETRIES = 5


class RemoteScan:
    """Provides the `create_scanner` argument of `scan`.

    Readings are buffered in Ray's object store, which spills to disk. A site can therefore be scored again if its
    machine is lost, and there can be more sites than workers.
    """

    def __init__(self, settings: DetectionSettings, layout: Layout, annotate: bool = False) -> None:
        self._annotate = annotate
        self._settings_ref, self._layout_ref = ray.put(settings), ray.put(layout)
        self._batch_refs: dict[str, list[Any]] = {}
        self._result_refs: dict[str, Any] = {}

    def start_site(self, site: str) -> _RemoteSiteScanner:
        return _RemoteSiteScanner(self, site)

    def add_readings(self, site: str, readings: Readings) -> None:
        self._batch_refs.setdefault(site, []).append(ray.put(encode_readings(drop_unused_sensors(readings))))

    def get_result(self, site: str, snapshot: bool) -> SiteScan:
        """Wait for the result of `site`. The first call marks the end of the input, and submits all sites."""
        if not self._result_refs:
            task = ray.remote(max_retries=_MAX_RETRIES, scheduling_strategy="SPREAD")(_score_site)
            self._result_refs = {
                name: task.remote(name, batch_refs, self._settings_ref, self._layout_ref, self._annotate, snapshot)
                for name, batch_refs in self._batch_refs.items()
            }
        try:
            result: SiteScan = ray.get(self._result_refs[site])
        except UserError as error:
            raise UserError(str(getattr(error, "cause", error))) from None  # without the worker's traceback
        return result


class _RemoteSiteScanner:
    def __init__(self, remote_scan: RemoteScan, site: str) -> None:
        self._remote_scan, self._site = remote_scan, site

    def update(self, readings: Readings) -> None:
        self._remote_scan.add_readings(self._site, readings)

    def finish(self, *, snapshot: bool = False) -> SiteScan:
        return self._remote_scan.get_result(self._site, snapshot)


def _score_site(
    site: str, batch_refs: list[Any], settings: DetectionSettings, layout: Layout, annotate: bool, snapshot: bool
) -> SiteScan:
    scanner = SiteScanner(Detector(settings, site=site, layout=layout, annotate=annotate))
    for batch_ref in batch_refs:
        for readings in decode_batches([ray.get(batch_ref)]):
            scanner.update(readings)
    return scanner.finish(snapshot=snapshot)
