"""The hold-out, and the batches that a device draws."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from omuaa.data.dataset import Dataset
from omuaa.data.feed import Batches, Feed
from omuaa.data.holdout import Holdout
from omuaa.data.schema import Schema
from omuaa.randomness import device_keys
from simulator import simulate

KEYS = device_keys(0, ["a", "b"])


def numbered(labels, holdout=None, class_weights=()):
    """A feed whose one input is the row's number."""
    dataset = Dataset.from_arrays(np.arange(len(labels))[:, None], np.array(labels))
    schema = Schema(shape=(1,), classes=dataset.classes, offset=(0,), scale=(1,))
    return Feed(dataset, schema, holdout, class_weights)


def drawn(batches, round=3, retry=0):
    return batches.draw(round, 0, retry)[0][..., 0].astype(int)


@given(st.integers(100, 10**6), st.floats(0.05, 0.5))
def test_about_the_fraction_is_held_out_and_most_of_it_in_long_stretches(rows, fraction):
    held = Holdout(fraction).holds(np.arange(rows))
    assert held.mean() == pytest.approx(fraction, rel=0.2, abs=0.02)
    edges = np.flatnonzero(np.diff(held, prepend=False, append=False))
    lengths = edges[1::2] - edges[::2]
    assert lengths[lengths >= rows * fraction / 20].sum() > 0.6 * held.sum()


def test_stretches_of_eight_rows_are_those_that_format_1_held_out():
    held = np.flatnonzero(Holdout(0.2, stretch_rows=8).holds(np.arange(110)))
    assert held.tolist() == [*range(16, 24), *range(56, 64), *range(96, 104)]


def test_every_class_of_a_sorted_file_is_on_both_sides():
    labels = np.repeat(np.arange(30), 40)
    rows, unseen = numbered(labels, Holdout(0.2)).rows_to_score(range(len(labels)))
    assert unseen
    assert set(np.bincount(labels[rows])) == {9}


@pytest.mark.parametrize("partition", ["by-label", "iid"])
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_logs_near_copies_do_not_pass_for_a_good_model(partition, task):
    """The inputs and the label change every 20 rows, and have nothing to do with each other."""
    random = np.random.default_rng(0)
    inputs = random.normal(size=(150, 8)).repeat(20, axis=0)
    values = random.normal(size=150).repeat(20)
    data = Dataset.from_arrays(inputs, values if task == "regression" else values > 0)
    result = simulate(train=data, model="mlp", partition=partition, eval_every=0)
    assert result.history[-1].loss < 0.1
    assert result.accuracy < (0.4 if task == "regression" else 0.8)


def test_a_device_draws_evenly_from_its_own_training_rows_alone_as_in_a_fleet():
    feed = numbered([0, 1] * 50, Holdout(0.2))
    shards = [np.arange(50, 100), np.arange(50)]
    rows = drawn(Batches(feed, shards, KEYS, 20_000))
    for own, shard in zip(rows, shards, strict=True):
        training = np.setdiff1d(shard, feed.rows_to_score(shard).rows)
        assert len(training) < 50
        assert set(own) == set(training)
        assert stats.chisquare(np.bincount(own)[training]).pvalue > 0.001
    assert (drawn(Batches(feed, [range(50)], KEYS[1:], 20_000)) == rows[1:]).all()


def test_a_class_is_drawn_by_its_weight():
    feed = numbered([0] * 97 + [1] * 3, class_weights=(1, 10))
    rows = drawn(Batches(feed, [range(100)], KEYS[:1], 20_000))
    assert np.mean(rows >= 97) == pytest.approx(30 / 127, abs=0.01)


def test_a_long_log_is_drawn_from_all_over_and_alike_when_drawn_ahead():
    feed = numbered(np.arange(40_000) % 4, Holdout(0.2))
    agent, *twins = (
        Batches(feed, [range(40_000)], KEYS[:1], 50, ahead=a) for a in ("samples", "rows", None)
    )
    rows = np.array([drawn(agent, round) for round in range(1, 2000)])
    for twin in twins:
        assert np.array_equal(rows[::37], [drawn(twin, round) for round in range(1, 2000, 37)])
    assert not Holdout(0.2).holds(rows // 4).any()
    assert len(np.unique(rows)) > 0.8 * 32_000


def test_a_round_that_is_tried_again_draws_another_batch():
    batches = Batches(numbered([0, 1] * 500), [range(1000)], KEYS[:1], 20, ahead="samples")
    for one, other in itertools.combinations([drawn(batches, 3, retry) for retry in range(3)], 2):
        assert np.mean(one == other) < 0.2
