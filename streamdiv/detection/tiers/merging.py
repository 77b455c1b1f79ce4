"""Combining the tiers' results with those of the site's window."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from streamdiv.detection.ingest.outputs import SENSOR_CLOCKS
from streamdiv.detection.results import Annotations, SiteStatus, Tick
from streamdiv.detection.state.tables import NO_ROW, State
from streamdiv.detection.state.topology import SENSORS
from streamdiv.detection.tiers.tier import Tier

_NEW_GROUP = {"state": "warming up", "progress": 0.0, "score": None}  # its tier has not closed a slot yet


def merge_ticks(state: State, ticks: list[Tick], tiers: dict[int, Tier]) -> None:
    """Add the scores of `tiers` to the site's new `ticks`, in place."""
    if not (ticks and tiers):
        return
    tier_groups = _find_tier_groups(state)
    for tick in ticks:
        index_by_group = {group: index for index, group in enumerate(tick.groups)}
        tick.scores[[index_by_group[group] for group in tier_groups & index_by_group.keys()]] = np.nan
        for window, tier in tiers.items():
            by_group, time, are_reported = tier.scores
            if not are_reported or tick.time - time <= window:
                for group in by_group.keys() & index_by_group.keys():
                    tick.scores[index_by_group[group]] = np.fmax(tick.scores[index_by_group[group]], by_group[group])
    for tier in tiers.values():
        tier.scores = tier.scores._replace(are_reported=True)


def merge_status(state: State, status: SiteStatus, tiers: Collection[Tier]) -> SiteStatus:
    """Return `status` with the state that `tiers` have for each group that only they score, unless it is silent."""
    by_name = {group.name: group for tier in tiers for group in tier.detector.get_status().groups}
    tier_groups, groups = _find_tier_groups(state), []
    for group in status.groups:
        if group.name in tier_groups and group.state != "silent":
            changes = dict(by_name.get(group.name, _NEW_GROUP))
            group = group.model_copy(update=changes | {"name": group.name, "sensors": group.sensors})
        groups.append(group)
    return status.model_copy(update={"groups": groups})


def omit_tier_annotations(state: State, annotations: Annotations) -> Annotations:
    """Return the site's `annotations` without the values that went to a tier, which annotates them."""
    first_time, last_time = state[SENSOR_CLOCKS]["tier_times"][annotations.sensor].T
    is_kept = (annotations.time <= first_time) | (annotations.time > last_time)
    columns = {name: getattr(annotations, name) for name in Annotations.__slots__}
    return replace(
        annotations, **{name: each[is_kept] for name, each in columns.items() if isinstance(each, np.ndarray)}
    )


def _find_tier_groups(state: State) -> set[str]:
    """Return the groups all of whose sensors are in tiers."""
    groups, has_tier = state[SENSORS]["group"], state[SENSOR_CLOCKS]["tier_window"] > 0
    rows = np.setdiff1d(groups[has_tier], np.append(groups[~has_tier], NO_ROW))
    return {state.group_names[row] for row in rows.tolist()}
