import csv
import os
from pathlib import Path

import duckdb
import numpy as np
import pytest
from scipy.special import expit, logit, softmax

import jaxcal

APPLY = "apply --head h --config c.json"
FIT = "fit --head h --config c.json --labels y --method"


@pytest.fixture(autouse=True)
def head(table):
    jaxcal.save_calibration("c.json", {"h": jaxcal.Temperature(2.0)})


def cells(name, **dialect):
    with open(name, newline="", encoding="utf-8") as file:
        return list(csv.reader(file, **dialect))


def test_other_columns_come_out_as_they_went_in(command):
    rows = [
        ["id", "", "note", "note", "p"],
        ["007", "1.50", 'a "b", c\nd', " NA ", "0.9"],
        ["1e3", "", "01/02/2024", "Zürich", "1e-12"],
    ]
    with open("t.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    assert command(f"{APPLY} t.csv --probs p --output o.csv").code == 0
    header, *found = cells("o.csv")
    assert (header, [row[:-1] for row in found]) == ([*rows[0], "calibrated"], rows[1:])
    assert [float(row[-1]) for row in found] == pytest.approx([0.75, 1 / (1e6 + 1)], rel=1e-9)


def test_the_dialect_stays_and_a_missing_cell_gets_none(command):
    Path("t.csv").write_text("id;p\na;0,9\nb;\n")
    line = f"{APPLY} t.csv --probs p --output o.csv --decimal-comma"
    assert "column 'p' has no value in data row 2" in command.failure(line)
    assert "1 of 2 rows lack a value" in command(f"{line} --drop-missing").err
    _, first, second = cells("o.csv", delimiter=";")
    assert (first[2][:3], second) == ("0,7", ["b", "", ""])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_a_spreadsheets_file_opens_in_it_again(command, encoding):
    Path("t.csv").write_bytes("€;p\r\nZürich;0.5\r\n".encode(encoding))
    flag = f"--encoding {encoding}" * (encoding != "utf-8-sig")
    assert command(f"{APPLY} t.csv --probs p --output o.csv {flag}").code == 0
    assert Path("o.csv").read_bytes() == "€;p;calibrated\r\nZürich;0.5;0.5\r\n".encode("utf-8-sig")


def test_one_score_is_a_confidence_only_if_the_head_was_fitted_on_one(command, table):
    table.write(p=[0.1])
    line = f"{APPLY} t.csv --probs p --output o.npy --top-label"
    assert command(line).code == 0
    assert np.load("o.npy") == pytest.approx([0.75])
    notes = {"h": {"top_label": True}}
    jaxcal.save_calibration("c.json", {"h": jaxcal.Temperature(2.0)}, metadata=notes)
    assert command(line).code == 0
    assert np.load("o.npy") == pytest.approx([0.25])


def test_parquet_keeps_its_types(command, table):
    columns = """[y] AS "a ""list", DATE '2020-01-02' AS day, p"""
    duckdb.sql(f"SELECT {columns} FROM 't.csv'").write_parquet("t.pq")
    assert command(f"{APPLY} t.pq --probs p --output o.parquet --column q").code == 0
    before, after = duckdb.read_parquet("t.pq"), duckdb.read_parquet("o.parquet")
    assert after.columns == [*before.columns, "q"]
    assert [row[:-1] for row in after.fetchall()] == before.fetchall()
    np.testing.assert_allclose(after.fetchnumpy()["q"], expit(logit(table.p) / 2), atol=1e-7)


@pytest.mark.parametrize("limit", [1, 0.001], ids=["whole", "streamed"])
def test_an_array_keeps_its_shape(command, data, limit):
    np.save("z.npy", data.z.reshape(8, 15, 3))
    assert command(f"{APPLY} --logits z.npy --output o.npy --max-memory {limit}").code == 0
    expected = softmax(data.z / 2, axis=1).reshape(8, 15, 3)
    np.testing.assert_allclose(np.load("o.npy"), expected, atol=1e-6, strict=True)


def test_the_head_remembers_its_classes_and_the_top_label(command, table, data):
    names, z = np.array(["cat", "ant", "dog"]), data.z.astype(float)
    table.write(y=names[data.y], cat=z[:, 0], ant=z[:, 1], dog=z[:, 2])
    line = f"{APPLY} t.csv --logits dog,cat,ant --output o.csv"
    assert command(f"{FIT} temperature t.csv --logits cat,ant,dog").code == command(line).code == 0
    header, *rows = cells("o.csv")
    assert header[4:] == [f"calibrated_{name}" for name in names]
    expected = softmax(z / float(jaxcal.load_calibration("c.json")["h"].temperature), axis=1)
    np.testing.assert_allclose(np.array(rows)[:, 4:].astype(float), expected, atol=1e-6)
    assert "takes 3 classes" in command.failure(f"{APPLY} t.csv --logits dog --output o.csv")

    assert command(f"{FIT} platt --top-label t.csv --logits cat,ant,dog").code == 0
    assert command(line).code == 0
    header, *rows = cells("o.csv")
    assert header[4:] == ["calibrated", "calibrated_label"]
    assert [row[5] for row in rows] == names[z.argmax(axis=1)].tolist()
    curve = jaxcal.load_calibration("c.json")["h"]
    expected = expit(float(curve.a) * logit(softmax(z, axis=1).max(axis=1)) + float(curve.b))
    np.testing.assert_allclose([float(row[4]) for row in rows], expected, atol=1e-5)


def test_the_input_is_replaced_only_if_asked(command, table):
    Path("link.csv").symlink_to("t.csv")
    for output in ("t.csv", "./t.csv", "link.csv"):
        assert "--overwrite" in command.failure(f"{APPLY} t.csv --probs p --output {output}")
    assert Path("t.csv").read_text() == table.text
    Path("t.csv").chmod(0o600)
    line = f"{APPLY} t.csv --probs p --output t.csv --overwrite"
    assert command(line).code == 0
    assert (cells("t.csv")[0], Path("t.csv").stat().st_mode & 0o777) == (
        ["y", "p", "calibrated"],
        0o600,
    )
    assert "a column 'calibrated' already" in command.failure(line)


def test_a_failure_leaves_the_old_output_and_nothing_else(command, data):
    data.z[-1] = np.nan
    np.save("z.npy", data.z)
    Path("o.npy").write_text("old")
    before = set(os.listdir())
    message = command.failure(f"{APPLY} --logits z.npy --output o.npy --max-memory 0.001")
    assert "in row 119" in message
    assert (Path("o.npy").read_text(), set(os.listdir())) == ("old", before)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("t.csv --probs p --output o.xlsx", "must end in"),
        ("t.csv --probs p --output no/o.csv", "no/o.csv: No such file"),
        ("t.csv --probs p --output o.csv --head g", "no head 'g'. It has: h"),
        ("t.csv --probs p --output o.csv --max-memory 0.001", "write a .npy"),
        ("--logits z.npy --output o.csv", "needs a table as input"),
    ],
)
def test_refusals(command, data, flags, cause):
    assert cause in command.failure(f"{APPLY} {flags}")
