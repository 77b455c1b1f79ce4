"""Property: on random faults, every incident's headline and numbers agree with its chart and the annotated data."""

import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from streamdiv.detection.settings import DetectionSettings
from streamdiv.offline.annotate import annotate_readings
from streamdiv.offline.scan import scan
from streamdiv.simulation import Fault, Scenario, Simulation
from tests.web.pages.helpers import find_card, find_chart, write_report

SETTINGS = DetectionSettings(window="20m")
GROUP_COUNT = 16
NUMBER = r"−?[\d,]+(?:\.\d+)?"
SUMMARY = re.compile(
    rf"on (?P<time>.+?), the (?P<feature>\S+) of (?P<sensor>\S+) was (?P<value>{NUMBER}); \D+ (?P<expected>{NUMBER})"
)


def simulate_random_faults(seed):
    rng, faults = np.random.default_rng(seed), []
    for index, kind in enumerate(rng.permutation(["offset", "offset", "drift", "plume", "noise", "stuck"])):
        first_group = int(rng.integers(1, GROUP_COUNT - 2))
        sign = 1 if kind == "noise" else rng.choice([-1, 1])
        fault = Fault(
            kind=str(kind),
            groups=list(range(first_group, first_group + int(rng.integers(1, 4)))),
            feature=str(rng.choice(["feature1", "feature2", "*"])),
            start=f"{5 + 3 * index}h",
            length=f"{rng.integers(40, 150)}m",
            size=None if kind == "stuck" else sign * rng.uniform(8, 20),
        )
        faults.append(fault)
    scenario = Scenario(seed=seed, groups=GROUP_COUNT, sensors_per_group=2, features=2, length="1d", faults=faults)
    return Simulation(scenario).readings()


def parse_number(text):
    """Return the number, with the tolerance of its last digit."""
    decimals = len(text.partition(".")[2])
    return pytest.approx(float(text.replace("−", "-").replace(",", "")), abs=0.6 * 10**-decimals)


@pytest.mark.parametrize("seed", range(3))
def test_headline_agrees_with_its_evidence(open_page, tmp_path, seed):
    readings = simulate_random_faults(seed)
    result = scan([readings], SETTINGS, annotate=True)
    table = pd.DataFrame(annotate_readings(readings, SETTINGS))
    table["time"] = pd.to_datetime(table["time"], utc=True)
    incidents = [incident for incident in result.incidents if incident.first.scope == "local"]
    assert len(incidents) >= 4

    page = open_page(write_report(result, tmp_path))
    expect(page.locator("a.incident").first).to_be_visible()
    for button in find_card(page, "Incidents").get_by_role("button", name="Show more").all():
        button.click()
    list_entries = {
        link.get_attribute("href").split("/")[-1]: link.inner_text() for link in page.locator("a.incident").all()
    }
    assert any("Averaged" in text for text in list_entries.values())
    for incident in incidents:
        page.evaluate("id => location.hash = `#/incident/${id}`", incident.first.id)
        expect(page.get_by_text(f"The alerts of incident {incident.first.id}")).to_be_visible()
        headline, summary = page.locator("h1").inner_text(), SUMMARY.search(page.locator(".lead p").inner_text())
        chart = find_chart(page, "Readings of").first
        expect(chart).to_have_accessible_name(f"Readings of {summary['sensor']}, {summary['feature']}")
        expect(chart.locator(".marker")).to_be_visible()
        assert f": {summary['feature']} " in headline

        end = incident.ended or table["time"].max()
        rows = table[(table["feature"] == summary["feature"]) & table["time"].between(incident.last.started, end)]
        sensor_rows = rows[rows["sensor"] == summary["sensor"]]
        (row,) = sensor_rows[sensor_rows["time"] == pd.Timestamp(summary["time"], tz="UTC")].itertuples()
        assert row.group in headline or "more groups" in headline
        assert (row.value, row.expected) == (parse_number(summary["value"]), parse_number(summary["expected"]))
        assert "too high" not in headline or row.value > row.upper
        assert "too low" not in headline or row.value < row.lower

        # The list of incidents quotes the alert's own means.
        values = rows[rows["sensor"].isin(incident.sensors)]["value"]
        if quoted := re.search(rf"Averaged ({NUMBER}); \D+ ({NUMBER})", list_entries[incident.first.id]):
            observed, expected = (parse_number(text).expected for text in quoted.groups())
            assert values.min() - 0.1 <= observed <= values.max() + 0.1
            assert (observed > expected) == ("too high" in headline)
