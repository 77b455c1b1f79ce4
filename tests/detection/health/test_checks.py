"""The health checks on explicit records."""

import pytest

from streamdiv.detection.health.jumps import JUMPS, classify_jump
from streamdiv.detection.health.outage import OUTAGES, check_outage
from streamdiv.detection.health.outputs import IMPLAUSIBLE, OUTAGE, PASSED, SPIKES, SUSPECT
from streamdiv.detection.health.quantities import recognize_quantity
from streamdiv.detection.health.site_summary import SITE_SUMMARIES
from streamdiv.detection.sampling.outputs import SAMPLES
from tests.detection.helpers import create_row


@pytest.mark.parametrize(
    ("fields", "was_producing", "expected"),
    [
        ({}, False, True),
        ({"is_producing": False}, True, False),
        ({"coherence": 0.5}, True, False),
        ({"idle_rate": 0.5}, True, False),
        ({"trough": -20}, True, False),
        ({"zero_fraction": 0.8}, True, True),
        ({"zero_fraction": 0.8}, False, False),
    ],
)
def test_zero_is_an_outage_only_in_a_producing_fleet(fields, was_producing, expected):
    summary = create_row(
        SITE_SUMMARIES, **{"median": 80, "peak": 100, "is_producing": True, "coherence": 0.99} | fields
    )
    assert check_outage(create_row(OUTAGES, was_producing=was_producing), 0.0, summary) == expected


@pytest.mark.parametrize(
    ("fields", "run_length", "is_impossible", "expected"),
    [
        ({}, 0, False, SUSPECT),
        ({"sample_count": 1}, 1, True, IMPLAUSIBLE),
        ({"sample_count": 3}, 3, False, OUTAGE),
        ({"sample_count": 3}, 0, False, PASSED),
        ({"spike_count": 2, "spike_slot": 990}, 0, False, SPIKES),
        ({"spike_count": 2, "spike_slot": 0}, 0, False, SUSPECT),
    ],
)
def test_jump_is_classified_by_what_follows_it(fields, run_length, is_impossible, expected):
    sample = create_row(SAMPLES, slot=1000, value=-60)
    assert classify_jump(create_row(JUMPS, **fields), sample, run_length, is_impossible, 100) == expected


@pytest.mark.parametrize(
    ("name", "unit", "accuracy"),
    [
        ("BME280.Temperature", None, 0.3),
        ("soilTemp2", None, 0.3),
        ("probe", "°C", 0.3),
        ("rh", None, 2),
        ("CO2_ppm", None, 50),
        ("attempts", None, 0),
        ("phase", None, 0),
    ],
)
def test_quantity_is_recognized_by_whole_words(name, unit, accuracy):
    assert recognize_quantity(name, unit).accuracy == accuracy
