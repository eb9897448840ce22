"""`simulate`: a whole run in this process, with no broker."""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from msgspec import structs
from threadpoolctl import threadpool_limits

from omuaa.arrays import Array
from omuaa.config import Config, ConfigSource, load_config
from omuaa.config.data import SAMPLE
from omuaa.config.device_names import require_numbered_devices
from omuaa.config.effects import READING_KEYS, check_effects, check_no_table_keys, is_set
from omuaa.data.dataset import Dataset
from omuaa.data.partition import with_named_devices
from omuaa.data.reading.classes import normal_or_not
from omuaa.data.sources import open_test_data, open_training_data
from omuaa.errors import OmuaaError, describe_error
from omuaa.learning.progress import Progress, Round
from omuaa.learning.run import Run
from omuaa.learning.summary import Summary, summarize
from omuaa.store.database import RunDatabase
from omuaa.store.folder import RunFolder, require_unused
from omuaa.store.materials import Materials
from simulator.engine import Engine

_SAVE_EVERY_S = 0.5
_MOST_SAVING = 0.05  # of the time. A large model takes long to save, and nothing resumes from here


class Result(Summary, frozen=True, kw_only=True):
    """The figures that `--json` prints, and what lies behind them."""

    config: Config
    params: Array
    history: list[Round]

    @property
    def summary(self) -> Summary:
        return Summary(**{name: getattr(self, name) for name in Summary.__struct_fields__})

    def __repr__(self) -> str:
        return f"<{self.scheme} {self.state}: {self.rounds} rounds, accuracy {self.accuracy}>"


class RunFailedError(OmuaaError):
    """An error was raised in a round, and is this one's cause. `result` is the run until then."""

    result: Result


def with_default_data(config: Config) -> Config:
    """The shipped digits, unless the config names other data."""
    return config if config.data.path else load_config(config, {"data": SAMPLE})


def simulate(
    config: ConfigSource = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | PathLike[str] | None = None,
    train: Dataset | None = None,
    test: Dataset | None = None,
    on_round: Callable[[Progress], bool | None] | None = None,
    **options: Any,
) -> Result:
    """Trains a fleet in this process.

    `config` is a TOML file, a dict of its sections, or a Config. `options` are those of the
    command (`rounds=50`), and `overrides` sets any dotted key. `train` and `test` take the place
    of data on disk. `on_round` is called after each round, and stops the run by returning True.
    A run that diverges, or whose every round is rejected, is returned too, with its `state`.

    >>> simulate(rounds=50, scheme="omuaa-delta", overrides={"channel.dropout": 0.1}).state
    'finished'
    """
    config = load_config(load_config(config, options), overrides)
    folder = None if out is None else Path(out)
    if folder is not None:
        require_unused(folder)
    run = Run.new(config if train else with_default_data(config))
    given = [key for key, value in {**options, **(overrides or {})}.items() if value is not None]
    check_effects(run.config, given)
    if train is None:
        train = open_training_data(run.config.data.path or SAMPLE, run.config.data)
        test = test or open_test_data(run.config.data)
        if not train.columns and run.config.data.path != SAMPLE:
            check_no_table_keys(config, given)
    else:
        _check_data_from_memory(config, train)
        if test is None and config.data.test:
            test = open_test_data(config.data)
        if config.data.task == "anomaly":
            train = normal_or_not(train, config.data)
            test = test and normal_or_not(test, config.data)
    train = replace(train, missing=run.config.data.missing)
    run.config = with_named_devices(run.config, train)
    require_numbered_devices(run.config)
    materials = Materials(run.config, test)
    engine = Engine(run, materials, train)

    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1, "blas"))
        files = folder and stack.enter_context(closing(RunFolder(folder, resume=False)))
        database = files.database if files else RunDatabase.for_writing(None)
        stack.callback(database.close)
        database.save_setup(run, materials.model_file)
        stack.callback(engine.scores.close)
        try:
            cause = _train(run, engine, database, on_round)
        except BaseException as error:
            run.set_state("failed", describe_error(error))
            raise
        finally:
            database.save(run)
            if files:
                files.export(run)
        history = list(database.rounds())
    summary = structs.asdict(summarize(run))
    result = Result(**summary, config=run.config, params=run.params, history=history)
    if cause is not None:
        failure = RunFailedError(result.reason)
        failure.result = result
        raise failure from cause
    return result


def _check_data_from_memory(config: Config, train: Dataset) -> None:
    """Refuses the keys that only reading a file could give effect to."""
    task = "classification" if train.classes else "regression"
    if config.data.task not in (None, "anomaly", task):
        raise OmuaaError(
            f"data.task is {config.data.task}, and `train` is a {task}. Give it integer or text "
            "labels for classes, and floats for values."
        )
    if config.data.path or config.data.test:
        return
    for key in READING_KEYS:
        if is_set(config, key):
            raise OmuaaError(
                f"{key} says how to read a file, and `train` comes from memory. Remove the key, "
                "and prepare the arrays yourself."
            )


def _train(
    run: Run,
    engine: Engine,
    database: RunDatabase,
    on_round: Callable[[Progress], bool | None] | None,
) -> Exception | None:
    """Plays the run to its end. Returns the error that failed it, if one did."""
    run.set_state("running")
    save_at = time.monotonic() + _SAVE_EVERY_S
    while not run.ended:
        try:
            engine.play_round()
            engine.scores.serve()
        except Exception as error:
            run.set_state("failed", describe_error(error))
            return error
        if on_round and on_round(run.progress) and not run.ended:
            run.set_state("stopped", "It was stopped early.")
            engine.scores.serve()
        if (began := time.monotonic()) >= save_at:
            database.save(run)
            took_s = time.monotonic() - began
            save_at = began + max(_SAVE_EVERY_S, took_s / _MOST_SAVING)
    return None
