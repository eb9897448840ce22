"""From a data set's rows to what a model takes, by the run's schema."""

from collections.abc import Sequence

import numpy as np

from omuaa.arrays import Array
from omuaa.data.dataset import Dataset
from omuaa.data.schema import Schema
from omuaa.randomness import uniform

_HOLDOUT_BLOCK = 8


class Feed:
    def __init__(self, dataset: Dataset, schema: Schema) -> None:
        self._dataset, self._schema = dataset, schema
        self._columns = schema.column_order(dataset.columns)
        self._offset, self._scale = np.array(schema.offset), np.array(schema.scale, np.float32)
        number = {name: index for index, name in enumerate(schema.classes)}
        self._classes = np.array([number.get(name, -1) for name in dataset.classes], np.intp)

    def take(self, rows: Array) -> tuple[Array, Array]:
        """float32 inputs (*rows.shape, *shape), and targets (*rows.shape)."""
        samples, labels = self._dataset.samples[rows], self._dataset.labels[rows]
        if self._columns:
            samples = samples[..., self._columns]
        # The offset goes first, in float64: a column may be large and vary little.
        inputs = (samples - self._offset if len(self._offset) else samples).astype(np.float32)
        inputs *= self._scale if len(self._offset) else self._scale[0]
        if self._schema.classes:
            return inputs, self._classes[labels]
        targets = (labels - self._schema.target_offset) * self._schema.target_scale
        return inputs, targets.astype(np.float32)


def hold_out(rows: Array, fraction: float) -> tuple[Array, Array]:
    """Splits a device's rows into those it trains on and those it scores on.

    Whole blocks are held out, since neighbouring rows of a log are near copies. They recur, so
    that sorted data is covered and a row never changes sides as more are added.
    """
    block = np.arange(len(rows)) // _HOLDOUT_BLOCK
    held = np.floor((block + 1) * fraction + 0.5) > np.floor(block * fraction + 0.5)
    held &= block > 0
    return rows[~held], rows[held]


class Batches:
    """Draws each device's batch from its own rows of a feed, with replacement."""

    def __init__(self, feed: Feed, shards: Sequence[Array], keys: Array, batch: int) -> None:
        self._feed, self._keys, self._batch = feed, keys, batch
        self._rows = np.concatenate(shards)
        self._counts = np.array([len(shard) for shard in shards])[:, None]
        self._starts = np.cumsum(self._counts, axis=0) - self._counts

    def draw(self, round: int, step: int) -> tuple[Array, Array]:
        picks = uniform(self._keys, f"batch {step}", round, self._batch) * self._counts
        return self._feed.take(self._rows[self._starts + picks.astype(np.intp)])
