"""Writes the digits that ship with omuaa to images/train/CLASS/ and images/test/CLASS/."""

from pathlib import Path

import numpy as np
from PIL import Image

from omuaa.config.data import DataSettings
from omuaa.data.sources import open_test_data, open_training_data

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]

sample = DataSettings(path="sample")
splits = {"train": open_training_data("sample", sample), "test": open_test_data(sample)}
for split, digits in splits.items():
    for number, pixels in enumerate(digits.samples[np.arange(len(digits))]):
        name = NAMES[int(digits.classes[digits.labels[number]])]
        path = Path("images", split, name, f"{number:04}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
