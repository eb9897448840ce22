"""The point at which an interpreter's gradient is compared with Keras's.

A conversion can give a right loss with a wrong gradient, so the gradient itself is checked: at
export, and again on every machine that loads the file.
"""

import hashlib
import math

import numpy as np

from omuaa.arrays import Array
from omuaa.models.tflite_file import Header

# Rounding can put a ReLU's input on the other side of zero on another processor. A few samples,
# repeated to fill the batch, make that rare, and still pass through every row of the graph.
DISTINCT_SAMPLES = 3


def uniform(seed: int, count: int) -> Array:
    """Numbers in [0, 1). They are part of the file format, so they come from a standard hash."""
    stream = hashlib.shake_128(seed.to_bytes(4, "little")).digest(2 * count)
    return np.frombuffer(stream, "<u2").astype(np.float32) * np.float32(2.0**-16)


def probe(header: Header, initial: Array) -> dict[str, Array]:
    """Arguments for the gradient signature."""
    rows = np.arange(header.batch) % DISTINCT_SAMPLES
    samples = uniform(1, DISTINCT_SAMPLES * math.prod(header.input_shape))
    samples = samples.reshape(-1, *header.input_shape) * np.float32(255 if header.raw_inputs else 1)
    # Weights that start at zero would hide every gradient that passes through them.
    nudge = (uniform(2, initial.size) - np.float32(0.5)) * np.float32(0.02)
    return {
        "params": initial + nudge,
        "inputs": samples[rows],
        "targets": (rows % max(header.outputs, 2)).astype(np.float32),
        "weights": np.full(header.batch, 1 / header.batch, np.float32),
        "noise": uniform(3, max(header.noise, 1)),
    }


def wrong_tensor(header: Header, gradient: Array, reference: Array, tolerance: float) -> str | None:
    """The last tensor whose gradient is off. A fault spreads from there towards the input."""
    # Some true gradients are zero, such as a bias before a normalisation: they hold only rounding.
    floor = 1e-5 * np.linalg.norm(reference)
    end = reference.size
    for tensor in reversed(header.tensors):
        part = slice(end - tensor.size, end)
        error = np.linalg.norm(gradient[part] - reference[part])
        if not error <= tolerance * np.linalg.norm(reference[part]) + floor:
            return tensor.name
        end -= tensor.size
    return None
