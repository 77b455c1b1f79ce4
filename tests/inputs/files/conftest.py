import math

import pytest

from streamdiv import read
from streamdiv.core.times import to_datetime


@pytest.fixture
def write_file(tmp_path):
    """A function that writes text or bytes to a file in `tmp_path`, and returns its path."""

    def write_content(content, name="log.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.fixture
def read_rows():
    """A function that reads files into (UTC time, sensor name, {feature: value}) rows."""

    def collect_rows(files, **options):
        with read(files, **options) as recording:
            return [
                (
                    to_datetime(time).replace(tzinfo=None).isoformat(" "),
                    batch.sensors[sensor].name,
                    {name: value for name, value in zip(batch.features, values, strict=True) if not math.isnan(value)},
                )
                for batch in recording
                for time, sensor, values in zip(batch.time, batch.sensor, batch.values.tolist(), strict=True)
            ]

    return collect_rows


@pytest.fixture
def read_report():
    """A function that reads files, and returns the reader's report as one string."""

    def format_report(files, **options):
        with read(files, **options) as recording:
            return repr(recording)

    return format_report
