"""Topic templates, such as `sensors/{group}/{sensor}`, and the MQTT filters that cover them."""

import re
from collections.abc import Iterable
from itertools import zip_longest
from urllib.parse import quote, unquote

from streamdiv.core.errors import UserError

DEFAULT_TOPIC = "sensors/{group}/{sensor}"
ROLES = ("site", "group", "sensor", "feature")
WILDCARD_ROLE = ""

_PLACEHOLDER = re.compile(r"\{(\w*)(\.\.\.)?\}")
_SHARED_SUBSCRIPTION_PREFIX = re.compile(r"^\$share/[^/]+/")
# The characters that are special in a topic, and the code points for which a broker may disconnect.
_NONCHARACTERS = "".join(chr(plane + last) for plane in range(0, 0x110000, 0x10000) for last in (0xFFFE, 0xFFFF))
_UNSAFE_CHARACTERS = re.compile(f"[/+#%\x00-\x1f\x7f-\x9f\ufdd0-\ufdef{_NONCHARACTERS}]")


class TopicTemplate:
    """An MQTT filter whose levels may contain `{site}`, `{group}`, `{sensor}` and `{feature}`.

    A last level such as `{sensor...}` matches the rest of a topic. A repeated placeholder joins its parts with `/`.

    >>> template = TopicTemplate("plant/{group}/+/inverter-{sensor}")
    >>> template.filter
    'plant/+/+/+'
    >>> template.match("plant/roof/dc/inverter-7")
    {'group': 'roof', '': 'dc', 'sensor': '7'}
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.roles: list[str] = []
        """The role of each placeholder, and `WILDCARD_ROLE` for each wildcard, in order."""
        body = _SHARED_SUBSCRIPTION_PREFIX.sub("", text)
        levels = body.split("/")
        if not body or "\0" in text:
            raise UserError(f"{text!r} is not a topic; expected one like {DEFAULT_TOPIC} or plant/#")
        filters, patterns = zip(
            *(self._compile_level(level, is_last=number == len(levels)) for number, level in enumerate(levels, 1)),
            strict=True,
        )
        self.filter = text.removesuffix(body) + "/".join(filters)
        # As in MQTT, `a/#` also matches `a`.
        self._pattern = re.compile("/".join(patterns).replace("/(.*)", "(?:/(.*))?"), re.DOTALL)

    @property
    def has_placeholders(self) -> bool:
        return any(role != WILDCARD_ROLE for role in self.roles)

    def _compile_level(self, level: str, is_last: bool) -> tuple[str, str]:
        """Return `level` as a filter level and as a regex, and append its roles to `roles`."""
        if level == "+" or (level == "#" and is_last):
            self.roles.append(WILDCARD_ROLE)
            return level, "([^/]*)" if level == "+" else "(.*)"
        if re.search("[+#{}]", _PLACEHOLDER.sub("", level)):
            raise UserError(
                f"in the topic {self.text!r}, + must fill a level, # must fill the last, and braces must be paired"
            )
        filter_level, pattern, offset = level, "", 0
        for match in _PLACEHOLDER.finditer(level):
            role, ellipsis = match.groups()
            if role not in ROLES:
                raise UserError(f"the topic {self.text!r} may contain {{{'}, {'.join(ROLES)}}}, but not {{{role}}}")
            if ellipsis and not (is_last and match[0] == level):
                raise UserError(f"in the topic {self.text!r}, {match[0]} must fill the last level")
            self.roles.append(role)
            pattern += re.escape(level[offset : match.start()]) + ("(.+)" if ellipsis else "([^/]*)")
            filter_level, offset = "#" if ellipsis else "+", match.end()
        return filter_level, pattern + re.escape(level[offset:])

    def match(self, topic: str) -> dict[str, str] | None:
        """Return the text of each role in `topic`, including `WILDCARD_ROLE`, or None if it does not match."""
        if not (match := self._pattern.fullmatch(topic)):
            return None
        names: dict[str, str] = {}
        for role, part in zip(self.roles, match.groups(), strict=True):
            if part:
                name = unescape_level(part) if role else part
                names[role] = f"{names[role]}/{name}" if role in names else name
        return names

    def format_topic(self, **names: str) -> str:
        """Return the topic for `names`. This is the inverse of `match`."""
        return _PLACEHOLDER.sub(lambda match: escape_level(names[match[1]]), self.text)


def escape_level(name: str) -> str:
    """Percent-encode `name` as one topic level: `a/b` becomes `a%2Fb`."""
    return _UNSAFE_CHARACTERS.sub(lambda match: quote(match[0], safe=""), name)


def unescape_level(level: str) -> str:
    """Invert `escape_level`. A level that it cannot have produced, such as `50%ab`, is returned unchanged."""
    if "%" not in level:
        return level
    name = unquote(level)
    return name if escape_level(name) == level else level


def remove_covered_filters(filters: Iterable[str]) -> tuple[str, ...]:
    """Drop each filter that another covers, since a broker may deliver a message once per matching filter."""
    distinct = list(dict.fromkeys(filters))
    return tuple(
        candidate
        for candidate in distinct
        if not any(_covers_filter(other, candidate) for other in distinct if other != candidate)
    )


def _covers_filter(wide: str, narrow: str) -> bool:
    if narrow.startswith("$") and wide.startswith(("+", "#")):
        return False
    for wide_level, narrow_level in zip_longest(wide.split("/"), narrow.split("/")):
        if wide_level == "#":
            return True
        if narrow_level in (None, "#") or wide_level not in ("+", narrow_level):
            return False
    return True
