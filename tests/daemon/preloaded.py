"""Imported by the fork server, so that each daemon starts with its modules and kernels already loaded."""

import os
import resource
import signal
import sys

import streamdiv.cli.serving
import streamdiv.daemon.service  # noqa: F401
from streamdiv.cli.main import main
from streamdiv.detection.detector import Detector
from tests.daemon.helpers import compute_expected_alerts

compute_expected_alerts()


def inject_segmentation_fault(sensor_name):
    update = Detector.update

    def update_or_crash(detector, readings):
        if any(sensor.name == sensor_name for sensor in readings.sensors):
            signal.raise_signal(signal.SIGSEGV)
        return update(detector, readings)

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    Detector.update = update_or_crash


def run_daemon(config_path, log_path, crashing_sensor):
    if crashing_sensor:
        inject_segmentation_fault(crashing_sensor)
    os.dup2(os.open(log_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT), 2)
    sys.argv = ["streamdiv", "run", "--config", str(config_path)]
    main()
