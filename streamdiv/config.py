"""The complete configuration: flags override `STREAMDIV_*` variables, which override the TOML file."""

import json
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args

from pydantic import BaseModel, SecretStr, ValidationError
from pydantic_core import ErrorDetails

from streamdiv.cluster.settings import ClusterSettings
from streamdiv.core.errors import UserError
from streamdiv.core.text import escape_control_characters
from streamdiv.daemon.settings import TOP_LEVEL, RunSettings
from streamdiv.inputs.tabular.encoding import detect_encoding
from streamdiv.web.settings import WebSettings

_VARIABLE_PREFIX = "STREAMDIV_"
_MIN_KEY_SIMILARITY = 0.7
_MIN_VARIABLE_SIMILARITY = 0.8
"""Stricter than for keys, because a variable with the prefix may belong to another program."""
_SENSORS_PATH_PATTERN = re.compile(r"^\s*sensors\s*=.*^\s*\[sensors\b", re.MULTILINE | re.DOTALL)

type KeyPath = tuple[str | int, ...]


class Config(RunSettings):
    """One section for each component. Build it with `load_config`, or with `from_keys` from explicit values."""

    web: Annotated[WebSettings, TOP_LEVEL]
    cluster: ClusterSettings = ClusterSettings()


_KEY_TYPES = Config.get_key_types()


class _Assignment(NamedTuple):
    key: KeyPath
    value: Any
    origin: str


def load_config(path: Path | None = None, **flags: Any) -> Config:
    """Merge the file at `path`, the environment and the `flags` that are not None. Raise `UserError` if invalid."""
    assignments = [*(_read_file(path) if path else ()), *_read_variables(os.environ), *_read_flags(flags)]
    merged = _merge_assignments(assignments)
    # An unknown key is reported first: a misspelling is the likely cause of any other error.
    if unknown_keys := [key for key in merged if key not in _KEY_TYPES]:
        problem = ErrorDetails(type="extra_forbidden", loc=(unknown_keys[0],), msg="", input=None)
        raise UserError(_format_problem(problem, merged, assignments))
    try:
        return Config.from_keys(**merged)
    except ValidationError as error:
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        if problem["loc"][0] in Config.get_top_level_sections():
            problem["loc"] = problem["loc"][1:]
        raise UserError(_format_problem(problem, merged, assignments)) from None


def _merge_assignments(assignments: Iterable[_Assignment]) -> dict[Any, Any]:
    """Apply `assignments` in order. Tables are merged key by key; a list is replaced whole."""
    merged: dict[Any, Any] = {}
    for key, value, _ in assignments:
        if key == ("sensors",) and value != {}:  # the path must not replace the tables of the sensors
            key = "sensors", "file"
        table = merged
        for part in key[:-1]:
            if not isinstance(table.get(part), dict):
                table[part] = {}
            table = table[part]
        if value != {} or key[-1] not in table:
            table[key[-1]] = value
    return merged


def _read_file(path: Path) -> Iterator[_Assignment]:
    try:
        data = path.read_bytes()
        text = data.decode(detect_encoding(data, str(path))).removeprefix("\ufeff")
        table = tomllib.loads(text)
    except OSError as error:
        raise UserError(f"cannot read the configuration {path}: {error.strerror}") from None
    except tomllib.TOMLDecodeError as error:
        is_escape_error = "\\" in text and ("scape" in str(error) or "hex" in str(error))
        hint = "; write a Windows path in 'single quotes'" if is_escape_error else ""
        if "overwrite" in str(error) and _SENSORS_PATH_PATTERN.search(text):
            hint = '; beside [sensors.NAME] tables, write the path as sensors.file = "..."'
        raise UserError(f"{path} is not valid TOML: {error}{hint}") from None
    return _flatten_table((), _resolve_paths((), table, path.parent), f"in {path}")


def _resolve_paths(key: KeyPath, value: Any, base_directory: Path) -> Any:
    """Resolve each path in `value` against `base_directory`, so that the working directory does not matter."""
    if isinstance(value, dict):
        return {name: _resolve_paths((*key, name), item, base_directory) for name, item in value.items()}
    if isinstance(value, list):
        return [_resolve_paths((*key, index), item, base_directory) for index, item in enumerate(value)]
    if isinstance(value, str) and Path in _find_types(key):
        return base_directory / os.path.expanduser(value)  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    return value


def _read_variables(variables: Mapping[str, str]) -> Iterator[_Assignment]:
    """Map `STREAMDIV_SINKS__PAGER__URL` to `sinks.pager.url`. A list or a table may be given as JSON."""
    for name, text in sorted(variables.items()):
        if not name.startswith(_VARIABLE_PREFIX) or not text:
            continue
        # A part that contains lowercase letters keeps its case, because feature names are case-sensitive.
        parts = name.removeprefix(_VARIABLE_PREFIX).split("__")
        key = tuple(part.lower() if part.isupper() else part for part in parts)
        if key[0] not in _KEY_TYPES:
            # Only a close match is an error: Kubernetes, for example, sets STREAMDIV_PORT for a service of that name.
            if matches := get_close_matches(key[0], _KEY_TYPES, n=1, cutoff=_MIN_VARIABLE_SIMILARITY):
                raise UserError(f"{name} is not a setting; did you mean {_VARIABLE_PREFIX}{matches[0].upper()}?")
            continue
        value: Any = text
        if text.lstrip().startswith(("[", "{")) and SecretStr not in _find_types(key):
            with suppress(ValueError):
                value = json.loads(text)
        yield from _flatten_table(key, value, f"from {name}")


def _read_flags(flags: Mapping[str, Any]) -> Iterator[_Assignment]:
    for name, value in flags.items():
        if value is not None:
            yield from _flatten_table((name,), value, "on the command line")


def _flatten_table(key: KeyPath, value: Any, origin: str) -> Iterator[_Assignment]:
    if isinstance(value, dict) and (value or not key):
        for name, item in value.items():
            yield from _flatten_table((*key, name), item, origin)
    else:
        yield _Assignment(key, value, origin)


def _format_problem(problem: ErrorDetails, merged: dict[Any, Any], assignments: Sequence[_Assignment]) -> str:
    """Format `problem` with its key and where that was set. The value is omitted, because it may be a secret."""
    key: KeyPath = ()
    value: Any = merged
    for part in problem["loc"]:  # `loc` also contains the tags of union members
        if part in value if isinstance(value, dict) else isinstance(value, list) and isinstance(part, int):
            key, value = (*key, part), value[part]
    match problem["type"]:
        case "extra_forbidden":
            message = "no such setting" + _suggest_key(problem["loc"])
        case "missing":
            message = f"needs `{problem['loc'][-1]}`"
        case "dict_type" | "model_type" | "model_attributes_type":
            message = "must be a table"
        case "list_type" | "tuple_type":
            message = "must be a list" + (f"; write each as [[{key[0]}]]" if isinstance(value, dict) else ", in [ ]")
        case _:
            message = problem["msg"].removeprefix("Value error, ").replace("Input should be", "must be")
    if not key:
        return message
    name = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in key).removeprefix(".")
    origins = {assigned: origin for assigned, _, origin in assignments if assigned[: len(key)] == key[: len(assigned)]}
    return f"{escape_control_characters(name)} ({' and '.join(dict.fromkeys(origins.values()))}): {message}"


def _suggest_key(key: KeyPath) -> str:
    name = str(key[-1]).lower().replace("-", "_")
    is_nested = len(key) > 1
    nested_keys = {field for model in _select_models(_find_types(key[:-1])) for field in model.model_fields}
    if matches := get_close_matches(name, nested_keys if is_nested else _KEY_TYPES, n=1, cutoff=_MIN_KEY_SIMILARITY):
        return f"; did you mean `{matches[0]}`?"
    if is_nested and name in _KEY_TYPES:
        return " here; put it above the first [table]"
    return ""


def _find_types(key: KeyPath) -> list[Any]:
    """Return the types that the value at `key`, or its items, may have."""
    if not key or key[0] not in _KEY_TYPES:
        return []
    types = _expand_annotation(_KEY_TYPES[str(key[0])])
    for part in key[1:]:
        if isinstance(part, int):
            continue
        models = _select_models(types)
        if dict in types:  # `part` is a name that the user chose
            types = [member for member in types if member is not dict]
        elif fields := [model.model_fields[part] for model in models if part in model.model_fields]:
            types = [member for field in fields for member in _expand_annotation(field.annotation)]
        else:  # `part` is the tag of a union member
            types = [model for model in models if getattr(model.model_fields.get("type"), "default", None) == part]
    return types


def _expand_annotation(annotation: Any) -> list[Any]:
    """Return the origin of `annotation`, followed by those of its arguments, recursively."""
    arguments = [member for argument in get_args(annotation) for member in _expand_annotation(argument)]
    return [getattr(annotation, "__origin__", annotation), *arguments]


def _select_models(types: Iterable[Any]) -> list[type[BaseModel]]:
    return [member for member in types if isinstance(member, type) and issubclass(member, BaseModel)]
