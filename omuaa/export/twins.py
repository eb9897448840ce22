"""A trained run as a Keras model."""

import math

import keras
import numpy as np
from keras import layers

from omuaa.arrays import Array
from omuaa.data.schema import Schema
from omuaa.errors import OmuaaError
from omuaa.export import inspection
from omuaa.models.cnn import FILTERS, Cnn
from omuaa.models.tflite_file import unpack
from omuaa.store.saved_model import SavedModel


def trained_network(saved: SavedModel, source: keras.Model | None) -> keras.Model:
    """The user's model, or the Keras twin of a built-in one, holding the run's weights."""
    if bool(saved.model_file) != (source is not None):
        raise OmuaaError(
            "This run trained a Keras model. Name its .keras file with --keras."
            if saved.model_file
            else f"This run trained the built-in {saved.settings.kind} model. Leave out --keras."
        )
    if source is None:
        return _twin(saved)
    sizes = [math.prod(variable.shape) for variable in source.trainable_variables]
    header = unpack(saved.model_file).header
    if (sizes, inspection.input_shape(source)) != (
        [tensor.size for tensor in header.tensors],
        header.input_shape,
    ):
        raise another_model()
    return _assign(source, saved.params)


def another_model() -> OmuaaError:
    return OmuaaError(
        "That is not the Keras model that this run trained: its layers or frozen weights differ. "
        "Give the file that `omuaa model export` was run on."
    )


def input_layers(schema: Schema, network: keras.Model, raw_inputs: bool) -> list[keras.Layer]:
    """From a raw sample to what the network takes."""
    steps = []
    if not raw_inputs:
        if schema.offset:
            centre = [-offset for offset in schema.offset]
            steps.append(layers.Rescaling(1.0, centre, name="omuaa_centre"))
        scale = list(schema.scale) if schema.offset else schema.scale[0]
        steps.append(layers.Rescaling(scale, name="omuaa_scale"))
    shape = inspection.input_shape(network)
    return steps if shape == schema.shape else [*steps, layers.Reshape(shape, name="omuaa_shape")]


def output_layers(schema: Schema) -> list[keras.Layer]:
    """From a standardised target back to its own units."""
    if schema.classes:
        return []
    return [layers.Rescaling(1 / schema.target_scale, schema.target_offset, name="omuaa_units")]


def _twin(saved: SavedModel) -> keras.Model:
    kind, schema, params = saved.settings.kind.lower(), saved.schema, saved.params
    body, has_bias = [layers.Flatten()], True
    if kind == "mlp":
        body += [layers.Dense(width, "relu") for width in saved.settings.hidden]
    elif kind == "cnn":
        cnn = Cnn(schema.shape, schema.outputs, saved.settings)
        convolution = layers.Conv2D(FILTERS, cnn.filter_shape, activation="relu")
        body = [layers.Reshape(cnn.image_shape), convolution, *body]
    elif kind == "softmax":  # it keeps one row a class, where Keras keeps one column
        has_bias = params.size > schema.outputs * math.prod(schema.shape)
        params = params.reshape(schema.outputs, -1).T.ravel()
    else:
        raise OmuaaError(f"The {kind} model has no Keras twin. Use `omuaa model predict`.")
    last = layers.Dense(schema.outputs, "softmax" if schema.classes else None, use_bias=has_bias)
    return _assign(keras.Sequential([keras.Input(schema.shape), *body, last], name=kind), params)


def _assign(model: keras.Model, params: Array) -> keras.Model:
    ends = np.cumsum([math.prod(variable.shape) for variable in model.trainable_variables])
    for variable, part in zip(model.trainable_variables, np.split(params, ends[:-1]), strict=True):
        variable.assign(part.reshape(variable.shape))
    return model
