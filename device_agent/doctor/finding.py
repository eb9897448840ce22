"""The result of one check."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    check: str
    result: Literal["ok", "note", "fail"]
    text: str
    cause: str = ""  # of a failure; docs/deploy.md lists them


def ok(check: str, text: str) -> Finding:
    return Finding(check, "ok", text)


def note(check: str, text: str) -> Finding:
    return Finding(check, "note", text)


def failure(check: str, cause: str, text: str) -> Finding:
    return Finding(check, "fail", text, cause)
