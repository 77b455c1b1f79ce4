"""The exception for bad usage or input."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class UserError(ValueError):
    """Bad usage or input. The message names the cause; the command line prints it and exits with code 2."""


def format_validation_error(error: ValidationError, *, default_key: str = "", first_index: int = 0) -> str:
    """Format the first problem as `key.path: message`.

    `default_key` names a problem of the whole model. `first_index` is the number shown for a list's first item.
    """
    problem = error.errors()[0]
    key = ".".join(str(part + first_index if isinstance(part, int) else part) for part in problem["loc"]) or default_key
    message = problem["msg"].removeprefix("Value error, ")
    return f"{key}: {message}" if key else message
