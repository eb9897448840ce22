"""What devices must be told about a run."""

from typing import Annotated, Any, Self

from msgspec import Meta, Struct

from omuaa.config.run import ModelSettings, TrainingSettings
from omuaa.data.dataset import Dataset
from omuaa.data.feed import Feed
from omuaa.data.holdout import Holdout
from omuaa.data.mean_image import Outline
from omuaa.data.schema import Schema
from omuaa.learning.run import Run


class Plan(Struct, frozen=True, kw_only=True):
    seed: int
    scheme_name: str
    scheme: dict[str, Any]
    model: ModelSettings
    training: TrainingSettings
    schema: Schema
    subchannels: Annotated[int, Meta(ge=1, le=65_536)]
    ceiling_db: Annotated[float, Meta(ge=0)]
    margin_db: Annotated[float, Meta(ge=0, le=60)]
    holdout: Holdout | None  # None when a test set on the server takes its place
    class_weights: tuple[Annotated[float, Meta(ge=1, le=1e6)], ...]
    outline: Outline = ()

    def __post_init__(self) -> None:
        if len(self.outline) not in (0, sum(self.schema.shape)):
            raise ValueError("the outline does not match the shape")

    @classmethod
    def of(cls, run: Run, *, has_test_set: bool) -> Self:
        """The plan of a run that has begun."""
        config = run.config
        assert run.progress.schema is not None
        # The threshold for anomalies comes from the devices' own rows.
        holds_out = config.data.holdout and (run.progress.schema.anomaly or not has_test_set)
        return cls(
            seed=config.run.seed,
            scheme_name=config.scheme_name,
            scheme=config.scheme,
            model=config.model,
            training=config.training,
            schema=run.progress.schema,
            subchannels=config.channel.subchannels,
            ceiling_db=config.power.ceiling_db,
            margin_db=config.power.margin_db,
            holdout=Holdout(config.data.holdout, config.data.stretch_rows) if holds_out else None,
            class_weights=run.progress.class_weights,
            outline=run.progress.outline,
        )

    def feed(self, dataset: Dataset) -> Feed:
        return Feed(dataset, self.schema, self.holdout, self.class_weights)
