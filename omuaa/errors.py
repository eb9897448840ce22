"""Errors that are the user's to fix."""

from collections.abc import Iterable


class OmuaaError(Exception):
    """Its message names the cause and the fix, and is shown without a traceback."""


def unknown(what: str, name: str, known: Iterable[str]) -> OmuaaError:
    """The error for a misspelt name, with the nearest known one."""
    import difflib

    choices = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    fix = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices)}."
    return OmuaaError(f"Unknown {what} {name!r}. {fix}")
