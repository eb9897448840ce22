"""TensorFlow's converter, held to builtin ops and kept quiet."""

import contextlib
import logging
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError

from omuaa.export.lowering import UnsupportedOpError


def convert(signatures: Mapping[str, tf.types.experimental.ConcreteFunction]) -> bytes:
    """One flatbuffer with these signatures, for interpreters that have no TensorFlow ops."""
    with tempfile.TemporaryDirectory() as folder, quiet():
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(tf.Module(), folder, dict(signatures), options)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder, list(signatures))
        try:
            return bytes(converter.convert())
        except ConverterError as error:
            raise UnsupportedOpError(str(error)) from error


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """The converter's C++ writes to the process's standard error, whatever the log level."""
    sys.stderr.flush()
    saved = os.dup(2)
    logging.disable(logging.WARNING)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        logging.disable(logging.NOTSET)
        sys.stderr.flush()
        os.dup2(saved, 2)
        os.close(saved)
