"""The image recipe as written, beside the same model trained by Keras on all the data at once."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from omuaa.config import load_config
from tests.support.interpreters import ROOT, need_keras

pytestmark = pytest.mark.heavy


def read_folder(keras, folder):
    images = keras.utils.image_dataset_from_directory(
        folder, color_mode="grayscale", image_size=(28, 28), batch_size=10_000, seed=0
    )
    return tuple(part.numpy() for part in next(iter(images)))


def test_recipe_ends_within_two_points_of_central_training(processes, tmp_path):
    keras = need_keras()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, **processes.environment, "PATH": path}
    subprocess.run([ROOT / "examples/images/run.sh"], cwd=tmp_path, env=environment, check=True)
    with (tmp_path / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    fleet = np.mean([Path(row["sample"]).parent.name == row["prediction"] for row in rows])

    config = load_config(tmp_path / "run/config.toml")
    assert config.scheme_name == "omuaa-delta"
    batch = config.fleet.devices * config.training.batch
    images, labels = read_folder(keras, tmp_path / "images/train")
    test = read_folder(keras, tmp_path / "images/test")
    keras.utils.set_random_seed(0)
    central = keras.saving.load_model(tmp_path / "digits.keras")
    epochs, left_over = divmod(config.run.rounds * batch, len(images))
    assert not left_over
    central.fit(images, labels, batch_size=batch, epochs=epochs, verbose=0)
    accuracy = central.evaluate(*test, verbose=0)[1]

    print(f"fleet {fleet:.1%}, central {accuracy:.1%}, on {len(rows)} test images")
    assert len(rows) == len(test[1])
    assert accuracy > 0.93
    assert fleet >= accuracy - 0.02
    returned = keras.saving.load_model(tmp_path / "trained.keras")
    hits = returned(test[0][..., 0]).numpy().argmax(axis=1) == test[1]
    assert hits.mean() == pytest.approx(fleet, abs=0.002)
