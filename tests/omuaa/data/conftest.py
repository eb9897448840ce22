import pytest

from omuaa.config.data import DataSettings
from omuaa.data.sources import open_training_data


@pytest.fixture
def read(tmp_path):
    """Opens a path, or text or bytes saved as log.csv."""

    def open_data(source, *, live=False, **settings):
        if isinstance(source, str | bytes):
            content = source.encode() if isinstance(source, str) else source
            (source := tmp_path / "log.csv").write_bytes(content)
        return open_training_data(str(source), DataSettings(**settings), live=live)

    return open_data


@pytest.fixture
def rows_of():
    """A data set as plain (sample, label) pairs, with its columns in the order of their names."""

    def rows(dataset):
        order = sorted(range(len(dataset.columns)), key=dataset.columns.__getitem__) or slice(None)
        return [
            (sample[..., order].tolist(), dataset.classes[label] if dataset.classes else label)
            for samples, labels in dataset.pieces()
            for sample, label in zip(samples, labels.tolist(), strict=True)
        ]

    return rows
