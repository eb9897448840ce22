"""What a device says about its data: counts and moments, and never a row or a quantile."""

from collections.abc import Sequence
from itertools import chain
from typing import Annotated, NamedTuple, Self, TypeAlias

import numpy as np
from msgspec import Meta, Struct

from omuaa.arrays import Array
from omuaa.config.data import MAX_CLASSES, MAX_COLUMNS, MAX_NAME, Codes, Missing
from omuaa.config.fields import Fraction
from omuaa.data.mean_image import Outline
from omuaa.data.missing import find_codes, is_among
from omuaa.data.moments import winsorise
from omuaa.data.signals.windows import Cutting

_VALUES_AT_ONCE = 2**15  # more would set an agent's peak memory

_Text: TypeAlias = Annotated[str, Meta(max_length=MAX_NAME)]
_Spread: TypeAlias = Annotated[float, Meta(ge=0, le=1e76)]
_Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**32)]
Finite: TypeAlias = Annotated[float, Meta(ge=-1e76, le=1e76)]
Shape: TypeAlias = Annotated[
    tuple[Annotated[int, Meta(ge=1, le=2**24)], ...], Meta(min_length=1, max_length=4)
]
Columns: TypeAlias = Annotated[tuple[_Text, ...], Meta(max_length=MAX_COLUMNS)]
Classes: TypeAlias = Annotated[tuple[_Text, ...], Meta(max_length=MAX_CLASSES)]


class Profile(Struct, frozen=True, kw_only=True):
    """A summary of one data set.

    The figures are of each entry of the last axis, and empty for pixels, which have an outline.
    They come from a sample of the rows. The moments are winsorised, and leave out missing values.
    """

    count: Annotated[int, Meta(ge=1, le=2**32)]
    shape: Shape
    columns: Columns = ()
    counters: Columns = ()  # those of `columns` that count rows or time
    cutting: Cutting | None = None  # None if each row is a sample
    classes: Classes = ()  # those that occur; none means that the target is a number
    class_counts: tuple[_Count, ...] = ()  # the rows of each of `classes`
    mean: tuple[Finite, ...] = ()
    variance: tuple[_Spread, ...] = ()
    absolute_deviation: tuple[_Spread, ...] = ()  # the mean distance from the mean
    mode_share: tuple[Fraction, ...] = ()  # of the values, which equal the commonest
    missing: tuple[Codes, ...] = ()  # the codes that were found; empty if no column has any
    missing_share: tuple[Fraction, ...] = ()  # of the values; empty likewise
    outline: Outline = ()  # of pixels
    target_mean: Finite = 0.0
    target_variance: _Spread = 0.0
    target_missing: Codes = ()
    missing_targets: _Count = 0  # of `count`, the rows that have one of those as their target

    def __post_init__(self) -> None:
        lengths = {len(self.mean), len(self.variance), len(self.columns) or len(self.mean)}
        optional = (self.absolute_deviation, self.mode_share, self.missing, self.missing_share)
        lengths.update(len(figures) for figures in optional if figures)
        if lengths not in ({0}, {self.shape[-1]}):
            raise ValueError("the columns and moments do not match the shape")
        if len(self.outline) not in (0, sum(self.shape)):
            raise ValueError("the outline does not match the shape")
        if len(self.class_counts) not in (0, len(self.classes)):
            raise ValueError("the counts do not match the classes")
        if self.missing_targets > self.count:
            raise ValueError("more targets are missing than there are rows")


class ColumnFigures(NamedTuple):
    """The figures of a profile, for each column of some values."""

    mean: tuple[float, ...] = ()
    variance: tuple[float, ...] = ()
    absolute_deviation: tuple[float, ...] = ()
    mode_share: tuple[float, ...] = ()
    missing: tuple[tuple[float, ...], ...] = ()
    missing_share: tuple[float, ...] = ()

    @classmethod
    def of(cls, values: Array, setting: Missing) -> Self:
        """The figures of each entry of the last axis."""
        columns = values.reshape(-1, values.shape[-1]).T
        step = max(1, _VALUES_AT_ONCE // columns.shape[1])
        starts = range(0, len(columns), step)
        parts = [cls._of_columns(columns[start : start + step], setting) for start in starts]
        figures = cls(*(tuple(chain(*figure)) for figure in zip(*parts, strict=True)))
        return figures if any(figures.missing) else figures._replace(missing=(), missing_share=())

    @classmethod
    def _of_columns(cls, columns: Array, setting: Missing) -> Self:
        ordered = columns.astype(np.float64, order="C")
        ordered.sort(axis=1)
        moments = _moments(ordered)
        found = find_codes(ordered, setting)
        missing_share = [0.0] * len(ordered)
        for column, codes in found.items():
            present = ordered[column, ~is_among(ordered[column], codes)]
            moments[:, column] = _moments(present[None])[:, 0] if len(present) else 0
            missing_share[column] = 1 - len(present) / ordered.shape[1]
        mean, variance, absolute_deviation = map(tuple, moments.tolist())
        mode_share = tuple(_mode_share(ordered).tolist())
        missing = tuple(found.get(column, ()) for column in range(len(ordered)))
        return cls(mean, variance, absolute_deviation, mode_share, missing, tuple(missing_share))


def stack(profiles: Sequence[Profile], figure: str, columns: tuple[str, ...]) -> Array:
    """One figure of each profile, as (profiles, columns). It is 0 where a profile omits it.

    With no `columns`, the profiles' own order is taken.
    """
    table = np.zeros((len(profiles), len(columns) or profiles[0].shape[-1]))
    for row, profile in zip(table, profiles, strict=True):
        if values := getattr(profile, figure):
            order = positions(columns, profile.columns)
            row[:] = in_order(np.array(values), order)
    return table


def positions(wanted: tuple[str, ...], columns: Sequence[str]) -> list[int] | None:
    """Where each wanted column stands among `columns`; None if just as they are.

    A category that they lack is at −1. It is 0 in every row.
    """
    if not wanted or tuple(columns) == wanted:
        return None
    position = {name: index for index, name in enumerate(columns)}
    return [position.get(name, -1) for name in wanted]


def in_order(samples: Array, order: list[int] | None) -> Array:
    """Samples whose last axis is rearranged as `positions` says."""
    if not order:
        return samples
    ordered = samples.take(order, axis=-1)
    if -1 in order:
        ordered[..., np.array(order) < 0] = 0
    return ordered


def _moments(ordered: Array) -> Array:
    """The winsorised mean, variance and absolute deviation of sorted rows, as (3, rows)."""
    count = ordered.shape[1]
    values = winsorise(ordered)
    mean = values.sum(axis=1) / count
    distances = np.abs(values - mean[:, None])
    variance = np.square(distances).sum(axis=1) / count
    return np.array([mean, variance, distances.sum(axis=1) / count])


def _mode_share(ordered: Array) -> Array:
    """The longest run of equal values in each sorted row, as a share of the row."""
    count = ordered.shape[1]
    places = np.arange(1, count)
    run_starts = np.maximum.accumulate(places * (ordered[:, 1:] != ordered[:, :-1]), axis=1)
    longest = (places - run_starts).max(axis=1, initial=0) + 1
    shares: Array = longest / count
    return shares
