"""The topics that streamdiv publishes to."""

from dataclasses import dataclass

from streamdiv.core.alerts import Alert
from streamdiv.core.errors import UserError
from streamdiv.mqtt.topics import escape_level

DEFAULT_PREFIX = "streamdiv"


def check_prefix(prefix: str) -> str:
    """Return `prefix` without trailing slashes. Raise `UserError` if it cannot begin a topic to publish to."""
    prefix = prefix.rstrip("/")
    if not prefix or not prefix.isprintable() or prefix.startswith("$") or {"+", "#"} & set(prefix):
        raise UserError(f"{prefix!r} is not a topic prefix; expected one like plant/streamdiv, without + or #")
    return prefix


@dataclass(frozen=True, slots=True)
class AlertTopics:
    """The topics under `prefix`. The `all_*` properties are filters."""

    prefix: str = DEFAULT_PREFIX

    @property
    def all_alerts(self) -> str:
        return f"{self.prefix}/alerts/#"

    @property
    def all_open(self) -> str:
        return f"{self.prefix}/open/#"

    @property
    def all_scores(self) -> str:
        return f"{self.prefix}/scores/#"

    @property
    def all_annotations(self) -> str:
        return f"{self.prefix}/annotations/#"

    def format_annotation_topic(self, site: str, group: str, sensor: str) -> str:
        return "/".join([self.prefix, "annotations", *map(escape_level, (site, group, sensor))])

    def format_alert_topic(self, alert: Alert) -> str:
        return f"{self.prefix}/alerts/{escape_level(alert.site)}/{alert.kind}"

    def format_open_topic(self, alert: Alert) -> str:
        return f"{self.prefix}/open/{escape_level(alert.site)}/{escape_level(alert.id)}"

    def format_scores_topic(self, site: str) -> str:
        return f"{self.prefix}/scores/{escape_level(site)}"
