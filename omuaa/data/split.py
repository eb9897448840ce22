"""Cutting one data set into a shard for each device, in the format that it came in."""

import csv
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from omuaa.arrays import Array
from omuaa.config import Config
from omuaa.data.csv_table import CsvTable
from omuaa.data.dataset import Dataset
from omuaa.data.image_folder import ImageFolder
from omuaa.data.images import walk
from omuaa.data.partition import partition
from omuaa.data.sources import locate, open_training_data, training_reader, write_shard
from omuaa.errors import OmuaaError


def split(source: str, config: Config, out: Path) -> Iterator[tuple[Path, Dataset]]:
    """Yields each shard once it is written. They are the simulator's, for the same config."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise OmuaaError(f"{out} is not an empty folder. Choose another --out, or remove it.")
    if locate(source).resolve() in out.resolve().parents:
        raise OmuaaError(f"{out} is inside the data that it would split. Choose another --out.")
    dataset = open_training_data(source, config.data)
    shards = partition(dataset, config)
    reader = training_reader(locate(source), config.data)
    files = []
    if isinstance(reader, ImageFolder):
        files = [folder / name for folder, names in walk(reader.path) for name in names]
        if len(files) != len(dataset):
            raise OmuaaError(f"{source} changed while it was read. Try again.")
    out.mkdir(parents=True, exist_ok=True)
    for device, rows in zip(config.device_ids(), shards, strict=True):
        shard = dataset.subset(rows)
        if files:
            yield _copy_images(reader.path, files, rows, out / device), shard
        elif isinstance(reader, CsvTable):
            yield _write_table(shard, out / f"{device}.csv"), shard
        else:
            yield write_shard(shard, out / device), shard


def _copy_images(root: Path, files: list[Path], rows: Array, folder: Path) -> Path:
    for row in rows.tolist():
        copy = folder / files[row].relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(files[row], copy)
    return folder


def _write_table(shard: Dataset, path: Path) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*shard.columns, shard.label])
        for samples, labels in shard.pieces():
            named = np.array(shard.classes)[labels] if shard.classes else labels
            rows = zip(samples.tolist(), named.tolist(), strict=True)
            writer.writerows([*values, label] for values, label in rows)
    return path
