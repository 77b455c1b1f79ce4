import os
import re
from datetime import timedelta
from pathlib import Path

import pytest

from streamdiv.config import Config, load_config
from streamdiv.core.errors import UserError


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("STREAMDIV_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def write_config(tmp_path):
    def write(text, encoding="utf-8"):
        path = tmp_path / "streamdiv.toml"
        path.write_bytes(text.encode(encoding))
        return path

    return write


def get_error_message(path=None, **flags):
    with pytest.raises(UserError) as raised:
        load_config(path, **flags)
    assert "\n" not in str(raised.value)
    return str(raised.value)


def test_flags_override_variables_which_override_file(write_config, monkeypatch):
    path = write_config('window = "1h"\nwarmup = "1h"\ngrace = "1h"')
    monkeypatch.setenv("STREAMDIV_WINDOW", "2h")
    monkeypatch.setenv("STREAMDIV_WARMUP", "2h")
    monkeypatch.setenv("STREAMDIV_GRACE", "")
    config = load_config(path, window="3h", warmup=None)
    assert [config.detection.grace, config.detection.warmup, config.detection.window] == [
        timedelta(hours=hours) for hours in (1, 2, 3)
    ]


def test_variables_merge_into_file_tables(write_config, monkeypatch):
    path = write_config('[sinks.pager]\ntype = "webhook"\nurl = "https://example.org"\n[features.tempC]\nunit = "°C"')
    monkeypatch.setenv("STREAMDIV_SINKS__PAGER__SECRET", "[1]")
    monkeypatch.setenv("STREAMDIV_SINKS__PAGER__GROUPS", '["hall"]')
    monkeypatch.setenv("STREAMDIV_FEATURES__tempC__MIN_CHANGE", "0.5")
    monkeypatch.setenv("STREAMDIV_FEATURES", '{"co2": {"unit": "ppm"}}')
    monkeypatch.setenv("STREAMDIV_TOPIC", "{group}/{sensor}")
    config = load_config(path)
    pager = config.delivery.sinks["pager"]
    assert (pager.read_url(), pager.secret.get_secret_value(), pager.groups) == ("https://example.org", "[1]", ["hall"])
    assert {name: (feature.unit, feature.min_change) for name, feature in config.detection.features.items()} == {
        "tempC": ("°C", 0.5),
        "co2": ("ppm", None),
    }
    assert config.messages.topic == "{group}/{sensor}"


def test_only_paths_in_file_are_relative_to_it(write_config, tmp_path, monkeypatch):
    path = write_config(
        'state = "kept"\nsensors = "other.csv"\nca_file = "~/ca.pem"\n[sinks.jsonl]\npath = "alerts.jsonl"\n'
        '[brokers.far]\nbroker = "mqtt://far"\npassword_file = "pw"\n[features.state]\nunit = "path"'
    )
    monkeypatch.setenv("STREAMDIV_WARM_START", "scanned")
    config = load_config(path, sensors=Path("table.csv"))
    assert config.daemon.state == tmp_path / "kept"
    assert config.delivery.sinks["jsonl"].path == tmp_path / "alerts.jsonl"
    assert config.messages.brokers["far"].password_file == tmp_path / "pw"
    assert config.messages.ca_file == Path.home() / "ca.pem"
    assert (config.files.sensors, config.daemon.warm_start) == (Path("table.csv"), Path("scanned"))
    assert config.detection.features["state"].unit == "path"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_windows_encodings_are_decoded(write_config, encoding):
    path = write_config('# Kühlraum\r\n[features.temperature]\r\nunit = "°C"\r\n', encoding)
    assert load_config(path).detection.features["temperature"].unit == "°C"


def test_sensor_tables_and_the_path_of_the_sensors_table_share_a_key(write_config, tmp_path):
    tables = '[sensors."roof-*"]\nrole = "context"\nunit = "m"\n'
    config = load_config(write_config(f'sensors.file = "table.csv"\n{tables}'))
    assert (config.files.sensors, config.detection.sensors["roof-*"].unit) == (tmp_path / "table.csv", "m")
    config = load_config(write_config(tables), sensors="flag.csv")
    assert (config.files.sensors, list(config.detection.sensors)) == (Path("flag.csv"), ["roof-*"])
    with pytest.raises(UserError, match=r"write the path as sensors\.file"):
        load_config(write_config(f'sensors = "table.csv"\n{tables}'))
    with pytest.raises(UserError, match=r"sensors\.roof\.rol \(in .*did you mean `role`"):
        load_config(write_config('[sensors.roof]\nrol = "context"'))


def test_empty_file_gives_defaults(write_config):
    assert load_config(write_config("")) == Config.from_keys()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('windw = "1h"', "windw (in {}): no such setting; did you mean `window`?"),
        ('max-journal = "1GB"', "did you mean `max_journal`?"),
        ('[detection]\nwindow = "1h"', "detection (in {}): no such setting"),
        ("[cluster]\nsits = []", "cluster.sits (in {}): no such setting; did you mean `sites`?"),
        ('[brokers.main]\nbroker = "mqtt://host"', "'main'"),
        ('window = "soon"', "window (in {}): 'soon' is not a duration"),
        ("[features.t]\nmin_chang = 1", "features.t.min_chang (in {}): no such setting; did you mean `min_change`?"),
        ('[sinks.webhook]\nurl = "https://x"\nsecrte = "x"', "sinks.webhook.secrte (in {}): no such setting; did you"),
        ('[features.t]\nunit = "C"\nwindow = "1h"', "put it above the first [table]"),
        ('[[subscriptions]]\n[[subscriptions]]\ntopik = "a"', "subscriptions[2].topik (in {}): no such setting; did"),
        ('[subscriptions]\ntopic = "a/{sensor}"', "write each as [[subscriptions]]"),
        ('[sinks.log]\ntype = "jsonl"', "sinks.log (in {}): needs `path`"),
        ('log_format = "xml"', "log_format (in {}): must be 'text' or 'json'"),
        ("features = 3", "features (in {}): must be a table"),
        ("window = ", "{} is not valid TOML"),
        ('state = "C:\\Users\\me"', "'single quotes'"),
    ],
)
def test_error_names_key_and_file(write_config, text, expected):
    path = write_config(text)
    assert expected.format(path) in get_error_message(path)


def test_error_names_variable_or_flag(write_config, monkeypatch):
    monkeypatch.setenv("STREAMDIV_WINDOW", "soon")
    assert get_error_message(write_config('window = "1h"')).startswith("window (from STREAMDIV_WINDOW): ")
    assert get_error_message(window="later").startswith("window (on the command line): 'later'")


def test_misspelled_variable_is_an_error_and_unrelated_one_is_ignored(monkeypatch):
    monkeypatch.setenv("STREAMDIV_PORT", "tcp://10.0.0.1:8750")
    monkeypatch.setenv("STREAMDIV_SERVICE_HOST", "10.0.0.1")
    assert load_config() == Config.from_keys()
    monkeypatch.setenv("STREAMDIV_PASWORD", "hunter2")
    assert get_error_message() == "STREAMDIV_PASWORD is not a setting; did you mean STREAMDIV_PASSWORD?"


def test_error_names_missing_file(tmp_path):
    assert "absent.toml: No such file" in get_error_message(tmp_path / "absent.toml")


@pytest.mark.parametrize(
    "text",
    [
        'pasword = "hunter2"',
        'password = ["hunter2"]',
        "password = hunter2",
        'broker = "mqt://me:hunter2@host"',
        'broker = "mqtt://me:hunter2@host:port"',
        '[sinks.webhook]\nsecret = "hunter2"',
        '[sinks]\nwebhook = "https://example.org/hunter2"',
        '[brokers]\nfar = "mqtt://me:hunter2@host"',
        'http_token = {value = "hunter2"}',
    ],
)
def test_error_never_contains_secret(write_config, text):
    assert "hunter2" not in get_error_message(write_config(text))


def test_docs_list_every_key():
    page = (Path(__file__).parents[1] / "docs" / "configuration.md").read_text("utf-8")
    assert set(Config.get_key_types()) - set(re.findall(r"`(\w+)`", page)) == set()


def test_key_reaches_every_section_that_declares_it():
    config = Config.from_keys(broker="mqtt://host", cluster={"name": "plant"})
    assert (config.messages.broker, config.delivery.broker, config.cluster.name) == (
        "mqtt://host",
        "mqtt://host",
        "plant",
    )
    with pytest.raises(TypeError, match="windw"):
        Config.from_keys(windw="1h")
