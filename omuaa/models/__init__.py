"""The models by name. To add one, write its file and list it here."""

from collections.abc import Callable
from pathlib import Path

from omuaa.config.loading import MODEL_NAME
from omuaa.config.run import ModelSettings
from omuaa.data.schema import Schema
from omuaa.errors import OmuaaError, unknown
from omuaa.models.base import Model
from omuaa.models.softmax import Softmax

__all__ = ["MODELS", "Model", "build_model", "read_model_file"]

MAX_PARAMETERS = 25_000_000

MODELS: dict[str, Callable[[tuple[int, ...], int, ModelSettings], Model]] = {
    "softmax": Softmax,
}


def read_model_file(settings: ModelSettings) -> bytes:
    """The exported model that `model.kind` names; empty for a built-in one."""
    if settings.kind.lower() in MODELS:
        return b""
    if MODEL_NAME.fullmatch(settings.kind):
        raise unknown("model", settings.kind, MODELS)
    try:
        return Path(settings.kind).read_bytes()
    except OSError as error:
        raise OmuaaError(f"Cannot read the model {settings.kind}: {error.strerror}.") from error


def build_model(settings: ModelSettings, schema: Schema, model_file: bytes) -> Model:
    if settings.kind.lower() not in MODELS:
        raise unknown("model", settings.kind, MODELS)
    model = MODELS[settings.kind.lower()](schema.shape, schema.outputs, settings)
    if model.size > MAX_PARAMETERS:
        raise OmuaaError(
            f"The model has {model.size:,} parameters, and the limit is {MAX_PARAMETERS:,}. "
            "Use a smaller model, or freeze some of its layers."
        )
    return model
