"""TensorFlow's converter, held to builtin ops and kept quiet."""

import tempfile
from collections.abc import Mapping

import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError

from omuaa.export.lowering import UnsupportedOpError
from omuaa.export.quiet import quiet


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
