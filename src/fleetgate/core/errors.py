"""Errors whose message is meant for the user, who sees it without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class FleetgateError(Exception):
    """The base of Fleetgate's errors."""

    exit_code = 1


class InputError(FleetgateError, ValueError):
    """A config, file, name or value cannot be used."""

    exit_code = 2


class StorageError(FleetgateError):
    """Something could not be written, or is damaged."""

    exit_code = 2


class RunFailedError(FleetgateError):
    """The run cannot go on for now. Its finished rounds are kept, and it can be resumed."""


def reason_for(error: Exception) -> str:
    return str(error) if isinstance(error, FleetgateError) else repr(error)


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """An error for a mistyped name, which offers the nearest valid one."""
    by_case = {choice.lower(): choice for choice in known}
    nearest = by_case[get_close_matches(name[:200].lower(), by_case, n=1, cutoff=0)[0]]
    choices = f" Choices: {', '.join(by_case.values())}." if len(by_case) <= 20 else ""
    return InputError(f"unknown {kind} {name!r}; did you mean {nearest!r}?{choices}")
