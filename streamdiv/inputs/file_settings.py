"""Settings of the file reader. Each one overrides a property that is otherwise inferred from the file."""

import codecs
from pathlib import Path
from typing import Literal, get_args

from pydantic import BaseModel, field_validator

DateOrder = Literal["dmy", "mdy", "ymd"]
Role = Literal["time", "sensor", "group", "site", "feature", "value", "keep", "ignore"]


class FileSettings(BaseModel):
    sensors: Path | None = None
    date_order: DateOrder | None = None
    decimal: Literal["point", "comma"] | None = None
    shape: Literal["sensors", "features"] | None = None
    """What the value columns represent in a table that has no sensor column."""
    missing: list[str] = []
    """Missing-value markers, such as -200."""
    columns: dict[str, Role] = {}
    """Roles by column name. Also accepts the command line's list of `ROLE=NAME`."""
    header: list[str] = []
    """The column names of files that have none. Also accepts the command line's comma-separated string."""
    encoding: str | None = None

    @field_validator("missing", mode="before")
    @classmethod
    def _stringify_markers(cls, markers: object) -> list[str]:
        return [str(marker) for marker in (markers if isinstance(markers, list | tuple | set) else [markers])]

    @field_validator("header", mode="before")
    @classmethod
    def _split_names(cls, names: object) -> object:
        return [name.strip() for name in names.split(",")] if isinstance(names, str) else names

    @field_validator("columns", mode="before")
    @classmethod
    def _parse_role_assignments(cls, assignments: object) -> object:
        if not isinstance(assignments, list):
            return assignments
        roles = {}
        for assignment in map(str, assignments):
            role, _, name = assignment.partition("=")
            if role not in get_args(Role) or not name:
                raise ValueError(f"{assignment!r} is not ROLE=NAME; the roles are {', '.join(get_args(Role))}")
            roles[name] = role
        return roles

    @field_validator("encoding")
    @classmethod
    def _normalize_encoding(cls, name: str | None) -> str | None:
        if not name:
            return name
        try:
            "".encode(name)  # Unlike `codecs.lookup`, this rejects binary codecs such as base64.
        except LookupError:
            raise ValueError(f"{name!r} is not a text encoding; expected a name such as cp1250 or shift_jis") from None
        return codecs.lookup(name).name
