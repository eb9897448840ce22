"""What the model tests need beyond the base install. `.ci/interpreters` builds the Pythons."""

import importlib.util
import os
from pathlib import Path

import pytest

ARM = ["aarch64-tflite", "aarch64-litert", "armv7-tflite"]
INTERPRETERS = ["x86-tflite", "x86-litert", *ARM]
ROOT = Path(__file__).parents[2]


def python_with(interpreter):
    """The command of a Python that has this interpreter and no TensorFlow, on this checkout."""
    python = Path(os.environ.get("OMUAA_INTERPRETERS", ""), interpreter, "bin", "python")
    if not python.exists():
        pytest.skip(f"needs {interpreter}: run .ci/interpreters DIR and set OMUAA_INTERPRETERS")
    return ["env", f"PYTHONPATH={ROOT}", python.resolve(), "-P"]


def need_interpreter():
    if not any(map(importlib.util.find_spec, ["ai_edge_litert", "tflite_runtime"])):
        pytest.skip("needs ai-edge-litert or tflite-runtime")


def need_keras():
    """Imported on use, so that collecting the tests does not load TensorFlow."""
    need_interpreter()
    for pool in "INTRAOP", "INTEROP":  # the models are tiny, and threads stall on a busy machine
        os.environ.setdefault(f"TF_NUM_{pool}_THREADS", "1")
    pytest.importorskip("tensorflow")
    return importlib.import_module("keras")
