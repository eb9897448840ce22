"""What a device says about its data, and the one reading of it that a run agrees on."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, TypeAlias

import numpy as np
from msgspec import Meta, Struct

from omuaa.arrays import Array
from omuaa.config.data import DataSettings
from omuaa.errors import OmuaaError

MAX_CLASSES = 10_000
MAX_COLUMNS = 100_000

_Text: TypeAlias = Annotated[str, Meta(max_length=256)]
_Finite: TypeAlias = Annotated[float, Meta(ge=-1e76, le=1e76)]
_Variance: TypeAlias = Annotated[float, Meta(ge=0, le=1e76)]
_Shape: TypeAlias = Annotated[
    tuple[Annotated[int, Meta(ge=1, le=2**24)], ...], Meta(min_length=1, max_length=4)
]
_Columns: TypeAlias = Annotated[tuple[_Text, ...], Meta(max_length=MAX_COLUMNS)]
_Classes: TypeAlias = Annotated[tuple[_Text, ...], Meta(max_length=MAX_CLASSES)]


class Profile(Struct, frozen=True, kw_only=True):
    """One data set. The moments are of the last axis, and empty for pixels."""

    count: Annotated[int, Meta(ge=1, le=2**32)]
    shape: _Shape
    columns: _Columns = ()
    classes: _Classes = ()  # those that occur; none means that the target is a number
    mean: tuple[_Finite, ...] = ()
    variance: tuple[_Variance, ...] = ()
    target_mean: _Finite = 0.0
    target_variance: _Variance = 0.0

    def __post_init__(self) -> None:
        lengths = {len(self.mean), len(self.variance), len(self.columns) or len(self.mean)}
        if lengths not in ({0}, {self.shape[-1]}):
            raise ValueError("the columns and moments do not match the shape")


class Schema(Struct, frozen=True, kw_only=True):
    """Frozen before round 1. A model sees (sample − offset) · scale, along the last axis."""

    shape: _Shape
    columns: _Columns = ()
    classes: _Classes = ()
    offset: tuple[_Finite, ...] = ()  # empty for pixels, which are only scaled
    scale: tuple[_Finite, ...] = (1 / 255,)
    target_offset: _Finite = 0.0
    target_scale: _Finite = 1.0

    @property
    def outputs(self) -> int:
        return len(self.classes) or 1

    def misfit(self, profile: Profile) -> str | None:
        """Why data of this profile cannot train this run, if it cannot."""
        if missing := [name for name in self.columns if name not in profile.columns]:
            return f"it lacks the columns {', '.join(missing[:10])}. Add them"
        if not self.columns and profile.shape != self.shape:
            return f"its samples have shape {profile.shape}, not {self.shape}. Reshape them"
        if bool(profile.mean) != bool(self.offset):
            return "only one of it and the run has 8-bit pixels. Store both the same way"
        if bool(profile.classes) != bool(self.classes):
            return "only one of it and the run predicts classes. Check the label column"
        if strangers := sorted(set(profile.classes) - set(self.classes)):
            return (
                f"it has the classes {', '.join(strangers[:10])}, which the run does not. "
                "Remove them, or start a run that declares them in data.classes"
            )
        return None

    def column_order(self, columns: Sequence[str]) -> list[int]:
        """Where each of the run's columns stands among `columns`."""
        position = {name: index for index, name in enumerate(columns)}
        return [position[name] for name in self.columns]


def agree(profiles: Sequence[Profile], test: Profile | None, settings: DataSettings) -> Schema:
    """The test set decides the form, or else most devices do. Scaling pools those that fit."""

    def form(profile: Profile) -> object:
        return profile.shape, frozenset(profile.columns), bool(profile.mean), bool(profile.classes)

    votes = Counter(map(form, profiles))
    lead = test or max(profiles, key=lambda profile: votes[form(profile)])
    alike = [profile for profile in profiles if form(profile) == form(lead)] or [lead]
    seen = {name for profile in (lead, *alike) for name in profile.classes}
    classes = settings.classes or tuple(
        sorted(seen, key=lambda name: (len(name) * name.isdigit(), name))
    )
    if len(classes) == 1:
        raise OmuaaError(
            f"The data has one class only, {classes[0]}. Add devices that hold the others, or "
            "declare them in data.classes."
        )
    schema = Schema(shape=lead.shape, columns=lead.columns, classes=classes)
    counts = np.array([profile.count for profile in alike], float)
    target = _pool(counts, [[p.target_mean] for p in alike], [[p.target_variance] for p in alike])
    offset, scale = schema.offset, schema.scale
    if lead.mean:
        orders = [schema.column_order(p.columns) or slice(None) for p in alike]
        offset, scale = _pool(
            counts,
            [np.array(p.mean)[order] for p, order in zip(alike, orders, strict=True)],
            [np.array(p.variance)[order] for p, order in zip(alike, orders, strict=True)],
        )
    return Schema(
        shape=lead.shape,
        columns=lead.columns,
        classes=classes,
        offset=offset,
        scale=scale,
        target_offset=target[0][0],
        target_scale=target[1][0],
    )


def _pool(
    counts: Array,
    means: Sequence[Array | list[float]],
    variances: Sequence[Array | list[float]],
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and 1 / deviation of all the rows together. A constant is left unscaled."""
    mean = np.average(np.array(means), axis=0, weights=counts)
    spread = np.array(variances) + (np.array(means) - mean) ** 2
    deviation = np.sqrt(np.average(spread, axis=0, weights=counts))
    deviation[deviation <= 1e-12 * np.abs(mean)] = 1
    return tuple(mean.tolist()), tuple((1 / deviation).tolist())
