"""Labelled rows, as a file holds them: not yet scaled, ordered or numbered for a run."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from omuaa.arrays import Array
from omuaa.data.schema import Profile
from omuaa.errors import OmuaaError


@dataclass
class Dataset:
    samples: Array  # (rows, *shape); uint8 with two or more axes a sample means pixels
    labels: Array  # (rows,) indices into `classes`, or float targets when there are none
    classes: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    skipped: int = 0  # rows that arrived during the run and could not be used

    @classmethod
    def from_arrays(cls, samples: Array, labels: Array) -> Self:
        """Integer or text labels are classes, and float labels are values to predict."""
        if len(samples) != len(labels) or not len(labels):
            raise OmuaaError(
                f"There are {len(samples)} samples and {len(labels)} labels. Give one label a "
                "sample, and at least one sample."
            )
        if labels.dtype.kind == "f":
            return cls(samples, labels)
        names, indices = np.unique(labels, return_inverse=True)
        return cls(samples, indices, tuple(map(str, names)))

    def __len__(self) -> int:
        return len(self.labels)

    def subset(self, rows: Array) -> Self:
        return replace(self, samples=self.samples[rows], labels=self.labels[rows])

    def refresh(self) -> bool:
        """Takes in what was added to the source, and says whether there was anything."""
        return False

    def profile(self, rows: Array | None = None) -> Profile:
        """What the server must know about these rows, or about all of them."""
        chosen = slice(None) if rows is None else rows
        labels, shape = self.labels[chosen], self.samples.shape[1:]
        pixels = self.samples.dtype == np.uint8 and len(shape) > 1
        values = np.empty((1, 0)) if pixels else self.samples[chosen].reshape(-1, shape[-1])
        return Profile(
            count=len(labels),
            shape=shape,
            columns=self.columns,
            classes=tuple(self.classes[i] for i in np.unique(labels)) if self.classes else (),
            mean=tuple(values.mean(axis=0, dtype=np.float64).tolist()),
            variance=tuple(values.var(axis=0, dtype=np.float64).tolist()),
            target_mean=0.0 if self.classes else float(labels.mean()),
            target_variance=0.0 if self.classes else float(labels.var()),
        )
