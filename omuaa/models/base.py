"""What training needs from a model: a flat float32 vector, and its gradients."""

from typing import Protocol

import numpy as np

from omuaa.arrays import Array


class Model(Protocol):
    size: int  # trainable parameters: the only ones that are transmitted
    learning_rate: float  # a default that works

    def initial(self, seed: int) -> Array:
        """The first parameters, (size,)."""

    def gradients(self, params: Array, inputs: Array, targets: Array) -> tuple[Array, Array]:
        """Each device's mean batch loss (devices,) and its gradient (devices, size).

        `params` is (size,), or (devices, size) after a local step. `inputs` is float32
        (devices, batch, *shape). `targets` is (devices, batch): class indices, or float values.
        """

    def predict(self, params: Array, inputs: Array) -> Array:
        """(samples, outputs): the score of each class, or the one value."""


def output_error(outputs: Array, targets: Array) -> tuple[Array, Array]:
    """The mean loss (devices,) and its derivative by `outputs` (devices, batch, outputs).

    Softmax cross-entropy for class indices, and half the squared error for float targets.
    """
    devices, batch = targets.shape
    if targets.dtype.kind == "f":
        error = outputs - targets[..., None]
        return np.square(error).sum(axis=(1, 2)) / (2 * batch), error / np.float32(batch)
    scores = (outputs - outputs.max(axis=-1, keepdims=True)).reshape(devices * batch, -1)
    error = np.exp(scores)
    totals = error.sum(axis=-1)
    right = np.arange(devices * batch), targets.ravel()
    losses = (np.log(totals) - scores[right]).reshape(devices, batch).sum(axis=1) / batch
    error /= (totals * batch)[:, None]
    error[right] -= np.float32(1 / batch)
    return losses, error.reshape(outputs.shape)
