"""IDX files, in which MNIST and its relatives come."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from omuaa.arrays import Array
from omuaa.data.dataset import Dataset
from omuaa.errors import OmuaaError

MAX_BYTES = 4 * 2**30
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def find_idx(folder: Path, split: str, part: str) -> Path | None:
    """The file of a split ("train", "t10k") and part ("images", "labels"), packed or not."""
    found = sorted(path for path in folder.glob(f"*{split}-{part}[-.]idx*") if path.is_file())
    return found[0] if found else None


def read_idx_split(folder: Path, split: str) -> Dataset | None:
    """None if the folder has neither file of this split."""
    images, labels = find_idx(folder, split, "images"), find_idx(folder, split, "labels")
    if images is None and labels is None:
        return None
    if images is None or labels is None:
        missing = f"{split}-images-idx3-ubyte" if images is None else f"{split}-labels-idx1-ubyte"
        raise OmuaaError(f"{folder} lacks {missing} (or its .gz). Copy or download it again.")
    samples, targets = read_idx(images), read_idx(labels)
    if samples.ndim < 2 or targets.shape != samples.shape[:1]:
        raise OmuaaError(
            f"{images} has shape {samples.shape} and {labels.name} has {targets.shape}. "
            "They must be the samples and labels of one set."
        )
    return Dataset.from_arrays(samples, targets)


def read_idx(path: Path) -> Array:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            zeros, code, axes = struct.unpack(">HBB", file.read(4))
            if zeros or code not in _TYPES or not 1 <= axes <= 5:
                raise ValueError("it does not start as an IDX file does")
            shape = struct.unpack(f">{axes}I", file.read(4 * axes))
            dtype = np.dtype(_TYPES[code])
            size = math.prod(shape) * dtype.itemsize
            if not 0 < size <= MAX_BYTES:
                raise ValueError(f"its header promises {size:,} bytes; the limit is 4 GiB")
            body = file.read(size + 1)
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise OmuaaError(
            f"{path} is truncated or damaged: {error}. Copy or download it again."
        ) from error
    if len(body) != size:
        raise OmuaaError(
            f"{path} is truncated or damaged: its length is not the {size:,} bytes of data that "
            "its header promises. Copy or download it again."
        )
    values = np.frombuffer(body, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
    if dtype.kind == "f" and not np.isfinite(values).all():
        raise OmuaaError(f"{path} holds values that are not finite. Remove those samples.")
    return values
