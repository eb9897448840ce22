"""A fleet's mean image, from outlines of its devices' pixels that show no picture.

An outline holds the mean grey level at each place along each axis: for digits, of 28 rows and of
28 columns. Their outer product is near enough to the mean image to give its direction.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Annotated, TypeAlias

import numpy as np
from msgspec import Meta

from omuaa.arrays import Array

# Whole grey levels, so that every machine finds the same image. Empty for anything but pixels.
Outline: TypeAlias = tuple[Annotated[int, Meta(ge=0, le=255)], ...]


def outline_of(images: Array) -> Outline:
    """The outline of uint8 (samples, *shape), one axis after another."""
    total = images.sum(axis=0, dtype=np.int64)
    along_axes = [
        np.moveaxis(total, axis, 0).reshape(length, -1).mean(axis=1)
        for axis, length in enumerate(total.shape)
    ]
    return _rounded(np.concatenate(along_axes) / len(images))


def pooled(outlines: Sequence[Outline], counts: Sequence[int]) -> Outline:
    """The outline of all the devices' images together."""
    return _rounded(np.average(outlines, axis=0, weights=counts))


def mean_image(outline: Outline, shape: tuple[int, ...]) -> Array:
    """The image that has this outline and is a product of its axes, with pixels in 0..1."""
    along_axes = np.split(np.array(outline) / 255, np.cumsum(shape[:-1]))
    first, *others = along_axes
    relative = [levels / (levels.mean() or 1.0) for levels in others]
    image: Array = reduce(np.multiply.outer, relative, first)
    return image


def _rounded(levels: Array) -> Outline:
    return tuple(np.rint(levels).astype(int).tolist())
