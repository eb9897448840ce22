"""Opening a data path, whatever it holds, and writing shards of it."""

from pathlib import Path

import numpy as np

from omuaa.config.data import SAMPLE, DataSettings
from omuaa.data.dataset import Dataset
from omuaa.data.idx import read_idx_split
from omuaa.errors import OmuaaError

SAMPLE_FOLDER = Path(__file__).with_name("sample")


def open_training_data(path: str, settings: DataSettings) -> Dataset:
    location = _locate(path)
    if location.suffix == ".npz":
        with np.load(location) as arrays:
            return Dataset.from_arrays(arrays["x"], arrays["y"])
    dataset = read_idx_split(location, "train") if location.is_dir() else None
    if dataset is None:
        raise OmuaaError(
            f"{location} holds no data that omuaa reads. Give a folder with "
            "train-images-idx3-ubyte and train-labels-idx1-ubyte, gzipped or not."
        )
    return dataset


def open_test_data(settings: DataSettings) -> Dataset | None:
    """`data.test`, or the test split that comes with `data.path`, if there is one."""
    if settings.test is not None:
        return open_training_data(settings.test, settings)
    if settings.path is None or not (location := _locate(settings.path)).is_dir():
        return None
    return read_idx_split(location, "t10k")


def write_shard(shard: Dataset, stem: Path) -> Path:
    """Writes one device's data where `open_training_data` reads it back the same."""
    path = stem.with_name(f"{stem.name}.npz")
    labels = np.array(shard.classes)[shard.labels] if shard.classes else shard.labels
    np.savez(path, x=shard.samples, y=labels)
    return path


def _locate(path: str) -> Path:
    location = SAMPLE_FOLDER if path == SAMPLE else Path(path)
    if not location.exists():
        raise OmuaaError(
            f"There is no data at {location}. Check the path, or fetch a set with `omuaa data get`."
        )
    return location
