"""Seeded random sequences of everything that can happen to a detector, with Numba's bounds checks on.

No step may raise, and a gross fault at the end must still be found. For a long run, give a first seed and a count:

    NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=.pytest_cache/d/numba-boundscheck python -m tests.detection.test_stateful 0 2000
"""

import os
import re
import subprocess
import sys
import traceback
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numba.core.typing.typeof import typeof_impl

from streamdiv import Alert, Detector, Layout, Readings, Sensor, UserError
from streamdiv.core.times import DAY, HOUR, SECOND, to_micros
from streamdiv.detection.settings import DetectionSettings
from streamdiv.numerics import jit
from tests.detection.scenarios import START

CI_SEQUENCE_COUNT = 8
REGRESSION_SEEDS = 200, 552, 1711, 1859  # each once ended with a blind detector
STEP_COUNT = 40
RECOVERY_WINDOWS = 30
FEATURES = "level", "flow", "switch", "energy"
CLOCK_ERRORS = 0, 20 * SECOND, -20 * SECOND, HOUR, -HOUR, 365 * DAY, -365 * DAY, -START
SETTING_CHOICES = {
    "window": [None, "48s", "48s", "96s"],
    "warmup": [None, "5m"],
    "grace": [None, "0s", "5s"],
    "false_alarm_every": [None, "1h", "365d"],
    "timezone": [None, "Asia/Kolkata"],
    "max_sensors": [3, 1000],
    "max_features": [2, 6, 1000],
    "features": [
        {},
        {"level": {"valid_range": (-5, 25)}},
        {"*": {"valid_range": (0, 1), "unit": "V"}},
        {"l*": {"kind": "angle"}, "flow": {"kind": "counter"}, "energy": {"kind": "level"}},
        {"LEVEL": {"direction": "lower", "min_change": 3}, "unmatched": {}},
    ],
}


class SiteMachine:
    """A site whose sensors report every second, and the actions that disturb it."""

    def __init__(self, seed):
        self.random, self.now, self.history = np.random.default_rng(seed), START, []
        self.is_live, self.is_stamped = seed % 2 == 1, seed % 4 == 3
        count, group_size = self.choose([1, 2, 3, 7, 12]), self.choose([1, 3])
        self.sensors = [Sensor(f"s{i}", f"g{i // group_size}" if seed % 3 else None) for i in range(count)]
        self.site_clock_error, self.serial_number, self.last_alerts = 0, 0, {}
        self.correction_ids, self.alerts_by_incident = [], defaultdict(list)
        self.repair_sensors()
        self.settings, self.layout = DetectionSettings(window=self.choose(["48s", None])), Layout()
        self.detector = Detector(self.settings)
        self.counts = self.detector.counts

    def choose(self, options):
        return options[self.random.integers(len(options))]

    def choose_sensor(self):
        return self.random.integers(len(self.sensors))

    def choose_series(self):
        return self.choose_sensor(), self.random.integers(len(FEATURES))

    def check_output(self, output):
        for alert in output.alerts:
            assert Alert.model_validate_json(alert.model_dump_json()) == alert
            previous = self.last_alerts.get(alert.id)
            assert (alert.seq, alert.status == "firing") == ((previous.seq + 1, False) if previous else (0, True))
            assert not previous or (previous.status != "resolved" and previous.time <= alert.time)
            self.last_alerts[alert.id] = alert
            self.alerts_by_incident[alert.id].append(alert)
        assert not any(np.isinf(tick.scores).any() for tick in output.ticks)

    def check_reports(self):
        status = self.detector.get_status()
        assert all(count >= getattr(self.counts, name) for name, count in status.readings)
        self.counts = status.readings
        open_ids = {alert.id for alert in self.last_alerts.values() if alert.status != "resolved"}
        assert {alert.id for alert in self.detector.list_open_incidents()} == open_ids
        for report in status, *self.detector.list_series_totals(), *map(self.detector.get_evidence, open_ids):
            assert report is None or report.model_dump_json()

    def send_readings(self, seconds):
        jit._IS_CHECKED = seconds <= 2  # verifying the pinned signatures of every call would cost 30 times the run
        for start in range(0, seconds, 25):
            if self.is_live:
                self.check_output(self.detector.heartbeat(self.now + self.site_clock_error * self.is_stamped))
            self.last_batch = self.create_readings(min(25, seconds - start))
            self.check_output(self.detector.update(self.last_batch))

    def create_readings(self, seconds):
        times = self.now + SECOND * np.arange(seconds)[:, None]
        self.now += seconds * SECOND
        values = self.levels + self.noise_scales * self.random.normal(size=(seconds, *self.levels.shape))
        values[..., 2] = values[..., 2] > 20
        values[..., 3] += 10 * (times - START) / SECOND
        values[self.random.random(values.shape) >= self.delivery_rates] = np.nan
        values[(times // SECOND) % self.periods > 0] = np.nan
        times = (times + self.site_clock_error + self.clock_errors).ravel()
        indices = np.tile(np.arange(len(self.sensors), dtype=np.int32), seconds)
        is_stamped = np.full(len(times), self.is_stamped)
        return Readings(times, indices, values.reshape(len(times), -1), tuple(self.sensors), FEATURES, is_stamped)

    def apply_configuration(self):
        self.check_output(self.detector.reconfigure(self.settings, self.layout)[0])

    def repair_sensors(self):
        shape = len(self.sensors), len(FEATURES)
        self.levels, self.noise_scales, self.delivery_rates = np.full(shape, 20.0), np.ones(shape), np.ones(shape)
        self.clock_errors, self.periods = np.zeros(len(self.sensors), np.int64), np.ones(len(self.sensors), np.int64)

    def shift_level(self):
        self.levels[self.choose_series()] = self.choose([-1, 1]) * 10.0 ** self.random.integers(-3, 17)

    def change_noise(self):
        self.noise_scales[self.choose_series()] = self.choose([0, 1e-30, 30, 1e14])

    def drop_readings(self):
        sensor, feature = self.choose_series()
        self.delivery_rates[self.choose([np.s_[sensor], np.s_[:, feature], np.s_[sensor, feature]])] = self.choose(
            [0, 0.05]
        )

    def replace_sensor(self):
        index, self.serial_number = self.choose_sensor(), self.serial_number + 1
        self.sensors[index] = self.sensors[index]._replace(name=f"new-{self.serial_number}")
        self.periods[index] = self.choose([1, 1, 10])  # seconds; with an automatic window, the last needs a tier

    def send_stray_keys(self):
        self.serial_number += 1
        values = {f"key-{self.serial_number}-{i}": 1.0 for i in range(self.choose([1, 8]))}
        sensor = self.choose([*self.sensors, Sensor(f"stray-{self.serial_number}")])
        self.check_output(
            self.detector.update(Readings.from_rows([(self.now + self.site_clock_error, sensor, values)]))
        )

    def resend_readings(self):
        batch = self.last_batch
        self.check_output(self.detector.update(replace(batch, time=batch.time - self.choose([0, 60 * SECOND]))))

    def jump_sensor_clock(self):
        self.clock_errors[self.choose_sensor()] = self.choose(CLOCK_ERRORS)

    def jump_site_clock(self):
        self.site_clock_error = self.choose(CLOCK_ERRORS)

    def jump_site_clock_briefly(self):
        previous_error = self.site_clock_error
        self.jump_site_clock()
        self.send_readings(self.choose([1, 2, 10]))
        self.site_clock_error = previous_error

    def stop_detector(self):
        self.now += self.choose([100 * SECOND, 40 * DAY])

    def silence_site(self):
        delivery_rates, self.delivery_rates = self.delivery_rates, 0
        self.send_readings(200)
        self.delivery_rates = delivery_rates

    def change_setting(self):
        name = self.choose([*SETTING_CHOICES, "features", "features"])
        self.settings = DetectionSettings(**dict(self.settings) | {name: self.choose(SETTING_CHOICES[name])})
        self.apply_configuration()

    def change_layout(self):
        rows, aliases = [], {}
        for index in self.random.permutation(len(self.sensors))[: self.choose([0, 1, len(self.sensors)])]:
            name = self.choose([self.sensors[index].name] * 4 + ["alias"])
            aliases[self.sensors[index].name] = name
            group, site = self.choose([None, "g0", "g1", "annex"]), self.choose([None] * 6 + ["elsewhere"])
            rows.append(Sensor(name, group, site, x=self.choose([None, float(index)]), y=0.0))
        self.layout = Layout(rows, aliases)
        self.apply_configuration()

    def accept_incidents(self):
        for alert in self.detector.list_open_incidents():
            self.check_output(self.detector.accept_incident(alert.id, correction_id=self.create_correction_id()))

    def create_correction_id(self):
        self.correction_ids.append(f"c{len(self.correction_ids)}")
        return self.correction_ids[-1]

    def reset_sensor(self):
        if sensors := self.detector.sensors:
            name, group, *_ = self.choose(sensors)
            self.check_output(self.detector.reset_sensor(name, group, correction_id=self.create_correction_id()))

    def dismiss_incident(self):
        if self.alerts_by_incident:
            alerts = self.choose(list(self.alerts_by_incident.values()))
            self.correction_ids.append(alerts[0].id)
            self.check_output(self.detector.dismiss_incident(list(alerts)))

    def undo_corrections(self):
        """Try the latest corrections, in any order. Each must be refused exactly if the detector predicts that."""
        for correction_id in self.random.permutation(self.correction_ids[-4:]).tolist():
            refusal = self.detector.find_undo_refusal(correction_id)
            with pytest.raises(UserError, match=re.escape(refusal)) if refusal else nullcontext():
                self.detector.undo_correction(correction_id)

    def restore_snapshot(self):
        status, self.detector = self.detector.get_status(), Detector.restore(self.detector.snapshot())
        assert self.detector.get_status() == status

    ACTIONS = (
        *(shift_level, change_noise, drop_readings, repair_sensors, replace_sensor, send_stray_keys, resend_readings),
        *(jump_sensor_clock, jump_site_clock, jump_site_clock_briefly, stop_detector, silence_site),
        *(change_setting, change_setting, change_layout, restore_snapshot),
        *(accept_incidents, reset_sensor, dismiss_incident, undo_corrections, undo_corrections),
    )

    def run_sequence(self):
        self.send_readings(self.choose([1, 500]))
        for _ in range(STEP_COUNT):
            action, seconds = self.choose(self.ACTIONS), self.choose([0, 1, 7, 50, 300])
            self.history.append(f"{action.__name__}+{seconds}s")
            action(self)
            self.send_readings(seconds)
            self.check_reports()
        self.check_gross_fault()

    def check_gross_fault(self):
        """Repair the sensors and lift the limits, but keep the site's clock error and all that the detector holds."""
        self.repair_sensors()
        for incident_id in self.alerts_by_incident:  # a dismissal could cover the fault
            if not self.detector.find_undo_refusal(incident_id):
                self.detector.undo_correction(incident_id)
        self.settings, self.layout = DetectionSettings(window=self.settings.window), Layout()
        self.apply_configuration()
        self.send_readings(100)
        window_seconds = to_micros(self.detector.window) // SECOND
        for _ in range(2):
            self.accept_incidents()
            self.send_readings(RECOVERY_WINDOWS // 2 * window_seconds)
        previous_alerts, index = dict(self.last_alerts), self.choose_sensor()
        self.levels[index, 0] += 100
        self.send_readings(2 * window_seconds)
        if not self.is_live and self.detector._clock.record["delayed_count"]:
            self.check_output(self.detector.finish())  # without heartbeats, only this shows that a backlog is complete
        self.check_reports()
        assert any(
            alert.kind != "silence" and self.sensors[index].name in alert.sensors
            for alert in self.last_alerts.values()
            if alert != previous_alerts.get(alert.id) or alert.status != "resolved"
        ), f"no alert names {self.sensors[index]}"


def cache_array_types():
    """Derive the Numba type of each kind of array once. For a table that is most of the cost of a signature check."""
    derive_type, types = typeof_impl.dispatch(np.ndarray), {}

    @typeof_impl.register(np.ndarray)
    def get_type(array, context):
        key = type(array), array.dtype, array.dtype.isalignedstruct, array.ndim, array.flags.num
        if key not in types:
            types[key] = derive_type(array, context)
        return types[key]


def run_sequences(first_seed, count, *extra_seeds):
    """Print each result, and return the seeds that failed."""
    failed_seeds, seeds = [], [*range(first_seed, first_seed + count), *extra_seeds]
    for seed in seeds:
        machine = SiteMachine(seed)
        try:
            machine.run_sequence()
            print(f"seed {seed} passed", flush=True)
        except Exception, pytest.fail.Exception:
            failed_seeds.append(seed)
            print(f"seed {seed} after {' '.join(machine.history)}\n{traceback.format_exc()}", flush=True)
    print(f"{len(seeds) - len(failed_seeds)} of {len(seeds)} sequences passed; failed seeds: {failed_seeds}")
    return failed_seeds


def test_random_sequences_never_raise_and_leave_the_detector_working(cache):
    # Numba reads both variables on import, and its cache does not distinguish kernels with bounds checks.
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(cache.mkdir("numba-boundscheck"))}
    command = [
        sys.executable,
        "-m",
        "tests.detection.test_stateful",
        *map(str, (0, CI_SEQUENCE_COUNT, *REGRESSION_SEEDS)),
    ]
    count = CI_SEQUENCE_COUNT + len(REGRESSION_SEEDS)
    result = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)
    assert f"{count} of {count} sequences passed" in result.stdout, result.stdout + result.stderr


if __name__ == "__main__":
    cache_array_types()
    sys.exit(bool(run_sequences(*map(int, sys.argv[1:]))))
