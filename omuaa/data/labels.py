"""What a label means: the name of a class, or a value to predict."""

import math
import re
import unicodedata
from collections.abc import Mapping

from omuaa.config.data import Task
from omuaa.errors import OmuaaError

# How programs and people write that there is no value, in lower case.
MISSING = frozenset(["", "-", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"])

_FEW = 20
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)


def tidy(text: str) -> str:
    """The same name, however it was padded and whichever way its accents were stored."""
    return unicodedata.normalize("NFC", " ".join(text.replace("\0", " ").split()))


def class_name(cell: str) -> str:
    """As `tidy`, and 3.0 is the class 3."""
    name = tidy(cell)
    value = _number(name)
    if value is None or name.isdigit():
        return name
    return str(int(value)) if value.is_integer() else name.replace(",", ".")


def class_order(name: str) -> tuple[float, str]:
    """Sorts numbers by value, and then text."""
    value = _number(name)
    return math.inf if value is None else value, name


def judge(counts: Mapping[str, int], what: str, *, forgiving: bool = False) -> Task:
    """What labels with these names and counts must be. Raises if they could well be either.

    `forgiving` overlooks a few stray labels among class numbers, as a growing log collects.
    """
    values = {name: value for name in counts if (value := _number(name)) is not None}
    others = [name for name, v in values.items() if not (v.is_integer() and -1 <= v <= _FEW)]
    rows = sum(counts.values())
    strays = forgiving and len(others) <= 3 and sum(map(counts.__getitem__, others)) < rows / 20
    if not others or strays or len(values) <= len(counts) / 2:
        return "classification"
    fractions = sum(not value.is_integer() for value in values.values())
    if fractions > _FEW or (fractions and len(values) > rows / 2):
        return "regression"
    raise OmuaaError(
        f"{what} holds numbers such as {', '.join(others[:3])}, which could be classes or a "
        "quantity. Say which, with --set data.task=classification or --set data.task=regression."
    )


def _number(name: str) -> float | None:
    value = float(name.replace(",", ".")) if _NUMBER.fullmatch(name) else math.inf
    return value if math.isfinite(value) else None
