import numpy as np
import pytest

from streamdiv.detection.calibration.outputs import SCORES
from streamdiv.detection.incidents.fault_lifecycle import PARAMETERS, advance_fault, end_fault, update_finding
from streamdiv.detection.incidents.models import FaultState
from streamdiv.detection.state.slots import HOP_SLOTS
from streamdiv.detection.state.topology import GROUP_FEATURES
from tests.detection.helpers import Site
from tests.detection.incidents.findings import create_finding

TICK_COUNT = 2 * PARAMETERS.new_normal_ticks


def open_fault(site, **fields):
    finding = create_finding(site, 0, **fields)
    fault = FaultState(group=site.index.groups[0], finding=finding, score=finding.score)
    update_finding(site.pipeline, fault, finding, finding.onset_slot)
    return fault


def get_flags(site):
    return site.state[GROUP_FEATURES][["is_alerted", "is_learning_suspended"]][site.group_features].tolist()


@pytest.mark.parametrize(
    ("scores", "value", "fields", "expected"),
    [
        pytest.param([0.1], 20, {}, "recovered", id="low score"),
        pytest.param([0.95, 1.05], 20, {}, "new-normal", id="near threshold"),
        pytest.param([10], 20, {}, None, id="severe"),
        pytest.param([0.1, 10], 20, {}, None, id="intermittent"),
        pytest.param([np.nan], 20, {}, None, id="unscored"),
        pytest.param([0.1], np.nan, {}, None, id="silent"),
        pytest.param([0.1], 20, {"change": "stuck", "stuck_value": 20}, None, id="still stuck"),
    ],
)
def test_fault_outcome(scores, value, fields, expected):
    site = Site([1, 1])
    fault, reason = open_fault(site, **fields), None
    for tick, score in enumerate(np.resize(scores, TICK_COUNT), 1):
        slot = fault.finding.onset_slot + tick * HOP_SLOTS
        site.write_slots(slot, value=np.full((HOP_SLOTS, 2), value))
        site.state[SCORES]["score"] = score
        if reason := advance_fault(site.pipeline, fault, slot):
            break
    assert reason == expected


@pytest.mark.parametrize(("score", "is_suspended"), [(1.1, False), (10, True)])
def test_severe_fault_suspends_learning_until_it_ends(score, is_suspended):
    site = Site([1, 1])
    fault = open_fault(site, score=score)
    assert get_flags(site) == [(True, is_suspended), (False, False)]
    end_fault(site.pipeline, fault, 1100, "recovered")
    assert get_flags(site) == [(False, False)] * 2


def test_only_much_stronger_finding_replaces_diagnosis():
    site = Site([1, 1])
    fault = open_fault(site)
    for score, expected in (1.11, "higher"), (5, "noisier"):
        finding = create_finding(site, 0, change="noisier", score=score, onset_slot=1050)
        update_finding(site.pipeline, fault, finding, 1060)
        assert (fault.finding.change, fault.finding.onset_slot, fault.score) == (expected, 1000, score)


@pytest.mark.parametrize(("change", "expected"), [("lower", "higher"), ("shape", "higher"), ("stuck", "stuck")])
def test_lagging_score_after_a_repair_does_not_replace_diagnosis(change, expected):
    site = Site([1, 1])
    fault = open_fault(site, score=1.8, deviation=2.7)
    update_finding(site.pipeline, fault, create_finding(site, 0, change=change, score=2.6, deviation=0.2), 1060)
    assert fault.finding.change == expected
