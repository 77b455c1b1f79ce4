import pytest

from streamdiv.detection.incidents.linking import FaultLinker
from streamdiv.detection.incidents.models import FaultState
from streamdiv.detection.prediction.outputs import BASELINES
from streamdiv.detection.state.slots import WINDOW_SLOTS
from tests.detection.helpers import Site
from tests.detection.incidents.findings import create_finding

POSITIONS = [(10 * index, 0) for index in range(6)]


def is_linked(site, group, **fields):
    """Return whether a fault in `group` shares an incident with one in the first group."""
    rows = site.index.groups.tolist()
    fault = FaultState(group=rows[0], finding=create_finding(site, 0), score=1)
    other = FaultState(group=rows[group], finding=create_finding(site, group, **fields), score=1)
    return FaultLinker(site.state, site.index).is_linked(fault, [other])


@pytest.mark.parametrize(
    ("group", "fields", "expected"),
    [
        (1, {}, True),
        (5, {}, False),
        (1, {"change": "lower"}, False),
        (1, {"change": "stuck"}, False),
        (0, {"feature": "flow"}, True),
        (0, {"feature": "flow", "onset_slot": 1000 + 2 * WINDOW_SLOTS}, False),
        (1, {"feature": "flow"}, False),
        (1, {"onset_slot": 1000 + 100 * WINDOW_SLOTS}, False),
    ],
)
def test_only_near_similar_and_concurrent_faults_are_linked(group, fields, expected):
    assert is_linked(Site([1] * 6, POSITIONS), group, **fields) == expected


def test_groups_without_positions_are_linked_by_predictors():
    site = Site([1] * 3)
    site.state[BASELINES]["predictors"][site.series[0], 1] = site.series[1]
    assert [is_linked(site, group, onset_slot=1000 + WINDOW_SLOTS) for group in (1, 2)] == [True, False]
