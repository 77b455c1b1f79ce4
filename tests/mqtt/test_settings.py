import pytest
from pydantic import ValidationError

from streamdiv.mqtt.settings import BrokerAddress, BrokerSettings


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("mqtt://Gateway", "mqtt://gateway:1883"),
        (" mqtts://gateway/ ", "mqtts://gateway:8883"),
        ("ws://[::1]:9001/mqtt", "ws://[::1]:9001/mqtt"),
        ("wss://plant:s3cr3t@gateway/mqtt?token=s3cr3t", "wss://gateway:443/mqtt"),
    ],
)
def test_address_is_formatted_without_secrets(url, expected):
    assert str(BrokerAddress.parse(url)) == expected


def test_no_representation_contains_secrets():
    settings = BrokerSettings(broker="wss://plant:s3cr3t@gateway?token=s3cr3t", password="s3cr3t")
    assert "s3cr3t" not in f"{settings} {settings!r} {settings.model_dump_json()} {settings.address!r}"


@pytest.mark.parametrize(
    "url",
    [
        "gateway",
        "plant:s3cr3t@gateway",
        "http://plant:s3cr3t@gateway",
        "mqtt://",
        "mqtt://plant:s3cr3t",
        "mqtt://gateway:99999",
        "mqtt://gate..way",
        "mqtt://gateway/sensors",
        "ws://plant:12/s3cr3t@gateway",
    ],
)
def test_invalid_url_is_rejected_without_being_echoed(url):
    with pytest.raises(ValidationError, match="URL") as error_info:
        BrokerSettings(broker=url)
    assert "s3cr3t" not in str(error_info.value)
