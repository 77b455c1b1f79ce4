"""Flags for the values between a fault's onset and its alert, which the detector had not yet recognized as faulty."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdiv.core.alerts import CHECKS, Alert
from streamdiv.core.incidents import group_by_incident
from streamdiv.core.times import to_micros
from streamdiv.offline.annotation_spool import AnnotationSpool
from streamdiv.offline.intervals import list_intervals

NOT_EVALUATED, SUSPECT, FAIL = 2, 3, 4  # QARTOD's flags


def iter_backdated_rows(spool: AnnotationSpool, alerts: Sequence[Alert]) -> Iterator[NDArray[Any]]:
    """Yield the rows of `spool`, with flags raised from the onset of each anomaly in `alerts` until its alert.

    The flag is `FAIL` if the alert names a failed check, and otherwise `SUSPECT`.
    """
    ranges = np.array(list(_iter_ranges(spool, alerts)), np.int64).reshape(-1, 4)
    for rows in spool.iter_rows():
        for check in np.unique(ranges[:, 0]).tolist():
            _, series, *times = ranges[ranges[:, 0] == check].T
            starts, ends = (np.sort(spool.compute_positions(series, column)) for column in times)
            flag = FAIL if check else SUSPECT
            indices = np.flatnonzero(np.isin(rows["series"], series) & (rows["flag"] < flag))
            positions = spool.compute_positions(rows["series"][indices], rows["time"][indices])
            # A position is in some range if more ranges have started than have ended before it.
            indices = indices[np.searchsorted(starts, positions, "right") > np.searchsorted(ends, positions, "left")]
            rows["flag"][indices], rows["check"][indices] = flag, check
        yield rows


def _iter_ranges(spool: AnnotationSpool, alerts: Sequence[Alert]) -> Iterator[tuple[int, int, int, int]]:
    """Yield the check index, series index, onset and alert time for each series that joins an anomaly."""
    for incident in group_by_incident(alert for alert in alerts if alert.kind == "anomaly"):
        for interval in list_intervals(incident.alerts, partial(_list_named_series, spool)):
            for series, check in interval.names:
                yield check, series, to_micros(interval.start), to_micros(interval.alert.time)


def _list_named_series(spool: AnnotationSpool, alert: Alert) -> list[tuple[int, int]]:
    checks = {feature.name: CHECKS.index(feature.check) for feature in alert.features}
    named_series = spool.find_series(alert.groups, alert.sensors)
    return [(index, checks[key.feature]) for key, index in named_series if key.feature in checks]
