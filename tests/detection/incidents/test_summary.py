import pytest

from streamdiv.detection.incidents.summary import round_pair


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((24.567, 20.123), (24.6, 20.1)),
        ((1013.2567, 1013.1234), (1013.26, 1013.12)),
        ((123456.7, 99.9), (123457, 100)),
        ((0, 0), (0, 0)),
    ],
)
def test_rounding_keeps_difference_visible(values, expected):
    assert round_pair(*values) == expected
