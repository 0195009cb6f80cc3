"""Results with several rows print as tables and become data frames, and stay what they were."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest

import jaxcal
from jaxcal._src.base.table import with_index

NAMES = ("north", "south")
VALUES = np.float32([0.25, 0.5])
STATUS = np.int32([0, 1])
INTERVAL = jaxcal.BootstrapInterval(VALUES, VALUES / 10, VALUES / 2, VALUES * 2, STATUS, STATUS)


def cells(result):
    return [line.split() for line in str(result).splitlines()]


@pytest.mark.parametrize("result", [VALUES, {"value": VALUES, "status": STATUS}, INTERVAL])
def test_named_rows_change_nothing_else(result):
    named = with_index(result, NAMES)
    assert isinstance(named, type(result))
    for copy in (named, pickle.loads(pickle.dumps(named))):
        assert [row[:2] for row in cells(copy)[1:]] == [["north", "0.25"], ["south", "0.5"]]
        assert copy.to_frame()["value"].to_dict() == {"north": 0.25, "south": 0.5}
    passed = jax.jit(lambda x: x)(named)
    np.testing.assert_array_equal(jax.tree.leaves(passed), jax.tree.leaves(result))
    assert result is VALUES or str(passed) == str(named)


def test_what_is_computed_from_a_named_array_has_no_names():
    named = with_index(VALUES, NAMES)
    assert type(named * 2) is type(named[::-1]) is np.ndarray
    assert f"{named.max():.1f}" == "0.5"
    assert "north" not in str(np.sort(named))


def test_scalars_make_a_row_for_each_key():
    table = jaxcal.Table(
        {"slope": jaxcal.Estimate(1.0, 0.1, 0.8, 1.2), "auc": 0.75, "status": np.int32(1)}
    )
    assert cells(table) == [
        ["value", "standard_error", "low", "high"],
        ["slope", "1", "0.1", "0.8", "1.2"],
        ["auc", "0.75"],
        ["status", "SEPARABLE"],
    ]
    assert table.to_frame().loc["slope", "high"] == 1.2


def test_an_interval_has_a_row_for_each_number():
    found = jaxcal.BootstrapInterval(*({"loss": x} for x in (2, 0.5, 1, 3)), *np.int32([0, 7]))
    assert cells(found)[1:] == [
        ["loss", "2", "0.5", "1", "3"],
        ["status", "OK"],
        ["failed_draws", "7"],
    ]


def test_nested_and_wide_entries_become_columns():
    table = jaxcal.Table({"T": INTERVAL, "bias": np.arange(200.0).reshape(2, 100)})
    frame = table.to_frame()
    assert frame.shape == (2, 106)
    assert (frame["T.high"][1], frame["bias[3]"][1]) == (1, 103)
    assert max(map(len, str(table).splitlines())) <= 100
    assert str(table).endswith("all 2 rows and 106 columns.")
    assert pd.DataFrame(jaxcal.Table({"loss": VALUES}))["loss"].tolist() == [0.25, 0.5]


def test_a_table_without_numbers_still_prints():
    table = jaxcal.Table({"loss": VALUES})
    assert "ShapeDtypeStruct" in repr(jax.eval_shape(lambda x: x, table))
    printed = []
    jax.eval_shape(lambda x: printed.append(repr(x)), table)
    assert "loss" in printed[0]


def test_the_functions_return_tables():
    y, p = [0, 1, 1, 0] * 10, np.tile([0.2, 0.6, 0.9, 0.5], 10)
    found = jaxcal.by_group(jaxcal.brier_score, ["south", "north"] * 20, y, p)
    assert cells(found) == [["value"], ["north", "0.205"], ["south", "0.025"]]
    found = jaxcal.compare(jax.random.key(0), jaxcal.brier_score, y, [p, p / 2])
    assert cells(found)[0] == list(found.to_frame()) == list(found._fields)
    assert found.to_frame()["difference"][1] == found.difference[1]
