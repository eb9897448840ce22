"""The sections that say what is trained, on what, and by whom. See docs/config.md."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from omuaa.config.fields import (
    Dbm,
    DeviceCount,
    FilePath,
    Metres,
    Name,
    NonNegative,
    Positive,
    PositiveOrInfinite,
    Section,
)
from omuaa.plugins import is_plugin

_WORD = re.compile(r"[\w-]+")


def is_model_file(kind: str) -> bool:
    """Whether a `model.kind` is a path, and neither a built-in name nor `module:Class`."""
    if is_plugin(kind):
        return kind.lower().endswith(".tflite")  # as in 12:30.tflite
    return _WORD.fullmatch(kind) is None


class RunSettings(Section, frozen=True):
    name: Name = "run"
    rounds: Annotated[int, Meta(ge=1, le=10**12)] = 500
    endless: bool = False
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    eval_every: Annotated[int, Meta(ge=0, le=10**12)] = 10
    interval_s: NonNegative = 0.0
    keep_model_every_s: PositiveOrInfinite = 3600.0
    keep_models: Annotated[int, Meta(ge=1, le=10**12)] = 24
    keep_rounds: Annotated[int, Meta(ge=1, le=10**12)] = 10_000
    release: bool = True
    release_every_s: PositiveOrInfinite = 3600.0
    diverged_at: Annotated[float, Meta(gt=1, le=1e20)] = 1e4


class ModelSettings(Section, frozen=True):
    kind: str = "softmax"
    hidden: Annotated[tuple[Annotated[int, Meta(ge=1, le=65_536)], ...], Meta(max_length=32)] = (
        64,
    )
    bias: bool | None = None
    start_from: FilePath | None = None


class TrainingSettings(Section, frozen=True):
    """A key that is None gets its value as the run begins: see omuaa/learning/defaults.py."""

    recipe: Literal["robust", "plain"] | None = None
    learning_rate: Annotated[float, Meta(gt=0, le=1e38)] | None = None
    batch: Annotated[int, Meta(ge=1, le=65_536)] = 20
    local_steps: Annotated[int, Meta(ge=1, le=10_000)] = 1
    local_momentum: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    proximal: Annotated[float, Meta(ge=0, le=1)] = 0.0
    mean_damping: Annotated[float, Meta(ge=0, lt=1)] | None = None
    server_optimiser: Literal["sgd", "momentum", "adam"] | None = None
    server_learning_rate: Positive | None = None
    server_momentum: Annotated[float, Meta(ge=0, lt=1)] | None = None
    l2: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    average_rounds: Annotated[int, Meta(ge=1, le=10**6)] | None = None
    weights: Literal["samples", "equal", "capped"] = "samples"
    weight_cap: Annotated[float, Meta(ge=1, le=1e9)] = 2.0
    balance: Annotated[float, Meta(ge=0, le=1)] | None = None
    screen: bool | None = None
    recoveries: Annotated[int, Meta(ge=0, le=20)] | None = None


class PowerSettings(Section, frozen=True):
    dbm: Dbm | Annotated[tuple[Dbm, ...], Meta(min_length=1)] = 16.0
    ceiling_db: Annotated[float, Meta(ge=0)] = 6.0
    margin_db: Annotated[float, Meta(ge=0, le=60)] = 0.18


class FleetSettings(Section, frozen=True):
    devices: DeviceCount = 10
    distance_m: Metres | Annotated[tuple[Metres, ...], Meta(min_length=1)] = 100.0
    share: Positive | Annotated[tuple[Positive, ...], Meta(min_length=1)] = 1.0
    quorum: DeviceCount = 1
    join_wait_s: Annotated[float, Meta(ge=0)] = 10.0
    rejoin_wait_s: NonNegative = 3.0
    deadline_s: Annotated[float, Meta(gt=0, le=86_400)] | None = None
    min_deadline_s: Annotated[float, Meta(gt=0, le=86_400)] = 2.0


class DeviceSettings(Section, frozen=True):
    """`[device.ID]`: what differs for one device."""

    power_dbm: Dbm | None = None
    distance_m: Metres | None = None
    share: Positive | None = None
