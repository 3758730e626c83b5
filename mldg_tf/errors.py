"""Errors that a user can act on."""

import difflib
from collections.abc import Iterable
from pathlib import Path

_MOST_LISTED = 20


class UserError(ValueError):
    """A wrong setting or input. The message names the cause, and binaries print only that."""


class DivergedError(UserError):
    """Training reached a loss that is not finite."""


class MissingColumnError(UserError):
    """A file lacks the `column`, or the array, that was asked for."""

    def __init__(self, message: str, column: str = ""):
        super().__init__(message)
        self.column = column


def cause_of(error: BaseException) -> str:
    """Returns the start of another library's error, to quote in a message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]


def wrong_source(wanted: str, source: object) -> UserError:
    if not isinstance(source, Path):
        return UserError(f"The model takes {wanted}. Received: {type(source).__name__}")
    fault = "is not one" if source.exists() else "does not exist"
    return UserError(f"The model takes {wanted}, and {source} {fault}.")


def listing(names: Iterable[object], most: int = _MOST_LISTED) -> str:
    """Joins names for a message, cutting a long list short.

    >>> listing("abcd", most=2)
    'a, b and 2 more'
    """
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def check_choice(what: str, value: object, choices: Iterable[str]) -> None:
    """Refuses a value that is not among the choices, and lists them."""
    choices = list(choices)
    if value not in choices:
        near = difflib.get_close_matches(str(value), choices, n=1)
        hint = f" Did you mean {near[0]!r}?" if near else ""
        raise UserError(f"{what} must be one of: {listing(choices)}. Received: {value!r}.{hint}")


def check_at_least(lowest: float, **values: float | None) -> None:
    """Refuses any of the named values that is given and is under `lowest` or not finite."""
    for name, value in values.items():
        if value is not None and not lowest <= value < float("inf"):
            raise UserError(f"`{name}` must be at least {lowest}. Received: {name}={value}")


def check_range(lowest: int, highest: int, **values: int | None) -> None:
    """Refuses any of the named values that is given and lies outside these bounds."""
    check_at_least(lowest, **values)
    for name, value in values.items():
        if value is not None and value > highest:
            raise UserError(f"`{name}` can be at most {highest:,}. Received: {name}={value}")
