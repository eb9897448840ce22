import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from omuaa.config import load_config
from omuaa.errors import OmuaaError
from simulator.sweep.grid import cells, dotted_axes, parse_axis, parse_seeds


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("key=-8,0,1e-3", [-8, 0, 0.001]),
        ("key = [-8, 0]", [-8, 0]),
        ("key=omuaa, r-ota,", ["omuaa", "r-ota"]),
        ("key=[omuaa,r-ota]", ["omuaa", "r-ota"]),
        ('key="a,b","c"', ["a,b", "c"]),
        ("key=[32],[64,64]", [[32], [64, 64]]),
        ("key=true,false", [True, False]),
        ("key=mine:Scheme", ["mine:Scheme"]),
    ],
)
def test_values_as_people_type_them(text, values):
    assert parse_axis(text) == ("key", values)


@given(st.lists(st.floats(allow_nan=False) | st.integers(-(10**9), 10**9), min_size=1))
def test_numbers_come_back_as_they_were(values):
    assert parse_axis(f"key={','.join(map(str, values))}")[1] == values


@given(st.sampled_from(["rounds=", "power.dbm=", "scheme=", "device.", ""]), st.text('1a.,=[]"\n '))
def test_any_text_gives_runs_or_a_message(key, text):
    with contextlib.suppress(OmuaaError):
        assert cells(load_config(), dotted_axes([parse_axis(key + text)]))


@pytest.mark.parametrize(("text", "seeds"), [("3", [5, 6, 7]), ("1, 9", [1, 9]), ("4,", [4])])
def test_seeds(text, seeds):
    assert list(parse_seeds(text, 5)) == seeds


def test_a_repeated_value_is_one_run_and_a_repeated_key_is_refused():
    assert dotted_axes([("seed", [1, 2, 1])]) == {"run.seed": [1, 2]}
    with pytest.raises(OmuaaError, match=r"power\.dbm twice"):
        dotted_axes([("power-dbm", [0]), ("power.dbm", [8])])


def test_a_huge_grid_is_refused_before_it_is_built():
    with pytest.raises(OmuaaError, match="limit"):
        cells(load_config(), {"run.seed": range(10**5), "run.rounds": range(1, 10**5)})
