import io
import json
import tomllib
from importlib.resources import files

import numpy as np
import pytest

from streamdiv import Detector
from streamdiv.detection.snapshots.archive import FORMAT, load_snapshot
from streamdiv.detection.statistics.divergence import REFERENCE_SAMPLES
from streamdiv.store.backends.directory import open_directory
from tests.daemon.helpers import simulate_readings
from tests.daemon.state_fixtures import RELEASED_FORMATS, extract_fixture

SOURCES = tomllib.loads(files("streamdiv.detection.snapshots").joinpath("format_2.toml").read_text("utf-8"))


@pytest.fixture(scope="module", params=[number for number in RELEASED_FORMATS if number < FORMAT])
def old_snapshot(request, tmp_path_factory):
    extract_fixture(request.param, directory := tmp_path_factory.mktemp("fixture"))
    with open_directory(directory / "state") as store:
        snapshot = store.snapshots.load_snapshot(store.snapshots.list_positions()[0])["site-0"]
    assert json.loads(np.load(io.BytesIO(snapshot))["detector.json"])["format"] == request.param
    return snapshot


def test_every_mapped_field_is_unchanged(old_snapshot):
    old_arrays = dict(np.load(io.BytesIO(old_snapshot)))
    tables = {spec.key: array for spec, array in load_snapshot(old_snapshot)[1].arrays.items()}
    for entity, sources in SOURCES.items():
        for name, source in sources.items():
            table = tables[f"{entity}.{name}"]
            if isinstance(source, str):
                np.testing.assert_array_equal(table.squeeze(), old_arrays[source].squeeze(), source)
                continue
            for field, path in source.items():
                old_name, old_field = path.split(":")
                expected = old_arrays[old_name][old_field]
                # Format 1 has fewer statistics, so some of its fields are narrower.
                np.testing.assert_array_equal(table[field][tuple(map(slice, expected.shape))], expected, path)


def test_reference_samples_are_kept_to_a_small_part_of_their_range(old_snapshot):
    old, new = np.load(io.BytesIO(old_snapshot))["bundles.past"], load_snapshot(old_snapshot).state[REFERENCE_SAMPLES]
    is_used = np.arange(old["points"].shape[-1]) < old["size"][..., None]
    errors = np.abs(new["low"][..., None] + new["step"][..., None] * new["codes"] - old["points"])
    assert is_used.sum() > 1000
    assert errors[is_used].max() <= np.ptp(old["points"][is_used]) / 500


def test_migrated_detector_continues_and_round_trips(old_snapshot):
    detector, readings = Detector.restore(old_snapshot), simulate_readings()
    output = detector.update(readings[detector.counts.accepted :])
    assert detector.counts.accepted == len(readings)
    assert np.isfinite([tick.scores for tick in output.ticks]).all()
    assert output.alerts[-1].reason == "recovered"
    assert Detector.restore(detector.snapshot()).snapshot() == detector.snapshot()
