"""Paths that address a value in a payload."""

from typing import Any


class PayloadPath:
    """A path such as `data.0.level`, or alternatives that are tried in order, such as `time|ts`."""

    def __init__(self, text: str) -> None:
        self.alternatives = text.split("|")
        self._lookups = [(alternative, alternative.split(".")) for alternative in self.alternatives]
        self.top_level_keys = {key for alternative, steps in self._lookups for key in (alternative, steps[0])}
        """The path has no value in a document that has none of these keys."""

    def find_value(self, document: dict[str, Any]) -> Any:
        """Return the first alternative's value that is present and not null, or None."""
        for alternative, steps in self._lookups:
            node: Any = document.get(alternative)  # a key may itself contain dots
            if node is None and steps[0] in document:
                node = document
                for step in steps:
                    if type(node) is list and step.isdecimal() and int(step) < len(node):
                        node = node[int(step)]
                    else:
                        node = node.get(step) if type(node) is dict else None
            if node is not None:
                return node
        return None
