"""Loading pickles of the public estimators that an earlier release wrote."""

from typing import Any, ClassVar


class MigratesAttributes:
    """A mixin that renames attributes while unpickling."""

    _renamed_attributes: ClassVar[dict[str, str]]
    """Maps each released name to the current one."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({self._renamed_attributes.get(name, name): value for name, value in state.items()})
