"""The tidy table: one row a run, one column a key or a figure."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from msgspec import structs

from omuaa.files import replacing
from simulator.sweep.outcome import Outcome

Row: TypeAlias = dict[str, Any]

FIGURES = [name for name in Outcome.__struct_fields__ if name not in ("version", "curves")]


def row(values: Mapping[str, Any], outcome: Outcome) -> Row:
    figures = structs.asdict(outcome)
    return {**values, **{name: figures[name] for name in FIGURES}}


def write_table(path: Path, rows: Sequence[Row]) -> None:
    keys = dict.fromkeys(name for row in rows for name in row if name not in FIGURES)
    text = io.StringIO()
    writer = csv.DictWriter(text, [*keys, *FIGURES])
    writer.writeheader()
    writer.writerows({name: _as_text(value) for name, value in row.items()} for row in rows)
    with replacing(path) as file:
        file.write(text.getvalue().encode())


def _as_text(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and value.startswith(tuple("=+-@\t\r"))
    return f"'{value}" if is_formula else value
