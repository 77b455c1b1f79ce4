import numpy as np
import pytest
from scipy import stats

from streamdiv.core.times import DAY, HOUR, SECOND
from streamdiv.simulation import Fault, Feature, Scenario, Simulation, Switching

NOISE_ONLY = Feature(level=0, swing=0, weather=0, bias=0, noise=1)


def simulate_values(**scenario):
    """Return the simulated values as (steps, sensors, features)."""
    simulation = Simulation(Scenario(**scenario))
    return simulation.readings().values.reshape(-1, len(simulation.sensors), len(simulation.features))


def compute_correlation(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


def create_simulation_with_all_faults(seed=0):
    kinds = "offset", "drift", "gain", "noise", "stuck", "spikes", "dropout", "second-mode", "relation", "plume"
    faults = [Fault(kind=kind, groups=[1, 2], start=f"{10 * n}m", length="25m") for n, kind in enumerate(kinds)]
    intermittent = {"start": "5m", "length": "10m", "every": "30m", "irregular": True, "probability": 0.5}
    faults += [
        Fault(kind="noise", **intermittent),
        Fault(kind="override", values=[-1 - seed, 99 + seed], **intermittent),
    ]
    settings = {"features": 2, "correlation": 0.5, "tails": 4, "jitter": 1, "loss": 0.2}
    return Simulation(Scenario(groups=3, length="2h", faults=faults, seed=seed, **settings))


@pytest.mark.parametrize("steps", [1, 7, None])
def test_batches_of_any_size_give_the_same_readings(steps):
    expected, batch_list = (
        create_simulation_with_all_faults().readings(),
        list(create_simulation_with_all_faults().generate_batches(steps)),
    )
    for column in "time", "sensor", "values":
        np.testing.assert_array_equal(
            np.concatenate([getattr(batch, column) for batch in batch_list]), getattr(expected, column)
        )


def test_seed_changes_the_readings():
    assert not np.isin(
        create_simulation_with_all_faults(0).readings().values, create_simulation_with_all_faults(1).readings().values
    ).any()


def test_readings_are_ordered_by_time_then_name():
    readings = Simulation(Scenario(groups=12, sensors_per_group=11, period="20ms", length="1s", jitter=1)).readings()
    keys = [(time, readings.sensors[sensor].name) for time, sensor in zip(readings.time, readings.sensor, strict=True)]
    assert keys == sorted(keys)
    assert len(set(readings.time)) < len(readings)


def test_long_scenario_is_generated_lazily():
    first = next(iter(Simulation(Scenario(period="1s", length="36500d"))))
    assert 0 < first.values.size <= 1 << 16


def test_noise_has_the_stated_deviation_autocorrelation_and_correlation():
    values = simulate_values(
        features={"a": NOISE_ONLY, "b": NOISE_ONLY}, autocorrelation=0.9, correlation=0.6, length="5d"
    )
    assert values.std() == pytest.approx(1, abs=0.02)
    assert compute_correlation(values[1:], values[:-1]) == pytest.approx(0.9, abs=0.01)
    assert compute_correlation(values[..., 0], values[..., 1]) == pytest.approx(0.6, abs=0.02)
    assert compute_correlation(values[:, ::2], values[:, 1::2]) == pytest.approx(0, abs=0.02)


def test_heavy_tails_preserve_the_standard_deviation():
    values = simulate_values(features={"a": NOISE_ONLY}, tails=5, length="5d")
    assert values.std() == pytest.approx(1, abs=0.03)
    assert np.mean(abs(values) > 4) > 50 * 2 * stats.norm.sf(4)


def test_weather_is_shared_by_the_site_and_local_changes_by_a_group():
    features = {"site_wide": Feature(swing=0, noise=0.1), "group_wide": Feature(swing=0, weather=0, local=1, noise=0.1)}
    values = simulate_values(features=features, weather_lasts="10m", length="3d")
    assert compute_correlation(values[:, 0, 0], values[:, -1, 0]) > 0.95
    assert compute_correlation(values[:, 0, 1], values[:, 1, 1]) > 0.95
    assert abs(compute_correlation(values[:, 0, 1], values[:, -1, 1])) < 0.2


def test_cycles_use_the_utc_offset_of_start():
    low_noise = {"weather": 0, "bias": 0, "noise": 0.001}
    features = {cycle: Feature(cycle=cycle, **low_noise) for cycle in ("daily", "shifts", "daylight")}
    values = simulate_values(features=features, start="2026-03-02T00:00:00+09:00", period="1h", length="7d")
    daily, shifts, daylight = values.mean(axis=1).T.reshape(3, 7, 24)
    assert (daily.argmax(axis=1) == 15).all()
    assert list(shifts[:, 12] > 21) == [True] * 5 + [False] * 2
    assert (shifts[:, 3] < 21).all()
    assert (daylight.argmax(axis=1) == 12).all()
    assert not daylight[:, :6].any()


def test_switching_feature_has_log_normal_state_durations_for_any_batch_size():
    feature = Feature(level=100, switching=Switching(on="20m", off="1h", variation=0.3))
    simulation = Simulation(Scenario(groups=1, sensors_per_group=2, features={"power": feature}, length="20d"))
    values = simulation.readings().values
    np.testing.assert_array_equal(np.concatenate([batch.values for batch in simulation.generate_batches(500)]), values)
    is_on, is_peer_on = (values.reshape(-1, 2) != 0).T
    assert values[values != 0].mean() == pytest.approx(100, abs=2)
    assert abs(compute_correlation(is_on, is_peer_on)) < 0.1
    transitions = 1 + np.flatnonzero(np.diff(is_on))
    for state, expected_median in (True, 20), (False, 60):
        durations = np.diff(transitions)[is_on[transitions[:-1]] == state]
        assert np.median(durations) == pytest.approx(expected_median, rel=0.06)
        assert np.log(durations).std() == pytest.approx(0.3, abs=0.04)


def test_values_are_rounded_and_clipped():
    values = simulate_values(features={"a": Feature(resolution=0.1, lowest=19, highest=21)})
    assert {repr(float(value)) for value in np.unique(values)} == {f"{tenths / 10}" for tenths in range(190, 211)}


def test_jitter_and_loss_match_the_configured_fractions():
    simulation = Simulation(Scenario(jitter=0.25, loss=0.1))
    readings = simulation.readings()
    assert len(readings) / (36 * 24 * 60) == pytest.approx(0.9, abs=0.01)
    assert np.max(readings.time % (60 * SECOND)) / SECOND == pytest.approx(15, abs=0.1)
    assert simulation.start <= readings.time[0] < readings.time[-1] < simulation.end == simulation.start + DAY


def test_groups_lie_on_a_grid_in_meters_or_degrees():
    planar_sensors = Simulation(Scenario(groups=4, sensors_per_group=1, spacing=1000)).sensors
    assert [(sensor.x, sensor.y) for sensor in planar_sensors] == [(0, 0), (1000, 0), (0, 1000), (1000, 1000)]
    corner = Simulation(Scenario(groups=4, sensors_per_group=1, spacing=1000, origin=(60, 10))).sensors[-1]
    assert (corner.lat, corner.lon) == pytest.approx((60.009, 10.018), abs=1e-4)


def test_truth_names_the_sensors_and_times():
    simulation = Simulation(Scenario(faults=[Fault(kind="drift", groups=[5, 2], sensors=[3], start="2h", length="1h")]))
    (truth,) = simulation.truth
    assert [sensor.name for sensor in truth.sensors] == ["group-5-3", "group-2-3"]
    assert (truth.groups, truth.feature) == (("group-5", "group-2"), "temperature")
    assert (truth.start - simulation.start, truth.end - simulation.start) == (2 * HOUR, 3 * HOUR)
