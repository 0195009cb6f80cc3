import csv
import datetime
import os
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import expit, logit, softmax

import jaxcal
from jaxcal.cli import heads, main
from jaxcal.cli.sources import tables

APPLY = "apply --config c.json"
FIT = "fit --head h --config c.json --labels y --method"


@pytest.fixture(autouse=True)
def head(table):
    jaxcal.save_calibration("c.json", {"h": jaxcal.Temperature(2.0)})


def cells(name, **dialect):
    with open(name, newline="", encoding="utf-8") as file:
        return list(csv.reader(file, **dialect))


def during(monkeypatch, action):
    """Runs `action` whenever rows are about to be calibrated."""
    call = heads.Head.__call__
    monkeypatch.setattr(heads.Head, "__call__", lambda *given: (action(), call(*given))[1])


# What is added stands between < and >.
TEXTS = {
    "cells.csv": (
        'id,,a,a,p<,calibrated>\n007,1.50,"""b"", c\r\n\n \nd", NA ,0.5<,0.5>\n"1e3",,,é,0.5<,0.5>'
    ),
    "excel.csv": "\ufeffsep=;\r\nTitle\r\n\r\n€;p<;calibrated>\r\na;0,5<;0,5>\r\n;<;>\r\n",
    "untidy.csv": "p,note<,calibrated>\r\n50%<,,0.5>\n  \n\n0.5,a,<0.5>\r0.5,b<,0.5>\n\n",
    "r.txt": '"the site" "p"< calibrated>\n"1" "a b" 0.5< 0.5>\n"2" "c" NA< NA>\n',
    "spaces.txt": "a p <calibrated>\n1 0.5 <0.5>\n2 0.5< 0.5>\n",
    "wide.csv": f"p{',x' * 1500}<,calibrated>\n0.5{',1' * 1500}<,0.5>\n0.5,1<{',' * 1500}0.5>\n",
    "quotes.tsv": 'a\tp<\tcalibrated>\n"deck\t0.5<\t0.5>\n12"\t0.5<\t0.5>\n',
    "alone.csv": "p<,calibrated>\n0.5<,0.5>\n<,>\n0.5<,0.5>\n",
    "records.jsonl": '{"n":1.10,"p":5e-1<, "calibrated": 0.5>}\r\n\n{<"calibrated": null>}',
}


@pytest.mark.parametrize("name", TEXTS)
def test_text_is_only_added_to(command, monkeypatch, name):
    monkeypatch.setattr(tables, "batch_rows", lambda _: 2)
    parts = TEXTS[name].replace(">", "<").split("<")
    Path(name).write_bytes("".join(parts[::2]).encode())
    assert command(f"{APPLY} {name} --probs p --drop-missing --output o{name}").code == 0
    assert Path(f"o{name}").read_bytes().decode() == "".join(parts)
    assert command(f"{APPLY} o{name} --probs calibrated --drop-missing --output o.npy").code == 0


def test_results_never_land_on_another_row(command):
    Path("t.csv").write_text('p,note\n0.1,a\n""\n0.9,b\n')
    assert "empty cell in quotes" in command.failure(f"{APPLY} t.csv --probs p --output o.csv")


def test_a_result_is_not_joined_to_a_spare_cell_in_quotes(command):
    Path("t.csv").write_text('p,note\n0.1,"a"\n0.9,b,""\n')
    assert "more cells than the header" in command.failure(
        f"{APPLY} t.csv --probs p --output o.csv"
    )


def test_a_missing_cell_is_an_error_unless_dropped(command):
    Path("t.csv").write_text("id;p\na;0,9\nb;\nc;1e-12\n")
    line = f"{APPLY} t.csv --probs p --output o.npy"
    assert "column 'p' has no value in data row 2" in command.failure(line)
    assert "1 of 3 rows lack a value" in command(f"{line} --drop-missing").err
    np.testing.assert_allclose(np.load("o.npy"), [0.75, np.nan, 1 / (1e6 + 1)], rtol=1e-9)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_encoding_stays_unless_it_was_named(command, encoding):
    Path("t.csv").write_bytes("€;p\r\nZürich;0.5\r\n".encode(encoding))
    line, expected = f"{APPLY} t.csv --probs p --output", "€;p;calibrated\r\nZürich;0.5;0.5\r\n"
    assert command(line, "o.csv").code == command(line, "u.csv", "--encoding", encoding).code == 0
    assert Path("o.csv").read_bytes() == expected.encode(encoding)
    assert Path("u.csv").read_bytes() == expected.encode("utf-8-sig")


def test_one_format_to_another(command):
    frame = pd.DataFrame({"id": ["007", 'a\t"b",\nc'], "x": [[1, 2], []], "p": [0.5, 0.5]})
    frame.to_parquet("t.parquet")
    frame.to_excel("t.xlsx", index=False)
    frame.to_csv("t.csv", index=False)
    frame.to_json("t.jsonl", orient="records", lines=True)
    expected = frame.assign(calibrated=0.5).map(str).to_dict()
    for name in ("t.parquet", "t.xlsx", "t.csv", "t.jsonl"):
        assert command(f"{APPLY} {name} --probs p --output o.tsv.gz --overwrite").code == 0
        assert pd.read_csv("o.tsv.gz", sep="\t", dtype=str).to_dict() == expected
    assert Path("o.tsv.gz").read_bytes()[10:16] == b"o.tsv\0"  # The name that it unpacks to.
    assert command(f"{APPLY} t.csv --probs p --output o.parquet").code == 0
    assert pd.read_parquet("o.parquet").map(str).to_dict() == expected


def test_pandas_reads_back_the_same_frame(command, table, monkeypatch):
    monkeypatch.setattr(tables, "_MOST_BATCH_ROWS", 100)
    n = np.arange(600)
    columns = {
        "p": table.p,
        "wait": pd.to_timedelta(n, unit="s"),
        "count": pd.array([2**53 + 1, None] * 300, "Int64"),
        "grade": pd.Categorical(["low"] * 599 + ["high"], ["low", "unused", "high"], ordered=True),
        "seen": pd.date_range("2024-03-30", periods=600, freq="h", tz="Europe/Paris", unit="ns"),
        "ID": n,
        "id": -n,
        "embedding": list(np.ones((600, 384), np.float32)),
    }
    frame = pd.DataFrame(columns).set_axis(pd.Index(n.astype(str), name="case"))
    frame.to_parquet("t.pq", row_group_size=250, compression="zstd")
    assert command(f"{APPLY} t.pq --probs p --output o.parquet --column q").code == 0
    found = pd.read_parquet("o.parquet")
    np.testing.assert_allclose(found.pop("q"), expit(logit(table.p) / 2), atol=1e-12)
    pd.testing.assert_frame_equal(found, pd.read_parquet("t.pq"))
    stored = pq.read_metadata("o.parquet")
    assert (stored.num_row_groups, stored.row_group(0).column(0).compression) == (7, "ZSTD")


def test_records_and_sheets_keep_their_types_in_parquet(command):
    columns = {"id": ["007", "8"], "n": [1, 2], "ok": [True, False], "x": [1.5, None], "p": 0.5}
    frame = pd.DataFrame(columns)
    frame.assign(mixed=[1, "a"]).to_json("t.jsonl", orient="records", lines=True)
    frame.assign(mixed=[1, "a"], day=datetime.date(2024, 1, 2)).to_excel("t.xlsx", index=False)
    for name in ("t.jsonl", "t.xlsx"):
        assert command(f"{APPLY} {name} --probs p --output o.parquet --overwrite").code == 0
        found = pd.read_parquet("o.parquet")
        pd.testing.assert_frame_equal(found.iloc[:, :6], frame.assign(mixed=["1", "a"]))
    assert found["day"][0] == datetime.date(2024, 1, 2)


def test_pandas_reads_back_columns_that_were_named_by_numbers(command):
    pd.DataFrame([[0.5, 0.5]], index=["a"]).to_parquet("t.parquet")
    assert command(f"{APPLY} t.parquet --probs 1 --output o.parquet").code == 0
    found = pd.read_parquet("o.parquet").to_dict("index")
    assert found == {"a": {"0": 0.5, "1": 0.5, "calibrated": 0.5}}


def test_sparks_last_date_survives(command):
    given = pa.table({"until": [datetime.datetime(9999, 12, 31)], "p": [0.5]})
    pq.write_table(given, "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert command(f"{APPLY} t.parquet --probs p --output o.parquet").code == 0
    assert pq.read_table("o.parquet", coerce_int96_timestamp_unit="us")["until"] == given["until"]


def test_classes_keep_their_spelling_and_are_never_formulas(command, table, data):
    z = data.z.astype(float)
    for names, shown in [
        (["007", "010", "1e3"], None),
        (["=1+1", "-1", "@a"], ["'=1+1", "-1", "'@a"]),
    ]:
        table.write(y=np.array(names)[data.y], **{f"z_{x}": z[:, i] for i, x in enumerate(names)})
        assert command(f"{FIT} platt --top-label t.csv --logits z_*").code == 0
        assert jaxcal.load_calibration("c.json")["h"].head_metadata["classes"] == names
        assert command(f"{APPLY} t.csv --logits z_* --output o.csv --overwrite").code == 0
        found = [row[-1] for row in cells("o.csv")[1:]]
        assert found == np.array(shown or names)[z.argmax(axis=1)].tolist()
    assert command(f"{APPLY} t.csv --logits z_* --output o.parquet").code == 0
    assert set(pd.read_parquet("o.parquet")["calibrated_label"]) == set(names)


def test_a_known_prior(command, table):
    line = f"{APPLY} t.csv --probs p --output o.npy --overwrite --prior"
    assert "--source-prior" in command.failure(line, 0.1)
    assert command(line, "10%", "--source-prior", "0.6,0.4").code == 0
    expected = expit(logit(table.p) / 2 + logit(0.1) - logit(0.4))
    np.testing.assert_allclose(np.load("o.npy"), expected, atol=1e-12)
    notes = {"h": {"classes": ["dry", "rain"], "prior": [0.6, 0.4]}}
    jaxcal.save_calibration("c.json", {"h": jaxcal.Temperature(2.0)}, metadata=notes)
    assert command(line, "0.9,0.1").code == 0
    np.testing.assert_allclose(np.load("o.npy"), expected, atol=1e-12)
    assert "in this order: dry, rain" in command.failure(line, "0.5,0.3,0.2")
    assert command.failure(line, "0.5,0.3").startswith("--prior must be shares")
    assert "a probability for each class" in command.failure(line, 0.1, "--top-label")


def test_an_estimated_prior(command, table):
    z = np.r_[np.full(444, logit(0.1)), np.full(156, logit(0.9))]  # A base rate of 0.2 gives this.
    table.write(z=[*(2 * z), "NA"])
    flags = "--prior estimate --source-prior 0.5 --drop-missing"
    result = command(f"{APPLY} t.csv --logits z --output o.npy {flags}")
    assert result.out.startswith("Estimated class shares: 0 0.79")
    np.testing.assert_allclose(np.load("o.npy"), [*expit(z + logit(0.2)), np.nan], atol=2e-3)


def test_chains_sets_and_abstention(command, table):
    stored = {
        "chain": jaxcal.chain(jaxcal.Temperature(2.0), jaxcal.Temperature(0.5)),
        "sets": jaxcal.PredictionSets(logit(0.3), 0.9),
        "rule": jaxcal.Abstention(logit(0.8), 0.1, 0.95, 0.5),
    }
    jaxcal.save_calibration("c.json", stored)
    table.write(id="abcd", p=[0.1, 0.5, 0.9, ""])
    line = f"{APPLY} t.csv --probs p --drop-missing --overwrite --head"
    assert [command(line, head, "--output", "t.csv").code for head in stored] == [0, 0, 0]
    header, *rows = cells("t.csv")
    assert header[2:] == ["calibrated", "in_set_0", "in_set_1", "answer", "answer_label"]
    assert [float(row[2]) for row in rows[:3]] == pytest.approx([0.1, 0.5, 0.9])
    expected = ["true false true 0", "true true false 0", "false true true 1", "   "]
    assert [" ".join(row[3:]) for row in rows] == expected
    assert command(line, "sets", "--output", "o.npy").code == 0
    assert np.load("o.npy").tolist() == [[True, False], [True, True], [False, True], [True, True]]
    assert "--prior needs" in command(line, "rule", "--output", "o.npy", "--prior", 0.1).err


def test_the_head_is_the_only_one_or_is_named_after_the_column(command):
    more = {"p": jaxcal.Temperature(1.0)}
    jaxcal.save_calibration("c.json", more)
    assert "by head 'p'" in command(f"{APPLY} t.csv --probs p --output o.csv").out
    assert "--head. It has: h, p" in command.failure(f"{APPLY} t.csv --probs y --output q.csv")


def test_one_score_is_a_confidence_only_if_the_head_was_fitted_on_one(command, table):
    table.write(p=[0.1])
    line = f"{APPLY} t.csv --probs p --output o.npy --top-label --overwrite"
    assert command(line).code == 0
    assert np.load("o.npy") == pytest.approx([0.75])
    notes = {"h": {"top_label": True}}
    jaxcal.save_calibration("c.json", {"h": jaxcal.Temperature(2.0)}, metadata=notes)
    assert command(line).code == 0
    assert np.load("o.npy") == pytest.approx([0.25])


@pytest.mark.parametrize("limit", [1, 0.001], ids=["whole", "streamed"])
def test_an_array_keeps_its_shape(command, data, limit):
    np.save("z.npy", data.z.reshape(8, 15, 3))
    assert command(f"{APPLY} --logits z.npy --output o.npy --max-memory {limit}").code == 0
    expected = softmax(data.z / 2, axis=1).reshape(8, 15, 3)
    np.testing.assert_allclose(np.load("o.npy"), expected, atol=1e-6, strict=True)


def test_the_head_remembers_its_classes_and_the_top_label(command, table, data):
    names, z = np.array(["cat", "ant", "dog"]), data.z.astype(float)
    table.write(y=names[data.y], cat=z[:, 0], ant=z[:, 1], dog=z[:, 2])
    line = f"{APPLY} t.csv --logits dog,cat,ant --output o.csv --overwrite"
    assert command(f"{FIT} temperature t.csv --logits cat,ant,dog").code == command(line).code == 0
    header, *rows = cells("o.csv")
    assert header[4:] == [f"calibrated_{name}" for name in names]
    expected = softmax(z / float(jaxcal.load_calibration("c.json")["h"].temperature), axis=1)
    np.testing.assert_allclose(np.array(rows)[:, 4:].astype(float), expected, atol=1e-6)
    assert "takes 3 classes" in command.failure(f"{APPLY} t.csv --logits dog --output q.csv")

    assert command(f"{FIT} platt --top-label t.csv --logits cat,ant,dog").code == 0
    assert command(line).code == 0
    header, *rows = cells("o.csv")
    assert header[4:] == ["calibrated", "calibrated_label"]
    assert [row[5] for row in rows] == names[z.argmax(axis=1)].tolist()
    curve = jaxcal.load_calibration("c.json")["h"]
    expected = expit(float(curve.a) * logit(softmax(z, axis=1).max(axis=1)) + float(curve.b))
    np.testing.assert_allclose([float(row[4]) for row in rows], expected, atol=1e-5)


def test_a_file_is_replaced_only_if_asked(command, table):
    Path("link.csv").symlink_to("t.csv")
    Path("other.csv").touch()
    for output in ("t.csv", "other.csv", "link.csv"):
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


@pytest.mark.parametrize("how", ["renamed over", "written in place"])
def test_an_input_that_changes_is_an_error(command, table, monkeypatch, how):
    def change():
        table.write("new.csv" if how == "renamed over" else "t.csv", p=table.p[::-1], y=table.y)
        if how == "renamed over":
            os.replace("new.csv", "t.csv")

    during(monkeypatch, change)
    assert "changed while" in command.failure(f"{APPLY} t.csv --probs p --output o.csv")
    assert sorted(os.listdir()) == ["c.json", "t.csv"]


def test_two_at_once_add_both_columns(monkeypatch):
    line = f"{APPLY} t.csv --probs p --output t.csv --overwrite --column".split()
    second = threading.Thread(target=main, args=[[*line, "b"]])

    def start_second():
        if second.ident is None:
            second.start()
            second.join(0.3)  # It would be done by then, if it did not wait.

    during(monkeypatch, start_second)
    assert main([*line, "a"]) == 0
    second.join()
    assert cells("t.csv")[0] == ["y", "p", "a", "b"]


@pytest.mark.parametrize(
    ("output", "size", "place"),
    [("o.csv", 9000, "o.csv"), ("o.parquet", 9000, "o.parquet"), ("o.csv", 1000, "scratch")],
)
def test_a_full_disk_is_named_and_nothing_is_left(command, monkeypatch, output, size, place):
    resource = pytest.importorskip("resource")
    os.mkdir("scratch")
    monkeypatch.setattr("tempfile.tempdir", os.path.abspath("scratch"))
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        message = command.failure(f"{APPLY} t.csv --probs p --output {output}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert f"{place}: File too large" in message
    assert sorted(map(str, Path().rglob("*"))) == ["c.json", "scratch", "t.csv"]


def test_a_failure_leaves_the_old_output_and_nothing_else(command, data):
    data.z[-1] = np.nan
    np.save("z.npy", data.z)
    Path("o.npy").write_text("old")
    before = set(os.listdir())
    message = command.failure(
        f"{APPLY} --logits z.npy --output o.npy --max-memory 0.001 --overwrite"
    )
    assert "in row 119" in message
    assert (Path("o.npy").read_text(), set(os.listdir())) == ("old", before)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("t.csv --probs p --output o.xlsx", "must end in"),
        ("t.csv --probs p --output no/o.csv", "no/o.csv: No such file"),
        ("t.csv --probs p --output o.csv --head g", "no head 'g'. It has: h"),
        ("t.csv --probs p --output o.jsonl", "only JSON Lines"),
        ("t.csv --probs p --output c.json --overwrite", "cannot be the config"),
        ("--logits z.npy --output o.csv", "needs a table as input"),
    ],
)
def test_refusals(command, data, flags, cause):
    assert cause in command.failure(f"{APPLY} {flags}")
