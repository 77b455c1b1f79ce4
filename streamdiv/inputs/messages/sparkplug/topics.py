"""The topic namespace: `spBv1.0/group/type/node` and `spBv1.0/group/type/node/device`."""

import re
from functools import lru_cache
from typing import NamedTuple

NAMESPACE = "spBv1.0"
CERTIFICATES_PREFIX = "$sparkplug/certificates/"
"""Where a Sparkplug-aware broker retains the births."""

_TOPIC = re.compile(
    rf"(?P<certificate>{re.escape(CERTIFICATES_PREFIX)})?(?P<prefix>(?:[^/]*/)*?){re.escape(NAMESPACE)}"
    r"/(?P<group>[^/]+)/(?P<level>[ND])(?P<type>BIRTH|DATA|DEATH)/(?P<node>[^/]+)(?:/(?P<device>[^/]+))?"
)


class Address(NamedTuple):
    prefix: str
    """The levels that a bridge has prepended, with a trailing slash."""
    node_name: str
    """The prefix, the group id and the node id."""
    device_id: str
    """Empty for a message of the node itself."""
    message_type: str
    """BIRTH, DATA or DEATH."""
    is_certificate: bool
    command_topic: str


@lru_cache(maxsize=2**16)
def parse_topic(topic: str) -> Address | None:
    """Return None unless an edge node publishes to `topic`. Commands and STATE come from host applications."""
    match = _TOPIC.fullmatch(topic)
    if not match or (match["level"] == "D") != bool(match["device"]):
        return None
    prefix, group, node = match.group("prefix", "group", "node")
    return Address(
        prefix,
        node_name=f"{prefix}{group}/{node}",
        device_id=match["device"] or "",
        message_type=match["type"],
        is_certificate=bool(match["certificate"]),
        command_topic=f"{prefix}{NAMESPACE}/{group}/NCMD/{node}",
    )
