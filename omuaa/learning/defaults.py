"""The settings that a run is given where its config has none. See docs/training.md.

They are filled in once, as the run begins, and stored with it. So it resumes with them, whatever
the defaults have become.
"""

import math
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import structs

from omuaa.config import Config
from omuaa.data.mean_image import Outline, pooled
from omuaa.data.profile import Profile
from omuaa.data.schema import Schema
from omuaa.errors import OmuaaError
from omuaa.models import MODELS, Model
from omuaa.models.base import Network
from omuaa.schemes import Scheme, build_scheme

# The talk's way to train, which adds nothing to the scheme.
_PLAIN = {"average_rounds": 1, "balance": 0.0, "screen": False, "recoveries": 0}
_ROBUST = {"average_rounds": 30, "balance": 1.0, "screen": True, "recoveries": 6}
_SERVER_MOMENTUM = 0.9
_MEAN_DAMPING = 0.9
# With the mean damped, the images' next largest direction is what limits the learning rate.
_MOST_RATE_GAIN = 2.5
_RARE = 1 / 8  # of the rows of the commonest class
# One row of a very rare class must not stand for thousands.
_MOST_CLASS_WEIGHT = 100.0


def require_named_scheme(config: Config) -> None:
    """Refuses another scheme's key beside the default scheme, which would pass over it."""
    own = msgspec.to_builtins(build_scheme(config.scheme_name, config.scheme))
    foreign = [key for key in config.scheme if key not in own]
    if foreign and "name" not in config.scheme:
        raise OmuaaError(
            f"scheme.{foreign[0]} is not a key of the default scheme, {config.scheme_name}. "
            "Name the scheme that it is meant for, as with --scheme omuaa."
        )


def in_effect(config: Config, scheme: Scheme, schema: Schema, model: Model) -> Config:
    """The config with a value for every key of [training], and of its scheme, that has effect."""
    given = config.training
    recipe = given.recipe or scheme.default_recipe
    on_readings = config.model.kind.lower() in MODELS and bool(schema.offset)
    optimiser = given.server_optimiser or _server_optimiser(config, recipe, on_readings, model)
    momentum = _SERVER_MOMENTUM if given.server_momentum is None else given.server_momentum
    defaults: dict[str, Any] = {
        **(_PLAIN if recipe == "plain" else _ROBUST),
        "recipe": recipe,
        "server_optimiser": optimiser,
        "learning_rate": model.learning_rate,
        "server_learning_rate": 1.0,
        # scikit-learn's penalty, which keeps a small table from being learnt by heart.
        "l2": 1.0 if recipe == "robust" and on_readings else 0.0,
    }
    if _can_damp(config, schema):
        defaults["mean_damping"] = _MEAN_DAMPING if recipe == "robust" else 0.0
        damping = defaults["mean_damping"] if given.mean_damping is None else given.mean_damping
        defaults["learning_rate"] *= min(1 / (1 - damping), _MOST_RATE_GAIN)
    if optimiser == "momentum":
        defaults["server_momentum"] = momentum
        defaults["server_learning_rate"] = 1 - momentum
    elif optimiser == "adam":
        defaults["server_momentum"] = momentum
        defaults["server_learning_rate"] = _adam_rate(config, schema, model)
        # Adam sets the size of the step, so longer local steps would only add drift.
        defaults["learning_rate"] /= given.local_steps
    missing = {key: value for key, value in defaults.items() if getattr(given, key) is None}
    keys = {key: value for key, value in msgspec.to_builtins(scheme).items() if value is not None}
    return structs.replace(
        config,
        training=structs.replace(given, **missing),
        scheme={"name": config.scheme_name, **keys},
    )


def _can_damp(config: Config, schema: Schema) -> bool:
    """Whether `training.mean_damping` applies. Anything but pixels is centred already."""
    return config.model.kind.lower() == "softmax" and not (schema.offset or schema.anomaly)


def fleet_outline(config: Config, schema: Schema, profiles: Sequence[Profile]) -> Outline:
    """The outline of all the devices' images, if the run damps its steps along their mean."""
    outlined = [profile for profile in profiles if profile.outline]
    if not (outlined and config.training.mean_damping and _can_damp(config, schema)):
        return ()
    counts = [profile.count for profile in outlined]
    return pooled([profile.outline for profile in outlined], counts)


def _server_optimiser(config: Config, recipe: str, on_readings: bool, model: Model) -> str:
    """`on_readings` says that a built-in model learns from anything but 8-bit pixels."""
    given = config.training
    # Pixels are all of one scale. There Adam gains little, and it magnifies the air's noise.
    suits_adam = on_readings or isinstance(model, Network)
    # Adam's steps do not depend on the size of the updates, so it would ignore a learning rate.
    if recipe == "robust" and suits_adam and given.learning_rate is None:
        return "adam"
    return "sgd" if given.server_momentum is None else "momentum"


def _adam_rate(config: Config, schema: Schema, model: Model) -> float:
    """Adam moves every weight by about its rate, so a unit with more inputs needs a lower one."""
    if schema.anomaly:
        return 0.03
    inputs = math.prod(schema.shape)
    match config.model.kind.lower():
        case "softmax":
            return min(0.06, 0.3 / math.sqrt(inputs))
        case "mlp":
            return min(0.01, 0.08 / math.sqrt(max((inputs, *config.model.hidden))))
        case "cnn":
            return min(0.01, 0.1 / math.sqrt(inputs))
    # A larger step would wreck weights that are trained already.
    return 0.001 if isinstance(model, Network) and model.pretrained else 0.01


def class_weights(schema: Schema, profiles: Sequence[Profile], balance: float) -> tuple[float, ...]:
    """Once a class is rare, the weights that lift each to `balance` times the commonest.

    With no rare class there are none, since they would only cost accuracy.
    """
    if schema.anomaly:  # only normal rows are learnt from
        return ()
    counts = dict.fromkeys(schema.classes, 0)
    for profile in profiles:
        for name, count in zip(profile.classes, profile.class_counts, strict=False):
            counts[name] += count
    commonest = max(counts.values(), default=0)
    if not balance or not any(0 < count < _RARE * commonest for count in counts.values()):
        return ()
    lifts = [balance * commonest / (count or commonest) for count in counts.values()]
    return tuple(min(max(lift, 1.0), _MOST_CLASS_WEIGHT) for lift in lifts)
