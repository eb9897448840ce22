"""The models by name. To add one, write its file and list it here."""

from collections.abc import Callable
from pathlib import Path

from omuaa.config.loading import MODEL_NAME
from omuaa.config.run import ModelSettings
from omuaa.data.schema import Schema
from omuaa.errors import OmuaaError, unknown
from omuaa.models.base import Model
from omuaa.models.cnn import Cnn
from omuaa.models.mlp import Mlp
from omuaa.models.softmax import Softmax

__all__ = ["MODELS", "Model", "build_model", "read_model_file"]

MAX_PARAMETERS = 25_000_000

MODELS: dict[str, Callable[[tuple[int, ...], int, ModelSettings], Model]] = {
    "softmax": Softmax,
    "mlp": Mlp,
    "cnn": Cnn,
}


def read_model_file(settings: ModelSettings) -> bytes:
    """The exported model that `model.kind` names; empty for a built-in one."""
    if settings.kind.lower() in MODELS:
        return b""
    if MODEL_NAME.fullmatch(settings.kind):
        raise unknown("model", settings.kind, MODELS)
    from omuaa.models.tflite_file import MAX_BYTES, unpack

    try:
        with Path(settings.kind).open("rb") as file:
            content = file.read(min(Path(settings.kind).stat().st_size, MAX_BYTES) + 1)
    except OSError as error:
        raise OmuaaError(f"Cannot read the model {settings.kind}: {error.strerror}.") from error
    unpack(content)  # a wrong file fails now, and not once devices have joined
    return content


def build_model(settings: ModelSettings, schema: Schema, model_file: bytes) -> Model:
    model: Model
    if settings.kind.lower() in MODELS:
        model = MODELS[settings.kind.lower()](schema.shape, schema.outputs, settings)
    elif model_file:
        from omuaa.models.tflite import TfliteModel

        model = TfliteModel(model_file, schema)
    else:
        raise unknown("model", settings.kind, MODELS)
    if model.size > MAX_PARAMETERS:
        raise OmuaaError(
            f"The model has {model.size:,} parameters, and the limit is {MAX_PARAMETERS:,}. "
            "Use a smaller model, or freeze some of its layers."
        )
    return model
