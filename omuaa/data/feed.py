"""From a data set's rows to what a model takes, by the run's schema."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from omuaa.arrays import Array
from omuaa.data.dataset import Dataset, spread
from omuaa.data.holdout import Holdout
from omuaa.data.profile import in_order
from omuaa.data.scaling import Scaling
from omuaa.data.schema import Schema
from omuaa.randomness import uniform

_VALUES_AHEAD = 2**17
_MAX_ROUNDS_AHEAD = 16
# A device with more rows than this draws from a pool of them, and renews it every so many rounds.
_POOL_ROWS = 8192
_POOL_ROUNDS = 192
_WEIGHT_STEPS = 1024  # weights are whole numbers, so that any machine draws the same rows
# Scoring must not hold up the rounds of a device with a great deal of data.
_MAX_HELD_OUT_ROWS = 2000
_MAX_TRAINING_ROWS = 500

# A device's rows. An agent has a range, which takes no memory however long its log is.
Shard: TypeAlias = Array | range


class Selection(NamedTuple):
    """Rows to score a model on."""

    rows: Array
    unseen: bool  # none is trained on, so they may count towards the run's score


class Feed:
    """A data set as a run sees it: scaled, with the run's column order and class numbers."""

    def __init__(
        self,
        dataset: Dataset,
        schema: Schema,
        holdout: Holdout | None = None,
        class_weights: Sequence[float] = (),
    ) -> None:
        dataset = dataset.cut_by(schema.windows)
        self.schema = schema
        self.sample_size = math.prod(schema.shape)
        self._samples = dataset.samples
        self._labels = dataset.labels
        self._ranks = dataset.ranks
        self._overlap = dataset.cutting.overlap if dataset.cutting else 0
        self._holdout = holdout
        self._class_weights = np.array(class_weights)
        self._columns = schema.column_order(dataset.columns)
        self._scaling = Scaling(schema)
        number = {name: index for index, name in enumerate(schema.classes)}
        self._classes = np.array([number.get(name, -1) for name in dataset.classes], np.intp)

    def __len__(self) -> int:
        return len(self._labels)

    @property
    def is_uniform(self) -> bool:
        """Whether every row is as likely to be trained on as any other."""
        return bool(self.schema.classes) and not self._holdout and not len(self._class_weights)

    def inputs(self, rows: Array) -> Array:
        """float32 (*rows.shape, *shape)."""
        samples = self._samples.take(rows, axis=0)
        return self._scaling.inputs(in_order(samples, self._columns))

    def targets(self, rows: Array) -> Array:
        """Class numbers, or true standardised values, of which a missing one is NaN."""
        labels = self._labels.take(rows)
        return self._classes.take(labels) if self.schema.classes else self._scaling.targets(labels)

    def take(self, rows: Array) -> tuple[Array, Array]:
        """The inputs and the targets to train on."""
        targets = self.targets(rows)
        if limit := self.schema.target_limit:
            targets = np.nan_to_num(targets).clip(-limit, limit)
        return self.inputs(rows), targets

    def labelled(self, rows: Array) -> Array:
        """Those of the rows whose target is not missing."""
        return rows[~np.isnan(self.targets(rows))]

    def chances(self, rows: Array) -> Array:
        """How often each of one device's rows is to be trained on, as whole numbers."""
        targets = self.targets(rows)
        weights = self._class_weights[targets] if len(self._class_weights) else np.ones(len(rows))
        labelled = ~np.isnan(targets)
        _, free = self._split(rows)
        # A device must have something to draw, even if that is all that it has.
        for usable in (labelled & free, labelled):
            if usable.any():
                return np.rint(_WEIGHT_STEPS * weights * usable).astype(np.int64)
        return np.ones(len(rows), np.int64)

    def rows_to_score(self, shard: Shard) -> Selection:
        """A device's held-out rows or, if it has none, some of those that it trains on."""
        if self._holdout:
            rows = self.labelled(_spread(shard, round(_MAX_HELD_OUT_ROWS / self._holdout.fraction)))
            held, free = self._split(rows)
            if held.any() and free.any():
                return Selection(rows[held], unseen=True)
        return Selection(self.labelled(_spread(shard, _MAX_TRAINING_ROWS)), unseen=False)

    def _split(self, rows: Array) -> tuple[Array, Array]:
        """Masks of the rows that are held out, and of those that may be trained on."""
        if self._holdout is None:
            return np.zeros(len(rows), bool), np.ones(len(rows), bool)
        return self._holdout.split(self._ranks.take(rows), self._overlap)


def _spread(shard: Shard, count: int, turn: int = 0) -> Array:
    """All of a shard's rows, or `count` of them from all over it. Each turn gives others."""
    return _rows_at(shard, spread(len(shard), count, turn))


def _rows_at(shard: Shard, positions: Array) -> Array:
    return positions + shard.start if isinstance(shard, range) else shard.take(positions)


class _Pool(NamedTuple):
    """The rows that some devices draw from, one device after another."""

    rows: Shard
    starts: Array  # (devices, 1): where each device's part begins, in rows or in chances
    sizes: Array
    ends: Array | None  # the running total of the rows' chances; None if all are alike


class Batches:
    """Draws each device's batch from its own rows of a feed, with replacement.

    `ahead` says what the first step gets for several rounds at once: the choice of rows, or their
    samples too. That halves a batch's cost in an agent, and takes too much memory in a large fleet.
    """

    def __init__(
        self,
        feed: Feed,
        shards: Sequence[Shard],
        keys: Array,
        batch: int,
        *,
        ahead: Literal["rows", "samples"] | None = None,
    ) -> None:
        self._feed = feed
        self._shards = shards
        self._keys = keys
        self._batch = batch
        self._renews = not feed.is_uniform and max(map(len, shards)) > _POOL_ROWS
        self._pools: dict[int, _Pool] = {}  # the present one, by its turn
        self._reads_ahead = ahead == "samples"
        values = len(shards) * batch * (feed.sample_size if self._reads_ahead else 1)
        self._rounds_ahead = min(_VALUES_AHEAD // values, _MAX_ROUNDS_AHEAD) if ahead else 0
        self._chosen: dict[int, Array] = {}  # rows, by round
        self._read: dict[int, tuple[Array, Array]] = {}

    def draw(self, round: int, step: int, retry: int = 0) -> tuple[Array, Array]:
        """The inputs (devices, batch, *shape) and targets (devices, batch) of one local step.

        A round that is tried again gets other rows, in case one of them was the cause.
        """
        turn = round // _POOL_ROUNDS if self._renews else 0
        purpose = f"batch {step}, retry {retry}" if retry else f"batch {step}"
        if step or retry or self._rounds_ahead < 2:
            return self._feed.take(self._choose(turn, purpose, round))
        if round not in self._chosen:
            next_turn_at = (round // _POOL_ROUNDS + 1) * _POOL_ROUNDS
            rounds = range(round, min(round + self._rounds_ahead, next_turn_at))
            rows = self._choose(turn, purpose, rounds)
            self._chosen = dict(zip(rounds, rows, strict=True))
            if self._reads_ahead:
                batches = zip(*self._feed.take(rows), strict=True)
                self._read = dict(zip(rounds, batches, strict=True))
        return self._read[round] if self._reads_ahead else self._feed.take(self._chosen[round])

    def _choose(self, turn: int, purpose: str, round: int | range) -> Array:
        if turn not in self._pools:
            self._pools = {turn: self._pool(turn)}
        pool = self._pools[turn]
        picks = uniform(self._keys, purpose, round, self._batch) * pool.sizes
        positions = pool.starts + picks.astype(np.int64)
        if pool.ends is not None:
            positions = pool.ends.searchsorted(positions, "right")
        return _rows_at(pool.rows, positions.astype(np.intp))

    def _pool(self, turn: int) -> _Pool:
        shards = self._shards
        sizes = [len(shard) for shard in shards]
        ends = None
        if not self._feed.is_uniform:
            pools = [_spread(shard, _POOL_ROWS, turn) for shard in shards]
            chances = [self._feed.chances(rows) for rows in pools]
            shards = pools
            sizes = [int(own.sum()) for own in chances]
            ends = np.concatenate(chances).cumsum()
        column = np.array(sizes, np.int64)[:, None]
        rows = shards[0] if len(shards) == 1 else np.concatenate([np.asarray(s) for s in shards])
        return _Pool(rows, column.cumsum(0) - column, column.astype(float), ends)
