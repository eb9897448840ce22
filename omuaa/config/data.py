"""The `[data]` section. See docs/data.md."""

from typing import Annotated, Literal

from msgspec import Meta

from omuaa.config.fields import FilePath, Positive, Section

# Stands for the digits that ship with the package, wherever a data path is expected.
SAMPLE = "sample"


class DataSettings(Section, frozen=True):
    path: FilePath | None = None
    test: FilePath | None = None
    label: str | None = None
    classes: tuple[str, ...] = ()
    partition: Literal["by-label", "iid", "dirichlet"] = "by-label"
    dirichlet_alpha: Positive = 0.5
    holdout: Annotated[float, Meta(ge=0, le=0.5)] = 0.2
