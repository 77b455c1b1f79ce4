import pytest

from streamdiv.core.readings import Sensor
from tests.inputs.messages.helpers import (
    NOW,
    NOW_SECONDS,
    Row,
    create_decoder,
    decode_rows,
    make_message,
    to_rows,
)


def test_line_protocol_escapes_suffixes_and_strings():
    line = (
        rf'my\ motor,group=a\,b,sensor=line\ 2\=x r\ ms=4.1e-2,rpm=-3i,n=7u,on=t,off=FALSE,note="a, b=\"c\" 1" {NOW}000'
    )
    values = {"r ms": 0.041, "rpm": -3, "n": 7, "on": 1, "off": 0}
    assert decode_rows("telegraf/x", line, preset="influx") == [
        Row(Sensor("line 2=x", "a,b"), {f"my motor.{name}": value for name, value in values.items()})
    ]


@pytest.mark.parametrize("zeros", [0, 3, 6, 9])
def test_line_protocol_precision_is_inferred_from_magnitude(zeros):
    assert decode_rows("telegraf/x", f"t value=1 {NOW_SECONDS}{'0' * zeros}", preset="influx") == [
        Row(Sensor("x"), {"t": 1})
    ]


def test_line_protocol_rejects_only_invalid_lines():
    payload = "# comment\nt,room=a,floor=1 value=1\r\n\nnonsense\nt,device=d,host=h value=2\nt value=\n"
    decoded = create_decoder(preset="influx").decode([make_message("telegraf/x", payload)])
    assert [(row.sensor.name, row.values) for row in to_rows(decoded.readings)] == [
        ("1/a", {"t": 1}),
        ("h/d", {"t": 2}),
    ]
    assert decoded.invalid_count == 2
