"""A run: its config, its model, and all that it has counted. It does no I/O: a store saves it."""

import logging
import math
import secrets
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from omuaa.arrays import Array
from omuaa.config import Config
from omuaa.data.profile import Profile
from omuaa.data.schema import Schema
from omuaa.learning import defaults
from omuaa.learning.progress import ENDED, TALLY, Progress, Round, RunState
from omuaa.models import Model
from omuaa.schemes import Layout, Scheme, build_scheme
from omuaa.state import States, widened

log = logging.getLogger("omuaa")


@dataclass
class Backlog:
    """What the store and the scorer have yet to take."""

    rounds: list[Round] = field(default_factory=list)
    scores: dict[int, float] = field(default_factory=dict)  # by round
    unscored: list[tuple[int, Array]] = field(default_factory=list)  # rounds and their models


class Run:
    def __init__(
        self, config: Config, progress: Progress, params: Array, tallies: Array, state: States
    ) -> None:
        self.config = config
        self.progress = progress
        self.params = params
        self.tallies = tallies
        self.state = state  # of the server's stages
        self.backlog = Backlog()
        self.last_round_at: float | None = None  # None after any time that was not spent training

    @classmethod
    def new(cls, config: Config) -> Self:
        defaults.require_named_scheme(config)
        progress = Progress(id=secrets.token_hex(6))
        return cls(config, progress, np.zeros(0, np.float32), np.zeros(0, TALLY), {})

    def snapshot(self) -> Self:
        """A copy that later rounds leave alone, for another thread to read."""
        twin = copy(self)
        twin.progress = copy(self.progress)
        twin.progress.devices = self.progress.devices.copy()
        twin.tallies = self.tallies.copy()
        # A round replaces the model and the state and never writes into them, so they are shared.
        return twin

    @cached_property
    def scheme(self) -> Scheme:
        """Built on first use, so that reading a stored run imports none of the user's code."""
        return build_scheme(self.config.scheme_name, self.config.scheme)

    @property
    def ended(self) -> bool:
        return self.progress.state in ENDED

    @property
    def has_all_rounds(self) -> bool:
        return not self.config.run.endless and self.progress.round >= self.config.run.rounds

    @property
    def saved_round(self) -> int:
        """The round that a crash would take the run back to."""
        return self.progress.round - len(self.backlog.rounds)

    @property
    def layout(self) -> Layout:
        return self.scheme.burst_layout(len(self.params), self.config.channel.subchannels)

    @property
    def frames(self) -> int:
        """Of one burst; none for a scheme with no air. Unlike `layout`, it builds no scheme."""
        return math.ceil(self.progress.symbols / self.config.channel.subchannels)

    @property
    def iterate(self) -> Array:
        """x̂, which the devices train on. `params`, the run's result, may be an average of these."""
        return self.state.get("average", {}).get("iterate", self.params)

    @property
    def best_params(self) -> Array:
        return self.state.get("best", {}).get("params", self.params)

    @property
    def first_scale(self) -> float | None:
        return None if self.scheme.needs_probe(None) else 1.0

    def begin(self, schema: Schema, params: Array, model: Model, profiles: list[Profile]) -> None:
        """Fixes all that depends on the devices' data."""
        self.config = defaults.in_effect(self.config, self.scheme, schema, model)
        self.params = params
        if self.config.training.recoveries:
            self.keep("first", params=params)
        balance = self.config.training.balance or 0.0
        self.progress.class_weights = defaults.class_weights(schema, profiles, balance)
        self.progress.outline = defaults.fleet_outline(self.config, schema, profiles)
        self.progress.schema = schema
        for remark in schema.remarks():
            log.info("%s", remark)
        self.progress.symbols = self.scheme.symbols_on_air(self.layout)
        self.progress.coherent = self.scheme.coherent
        self.progress.scale = self.first_scale

    def keep(self, stage: str, **arrays: Array) -> None:
        """Replaces one stage's state. It leaves the old dict alone, for snapshots and the store."""
        self.state = self.state | {stage: arrays}

    def keep_as_best(self, round: int, params: Array) -> None:
        self.progress.best_round = round
        self.keep("best", params=params)

    def by_slot(self, stage: str, name: str, first: "float | np.integer[Any]") -> Array:
        """A copy of one of the state's arrays, in which devices that are new to it have `first`."""
        return widened(self.state.get(stage, {}).get(name), len(self.tallies), first)

    def enrol(self, devices: list[str]) -> None:
        """Gives new devices the next slots."""
        self.progress.devices += devices
        self.tallies = np.concatenate([self.tallies, np.zeros(len(devices), TALLY)])

    def set_state(self, state: RunState, reason: str = "") -> None:
        self.progress.state = state
        self.progress.reason = reason
        if state != "running":
            self.last_round_at = None
