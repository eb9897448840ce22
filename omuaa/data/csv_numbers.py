"""Numbers as spreadsheets and loggers write them."""

import re
from collections.abc import Iterable

from omuaa.data.labels import MISSING
from omuaa.data.reader import MAX_VALUE

_TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "on": 1.0, "off": 0.0}
_PLAIN = re.compile(r"[-+]?(?:\d+|(?=[.,]\d))(?:([.,])\d*)?(?:e[-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def plain(cell: str) -> str:
    return cell.strip().lower().replace("−", "-")


def is_number(cell: str) -> bool:
    return plain(cell) in _TRUTHS or bool(_PLAIN.fullmatch(plain(cell)))


class Numbers:
    """A file has one decimal mark. The first number that can only be read one way settles it."""

    def __init__(self, separator: str, mark: str | None) -> None:
        self._separator, self._mark = separator, mark

    @property
    def mark(self) -> str:
        # Semicolons part the cells in just those places where commas mark decimals.
        return self._mark or ("," if self._separator == ";" else ".")

    def learn(self, cells: Iterable[str]) -> None:
        for cell in map(plain, () if self._mark else cells):
            match = _PLAIN.fullmatch(cell)
            if match and match[1] and not _MAYBE_THOUSANDS.fullmatch(cell):
                self._mark = match[1]
                return

    def read(self, cell: str) -> float:
        """Raises a ValueError that says what is wrong with the cell."""
        text, shown = plain(cell), repr(cell.strip()[:40])
        if text in _TRUTHS:
            return _TRUTHS[text]
        if text in MISSING:
            raise ValueError(f"has no value{f' ({shown})' if text else ''}. Fill it in")
        if not (match := _PLAIN.fullmatch(text)):
            raise ValueError(f"holds {shown}, which is not a plain number. Correct it")
        self.learn([cell])
        if match[1] not in (None, self.mark):
            raise ValueError(
                f"holds {shown}, but this file's decimal mark seems to be {self.mark!r}. "
                "Save numbers without thousands separators, or set data.decimal"
            )
        if abs(value := float(text.replace(",", "."))) > MAX_VALUE:
            raise ValueError(f"holds {shown}, which is beyond {MAX_VALUE:g}. Correct it")
        return value
