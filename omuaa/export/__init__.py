"""Keras in, TFLite out. The only package that imports TensorFlow, and it is loaded only on use."""

import importlib.util
import os

from omuaa.errors import OmuaaError
from omuaa.export.quiet import quiet

if not importlib.util.find_spec("tensorflow"):
    raise OmuaaError(
        "Exporting a model needs TensorFlow. Install omuaa's `export` extra on a workstation; "
        "the server and the devices do not need it."
    )

# Both are read once, on import. The converter takes only TensorFlow graphs.
os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
with quiet():
    importlib.import_module("tensorflow")
