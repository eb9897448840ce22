"""Finds the keys that another key leaves with no effect, such as `model.hidden` beside softmax.

One config may compare several choices, and hold the keys of each. So such a key is refused only
where it is given for this one run and its choice is not. Otherwise the log names it.
"""

import logging
from collections.abc import Container, Iterable, Iterator
from functools import cache
from operator import attrgetter
from typing import NamedTuple

from omuaa.config.checking import plain_key
from omuaa.config.data import SAMPLE
from omuaa.config.whole import SHORTHANDS, Config
from omuaa.errors import OmuaaError
from omuaa.plugins import is_plugin

log = logging.getLogger("omuaa")

# The keys that say how to read a file.
_TABLE_KEYS = (
    *("data.label", "data.columns", "data.ignore", "data.header", "data.decimal"),
    *("data.time_column", "data.time_unit", "data.day_first", "data.max_age", "data.device_column"),
)
_WINDOW_KEYS = ("data.window", "data.hop", "data.rate_hz", "data.features")
READING_KEYS = (*_TABLE_KEYS, *_WINDOW_KEYS, "data.image_size", "data.image_mode")


class _Need(NamedTuple):
    """`keys` take effect only while the key `choice` has one of `values`."""

    keys: tuple[str, ...]
    choice: str
    values: Container[object]


_NEEDS = (
    _Need(("run.rounds",), "run.endless", (False,)),
    _Need(("run.keep_models", "run.keep_rounds", "run.release_every_s"), "run.endless", (True,)),
    _Need(("model.hidden",), "model.kind", ("mlp",)),
    _Need(("model.bias", "training.mean_damping"), "model.kind", ("softmax",)),
    _Need(("data.dirichlet_alpha",), "data.partition", ("dirichlet",)),
    _Need(("fleet.share",), "data.partition", ("by-label", "iid", "dirichlet")),
    _Need(("data.holdout", "data.stretch_rows"), "data.test", (None,)),
    _Need(("training.weight_cap",), "training.weights", ("capped",)),
    _Need(("training.proximal",), "training.local_steps", range(2, 2**31)),
    _Need(("training.server_momentum",), "training.server_optimiser", ("momentum", "adam", None)),
    _Need(("fleet.min_deadline_s",), "fleet.deadline_s", (None,)),
    _Need(("channel.trace", "channel.trace_step"), "channel.kind", ("trace",)),
    _Need(("channel.correlation",), "channel.kind", ("rayleigh", "multipath")),
)
# Virtual radios have echoes whatever the kind of channel.
_ECHOES = _Need(
    ("channel.taps", "channel.delay_spread_s", "channel.rician_k"), "channel.kind", ("multipath",)
)


def check_effects(config: Config, given: Iterable[str], *, radios: bool = False) -> None:
    """`given` holds the keys and shorthands that were set beside the config, as by `--set`."""
    named = _dotted_keys(given)
    for key, choice in _idle_keys(config, radios):
        complaint = f"{key} has no effect, since {choice} is {attrgetter(choice)(config)}."
        if key in named and choice not in named:
            raise OmuaaError(f"{complaint} Remove it, or change {choice}.")
        if is_set(config, key):
            _warn_once(complaint)


def check_no_table_keys(config: Config, given: Iterable[str]) -> None:
    """For training data that has turned out to have no named columns."""
    named = _dotted_keys(given)
    for key in () if config.data.test else _TABLE_KEYS:
        complaint = f"{key} has no effect, since the data has no named columns."
        if key in named:
            raise OmuaaError(f"{complaint} Remove it, or give a CSV file.")
        if is_set(config, key):
            _warn_once(complaint)


def is_set(config: Config, key: str) -> bool:
    """Whether a dotted key has another value than its default."""
    value = attrgetter(key)
    return bool(value(config) != value(Config()))


def _dotted_keys(given: Iterable[str]) -> set[str]:
    return {".".join(map(plain_key, SHORTHANDS.get(key, key).split("."))) for key in given}


def _idle_keys(config: Config, radios: bool) -> Iterator[tuple[str, str]]:
    """Each key that can have no effect, and the choice that it depends on."""
    for need in _NEEDS if radios else (*_NEEDS, _ECHOES):
        value = attrgetter(need.choice)(config)
        if need.choice.endswith(".kind"):
            if is_plugin(value):  # the user's own class is handed every key
                continue
            value = value.lower()
        if value not in need.values:
            yield from ((key, need.choice) for key in need.keys)
    if config.data.path == SAMPLE and config.data.test is None:
        yield from ((key, "data.path") for key in READING_KEYS)


@cache
def _warn_once(text: str) -> None:
    """A sweep would otherwise say it for each of its runs."""
    log.warning("%s", text)
