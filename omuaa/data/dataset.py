"""Labelled rows, as a file holds them: not yet scaled, ordered or numbered for a run."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import msgspec
import numpy as np
from msgspec import structs

from omuaa.arrays import Array
from omuaa.config.data import ANOMALY_CLASSES, MAX_CLASSES, Missing
from omuaa.data.counters import find_counters
from omuaa.data.formats.names import class_order
from omuaa.data.formats.reader import CHUNK_BYTES, finite_rows
from omuaa.data.mean_image import outline_of
from omuaa.data.profile import ColumnFigures, Profile
from omuaa.data.schema import Schema
from omuaa.data.signals.windows import Cutting, Windows
from omuaa.data.spool import Spool
from omuaa.errors import OmuaaError

# A profile is made from a sample, so that its cost does not grow with the data.
_MAX_SAMPLED_ROWS = 2048
_MIN_SAMPLED_ROWS = 16
_SAMPLED_VALUES = 2**18
_STRETCHES = 4  # of consecutive rows, in which counters are looked for
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


@dataclass
class Dataset:
    """Samples and their labels, in memory or in an agent's spool."""

    samples: Array | Spool  # (rows, *shape); uint8 with two or more axes a sample means pixels
    labels: Array | Spool  # (rows,) indices into `classes`, or float targets when there are none
    classes: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    skipped: int = 0  # rows of an agent's data that could not be used
    label: str = "label"  # the name of the column that the labels came from
    # (rows,) how many earlier rows of the source have the same class; for a value to predict, the
    # row's number. A row keeps its rank in a subset, and as its source grows.
    ranks: Array | Spool = field(default_factory=lambda: np.empty(0, np.int64))
    missing: Missing = True  # `data.missing`
    counters: tuple[str, ...] | None = None  # see `counter_columns`; None until they are looked for
    cutting: Cutting | None = None  # None if each row of the source is a sample
    # (rows,) indices into `device_names`, which are the cells of `data.device_column`.
    devices: Array | Spool | None = None
    device_names: tuple[str, ...] = ()
    read_again: Callable[[Windows], "Dataset"] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if len(self.ranks) != len(self):
            self.ranks = class_ranks(self.all_labels()) if self.classes else np.arange(len(self))

    @staticmethod
    def from_arrays(samples: Array, labels: Array | None = None) -> "Dataset":
        """A data set from memory. Integer or text labels are classes; floats are values.

        A run that looks for anomalies needs none, and then takes every sample for normal.
        """
        samples = np.asarray(samples)
        if labels is None:
            labels = np.full(samples.shape[:1], ANOMALY_CLASSES[0])
        labels = np.asarray(labels)
        if labels.shape != samples.shape[:1] or not samples.size or not 2 <= samples.ndim <= 5:
            raise OmuaaError(
                f"The samples have shape {samples.shape} and the labels {labels.shape}. Give one "
                "label a sample, and at least one sample of one to four axes."
            )
        if samples.dtype.kind not in "biuf":
            raise OmuaaError(f"The samples are of type {samples.dtype}. Give numbers.")
        finite = finite_rows(samples) & finite_rows(labels)
        if not finite.all():
            raise OmuaaError(f"Row {finite.argmin()} holds a NaN or an infinity. Remove it.")
        if labels.dtype.kind == "f":
            return Dataset(samples, labels.astype(np.float64))
        names, indices = np.unique(labels, return_inverse=True)
        if len(names) > MAX_CLASSES:
            raise OmuaaError(f"There are over {MAX_CLASSES:,} classes. Give values as floats.")
        return Dataset(samples, indices, tuple(map(str, names)))

    def __len__(self) -> int:
        return len(self.labels)

    def all_labels(self) -> Array:
        return self.labels.whole() if isinstance(self.labels, Spool) else self.labels

    def pieces(self, rows: Array | None = None) -> Iterator[tuple[Array, Array]]:
        """The samples and labels of these rows, or of all, a little at a time."""
        count = len(self) if rows is None else len(rows)
        step = max(1, CHUNK_BYTES // 8 // math.prod(self.samples.shape[1:]))
        for start in range(0, count, step):
            end = min(start + step, count)
            part = np.arange(start, end) if rows is None else rows[start:end]
            yield self.samples.take(part, axis=0), self.labels.take(part)

    def subset(self, rows: Array) -> "Dataset":
        samples: Array | Spool
        if isinstance(self.samples, Spool):
            samples = Spool(self.samples.take(rows[:1]), self.samples.memory_bytes)
            for piece, _ in self.pieces(rows):
                samples.append(piece)
        else:
            samples = self.samples[rows]
        return Dataset(
            samples,
            self.all_labels()[rows],
            self.classes,
            self.columns,
            self.skipped,
            self.label,
            self.ranks.take(rows),
            self.missing,
            self.counter_columns(),
            self.cutting,
        )

    def form(self) -> str:
        """What a shard must say about how its samples were made; empty for a table's rows."""
        return msgspec.json.encode(self.cutting).decode() if self.cutting else ""

    def cut_by(self, windows: Windows | None) -> "Dataset":
        """The same samples, resampled as a run has agreed."""
        if windows is None or self.cutting is None or self.cutting.windows == windows:
            return self
        if self.read_again is None or not self.cutting.windows.cuts_like(windows):
            raise OmuaaError(
                f"The samples were made by {self.cutting.windows.describe()}, from "
                f"{self.cutting.windows.cadence.rows} rows each, and the model takes others, of "
                f"{windows.cadence.rows} rows. Give the logs that they came from."
            )
        return self.read_again(windows)

    def counter_columns(self) -> tuple[str, ...]:
        """The columns of a table that count rows or time. A run leaves them out of its inputs."""
        if self.counters is None:
            if not self.columns or len(self.samples.shape) > 2:
                return ()
            rows = _stretches(len(self), self._sample_size())
            found = find_counters(self.samples.take(rows, axis=0))
            self.counters = tuple(self.columns[index] for index in found)
        return self.counters

    def refresh(self) -> bool:
        """Takes in what was added to the source, and says whether there was anything."""
        return False

    def keep_to(self, schema: Schema) -> None:
        """From now on, makes samples as this run does, and skips classes that it lacks."""
        for _ in self.keeping_to(schema):
            pass

    def keeping_to(self, schema: Schema) -> Iterator[None]:
        """`keep_to` in short steps, since the whole source may have to be read again."""
        if reason := schema.misfit(self.profile()):
            raise OmuaaError(f"Its data does not fit the run: {reason}.")
        return iter(())

    def profile(self, rows: Array | None = None) -> Profile:
        """What the server must know about these rows, or about all of them."""
        classes = {}
        if self.classes:
            labels = self.all_labels() if rows is None else self.labels.take(rows)
            counts = np.bincount(labels).tolist()
            classes = {self.classes[index]: count for index, count in enumerate(counts) if count}
        return self.describe(classes, rows)

    def describe(self, classes: Mapping[str, int], rows: Array | None = None) -> Profile:
        """The profile of these rows, or of all, whose classes the caller has counted."""
        count = len(self) if rows is None else len(rows)
        sample = spread(count, self._sample_size())
        if rows is not None:
            sample = rows[sample]
        samples = self.samples.take(sample, axis=0)
        pixels = is_pixels(samples)
        inputs = ColumnFigures() if pixels else ColumnFigures.of(samples, self.missing)
        names = sorted(classes, key=class_order)
        profile = Profile(
            count=count,
            shape=self.samples.shape[1:],
            columns=self.columns,
            counters=self.counter_columns(),
            cutting=self.cutting,
            classes=tuple(names),
            class_counts=tuple(classes[name] for name in names),
            outline=outline_of(samples) if pixels else (),
            **inputs._asdict(),
        )
        if classes:
            return profile
        target = ColumnFigures.of(self.labels.take(sample)[:, None], self.missing)
        return structs.replace(
            profile,
            target_mean=target.mean[0],
            target_variance=target.variance[0],
            target_missing=target.missing[0] if target.missing else (),
            missing_targets=round(count * target.missing_share[0]) if target.missing else 0,
        )

    def _sample_size(self) -> int:
        fit = _SAMPLED_VALUES // math.prod(self.samples.shape[1:])
        return min(max(fit, _MIN_SAMPLED_ROWS), _MAX_SAMPLED_ROWS)


def spread(count: int, size: int, turn: int = 0) -> Array:
    """`size` of so many rows, one from each equal part of them. Each turn gives others.

    The place within a part follows the golden ratio, since even steps could fall in step with a
    period of the data.
    """
    if count <= size:
        return np.arange(count)
    edges = np.arange(size + 1, dtype=np.int64) * count // size
    within = np.diff(edges) * ((np.arange(size) + turn) * _GOLDEN_RATIO % 1)
    rows: Array = (edges[:-1] + within).astype(np.intp)
    return rows


def _stretches(count: int, size: int) -> Array:
    """About `size` of so many rows, in a few runs from the first row to the last."""
    if count <= size:
        return np.arange(count)
    length = size // _STRETCHES
    starts = np.linspace(0, count - length, _STRETCHES).astype(np.intp)
    return (starts[:, None] + np.arange(length)).ravel()


def class_ranks(labels: Array) -> Array:
    """For each of these class numbers, how many before it are the same."""
    order = np.argsort(labels, kind="stable")
    counts = np.bincount(labels)
    starts = counts.cumsum() - counts
    ranks = np.empty(len(labels), np.int64)
    ranks[order] = np.arange(len(labels)) - starts.repeat(counts)
    return ranks


def is_pixels(samples: Array | Spool) -> bool:
    return bool(samples.dtype == np.uint8) and len(samples.shape) > 2
