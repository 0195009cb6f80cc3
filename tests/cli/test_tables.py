import gzip
import io
import json
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jaxcal.cli.sources import tables

FLAGS = "--labels y --probs p"
FIT = "fit --method temperature"


def each_line(change):
    return lambda text: "".join(f"{change(line)}\n" for line in text.splitlines())


def with_row(row, line):
    """Replaces a data row, counted from 1."""
    return lambda text: "\n".join([*text.split("\n")[:row], line, *text.split("\n")[row + 1 :]])


def decimal_commas(text):
    return text.replace(",", ";").replace(".", ",")


def accented(text):
    return each_line(lambda line: f"{line},Zürich")(text)


def percentages(text):
    return re.sub(r"[\d.]+(e-\d+)?$", lambda p: f"{100 * float(p[0]):.4f}%", text, flags=re.M)


def named(text):
    return text.replace("\n1,", "\nrain,").replace("\n0,", "\ndry,")


def from_r(text, separator=" ", row_names=False):
    """As write.table and write.csv do."""
    rows = [line.split(",") for line in named(text).splitlines()[1:]]
    lines = [['"the site"', '"y"', '"p"']]
    lines += [[f'"{i + 1}"'] * row_names + ['"a b"', f'"{y}"', p] for i, (y, p) in enumerate(rows)]
    return "".join(separator.join(line) + "\n" for line in lines)


def tabs_with_notes(**notes):
    def change(text):
        lines = text.replace(",", "\t").splitlines()
        return "".join(f"{notes.get(f'row{i}', 'a')}\t{line}\n" for i, line in enumerate(lines))

    return change


SAME = {
    "windows": (lambda t: "\ufeff" + t.replace("\n", "\r\n"), ""),
    "mixed line ends": (lambda t: t.replace("\n", "\r\n", 9).replace("1\n", "1\r"), ""),
    "no last line end": (str.rstrip, ""),
    "semicolons": (lambda t: t.replace(",", ";"), ""),
    "commas in names": (lambda t: each_line(lambda x: f"{x};a, b")(t.replace(",", ";")), ""),
    "tabs": (lambda t: t.replace(",", "\t"), ""),
    "spaces": (lambda t: t.replace(",", " , "), ""),
    "quotes": (each_line(lambda line: '"' + line.replace(",", '", "') + '"'), ""),
    "capitals": (str.upper, ""),
    "empty column": (each_line(lambda line: f"{line},"), ""),
    "empty column without a name": (lambda t: t.replace("\n", ",\n").replace(",\n", "\n", 1), ""),
    "empty rows": (lambda t: t.replace("\n", "\n   \n", 3) + ",\n\n,\n", ""),
    "short rows": (lambda t: t.replace("\n", ",note\n", 2), ""),
    "hash in a cell": (each_line(lambda line: f"#1,{line}"), ""),
    "booleans": (lambda t: t.replace("\n1,", "\nTRUE,").replace("\n0,", "\nFalse,"), ""),
    "whole floats": (lambda t: t.replace("\n1,", "\n1.0,").replace("\n0,", "\n0.00e+00,"), ""),
    "letter case": (
        lambda t: named(t).replace("rain", "Rain", 9).replace("dry", "DRY", 9),
        "--positive rain",
    ),
    "decimal commas": (decimal_commas, ""),
    "decimal commas, by flag": (decimal_commas, "--decimal-comma"),
    "labels with commas": (lambda t: decimal_commas(re.sub(r"(\d),", r"\1.0,", t)), ""),
    "percentages": (percentages, ""),
    "french percentages": (lambda t: decimal_commas(percentages(t)).replace("%", "\u202f%"), ""),
    "title": (lambda t: f'Rain, by day, y and p "in 2020\n\n{t}', ""),
    "title, by flag": (lambda t: f"y,p\n\n{t}", "--skip-lines 2"),
    "comment": (lambda t: f"# model v3\n{t}", ""),
    "comment with the names": (lambda t: f"# columns: a,y,p\nExport of y, p\n\n{t}", ""),
    "line break in the header": (lambda t: '"the\nsite",' + t.replace("\n", "\na,")[:-2], ""),
    "line of tabs": (lambda t: t.replace("\n", "\n\t \n", 3), ""),
    "numpy.savetxt with commas": (lambda t: f"# {t}", ""),
    "sep line": (lambda t: f"sep=;\n{decimal_commas(t)}", ""),
    "numpy.savetxt": (lambda t: "# " + t.replace(",", " "), ""),
    "R": (from_r, "--positive rain"),
    "R with row names": (lambda t: from_r(t, row_names=True), "--positive rain"),
    "R with tabs": (lambda t: from_r(t, "\t", row_names=True), "--positive rain"),
    "R with semicolons": (lambda t: from_r(t, ";", True).replace('"', ""), "--positive rain"),
    "stray quotes and short rows": (
        lambda t: tabs_with_notes(row5='"Upper deck', row45='pipe 12"')(t).replace(
            "\n", "\tb\n", 2
        ),
        "",
    ),
    "stray quotes": (tabs_with_notes(row5='"Upper deck', row45='pipe 12"'), ""),
    "quoted tabs and lines": (tabs_with_notes(row5='"a\tb"', row45='"c\n""d"""'), ""),
    "utf-16": (lambda t: accented(t).encode("utf-16"), ""),
    "cp1252": (lambda t: accented(t).replace("ü", "€").encode("cp1252"), ""),
    "shift-jis": (
        lambda t: accented(t).replace("ü", "、").encode("shift_jis"),
        "--encoding shift_jis",
    ),
    "no-break spaces": (lambda t: t.replace(",", ",\xa0"), ""),
    "semicolons in every cell": (each_line(lambda line: f"{line},a;b"), ""),
    "another separator": (lambda t: t.replace(",", "§"), "--separator §"),
    "wrapped cells": (lambda t: t.replace("\n", ',"a\nb"\r\n'), ""),
}


def save(content, name="t.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def assert_clean(found, table):
    np.testing.assert_array_equal(found.y, table.y)
    np.testing.assert_array_equal(found.values, table.p)


@pytest.mark.parametrize("kind", SAME)
def test_as_people_save_it(read, table, kind):
    change, flags = SAME[kind]
    save(change(table.text))
    assert_clean(read(f"t.csv {FLAGS} {flags}"), table)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(read, table, encoding):
    sites = ["x" * 200] * 400 + ["é" * 333] * 200
    save(table.write(y=table.y, p=table.p, site=sites).encode(encoding))
    assert read(f"t.csv {FLAGS} --by site").data.subgroups["site"].values[1] == "é" * 333


def save_workbook(name, **sheets):
    book = openpyxl.Workbook()
    book.active.title = "Notes"
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(name)


def test_other_formats_and_standard_input(read, table, monkeypatch):
    monkeypatch.setattr(tables, "_MOST_BATCH_ROWS", 70)
    frame = pd.DataFrame({"y": table.y, "p": table.p})
    save(gzip.compress(table.text.encode()), "t.csv.gz")
    frame.to_parquet("t.parquet", row_group_size=250)
    frame.to_json("t.jsonl", orient="records", lines=True)
    save_workbook("t.xlsx", Data=[[], ["Rain"], ["y", "p"], *frame.to_numpy().tolist(), [" "]])
    for name in ("t.csv.gz", "t.parquet", "t.jsonl", "t.xlsx"):
        assert_clean(read(f"{name} {FLAGS}"), table)
    for name in ("t.csv", "t.parquet", "t.jsonl", "t.xlsx"):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(name).read_bytes())))
        found = read(f"- {FLAGS}")
        assert_clean(found, table)
    assert found.data.flags.words("p")[0] == "-"
    assert_clean(read("--labels t.parquet:y --probs t.csv:p"), table)


def test_a_sheet_is_named_only_if_several_have_the_columns(read, table):
    save_workbook("t.xlsx", Old=[["y", "p"], [1, 0.5]], New=[["y", "p"], [0, "25%"]])
    with pytest.raises(ValueError, match=r"Old, New\. Choose with --sheet"):
        read(f"t.xlsx {FLAGS}")
    with pytest.raises(ValueError, match=r"no sheet 'x'\. It has: Notes, Old, New"):
        read(f"t.xlsx {FLAGS} --sheet x")
    assert read(f"t.xlsx {FLAGS} --sheet new").values.tolist() == [0.25]


@pytest.mark.parametrize("name", ["t.parquet", "t.jsonl", "t.csv"])
def test_a_list_of_scores_in_one_cell(read, command, table, data, name):
    def write(**columns):
        pq.write_table(pa.table(columns), "t.parquet")
        rows = pa.table(columns).to_pylist()
        save("".join(json.dumps(row) + "\n" for row in rows), "t.jsonl")
        pd.DataFrame(rows).to_csv("t.csv")

    z = data.z.astype(float).tolist()
    write(y=np.eye(3)[data.y].tolist(), z=[None, *z[1:]])
    found = read(f"{name} --labels y --logits z --drop-missing")
    assert (found.values.tolist(), found.y.argmax(axis=1).tolist()) == (z[1:], data.y[1:].tolist())
    write(y=["no", "yes"], p=[[0.8, 0.2], [0.3, 0.7]])
    found = read(f"{name} {FLAGS} --positive yes")
    assert (found.y.tolist(), found.values[:, 1].tolist()) == ([0, 1], [0.2, 0.7])
    write(y=data.y, z=[*z[:-1], [1.0, 2.0]])
    assert "not a list of 3 numbers" in command.failure(f"{FIT} {name} --labels y --logits z")


def test_records_may_differ_in_their_keys_and_types(read, table):
    save('{"y": true, "p": 0.5, "a": 1}\n\n{"p": "25%", "y": 0, "a": "x", "late": 3}', "t.jsonl")
    found = read(f"t.jsonl {FLAGS}")
    assert (found.y.tolist(), found.values.tolist()) == ([1, 0], [0.5, 0.25])
    assert read(f"t.jsonl {FLAGS} --by late --drop-missing").values.tolist() == [0.25]
    save('{"y": 1, "p": 0.5}\n{"y": 1, "p": 0.', "t.jsonl")
    with pytest.raises(ValueError, match=r"t\.jsonl: line 2 is not a whole JSON object"):
        read(f"t.jsonl {FLAGS}")


def test_a_damaged_archive_is_refused(read, table):
    packed = gzip.compress(table.text.encode(), compresslevel=0)
    save(packed.replace(b"1,0.9", b"1,0.1", 1), "t.csv.gz")
    save(packed[:-20], "cut.csv.gz")
    save_workbook("whole.xlsx", Data=[["y", "p"], [1, 0.125]])
    with zipfile.ZipFile("whole.xlsx") as whole, zipfile.ZipFile("t.xlsx", "w") as stored:
        for member in whole.namelist():
            stored.writestr(member, whole.read(member))
    save(Path("t.xlsx").read_bytes().replace(b"0.125", b"0.925"), "t.xlsx")
    for name in ("t.csv.gz", "cut.csv.gz", "t.xlsx"):
        with pytest.raises(ValueError, match=f"{name}: the file is truncated or damaged"):
            read(f"{name} {FLAGS}")


def test_what_unpacks_past_the_limit_is_refused(read, table, monkeypatch):
    monkeypatch.setattr("jaxcal.cli.sources.files._LEAST_LIMIT", 0)
    save(gzip.compress(b"y,p\n" + b"1,0.5\n" * 400_000), "t.csv.gz")
    pq.write_table(pa.table({"y": np.ones(400_000), "p": np.ones(400_000)}), "t.parquet")
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "y"
    book.save("t.xlsx")
    for name in ("t.csv.gz", "t.parquet", "t.xlsx"):
        with pytest.raises(ValueError, match=r"unpacks to .* --max-memory"):
            read(f"{name} {FLAGS} --max-memory 1")


def test_a_mark_that_may_separate_thousands_is_not_guessed(read, table):
    line = f"t.csv {FLAGS} --counts n"
    table.write(sep=";", y=[1], p=[0.5], n=["1,250"])
    with pytest.raises(ValueError, match=r"'1,250'.*thousands.*--decimal-comma"):
        read(line)
    table.write(sep=";", y=[1], p=[1], n=["1,250"])
    assert read(f"{line} --decimal-comma").weights.tolist() == [1.25]
    table.write(sep=";", y=[1], p=["0,5"], n=["1,250"])
    assert read(line).weights.tolist() == [1.25]
    table.write(sep=";", y=[1], p=["0,5"], n=["1.250"])
    with pytest.raises(ValueError, match=r"'1\.250'.*thousands"):
        read(line)


def test_ties_and_scores_out_of_ten(read, table):
    table.write(y=[0, 0.5, 1], p=[2, 7.5, "90%"])
    found = read(f"t.csv {FLAGS} --scale 10")
    assert (found.y.tolist(), found.values.tolist()) == ([0, 0.5, 1], [0.2, 0.75, 0.9])


@pytest.mark.parametrize(
    ("name", "flags", "brier"),
    [
        ("nfl_games.csv", "--labels prob1_outcome --probs prob1", 0.220106),
        (
            "llm_confidence.csv",
            "--labels gpt-4o-2024-05-13_correctness --probs gpt-4o-2024-05-13_confidence "
            "--scale 10 --drop-missing",
            0.205776,
        ),
    ],
)
def test_published_tables(read, published, monkeypatch, name, flags, brier):
    monkeypatch.chdir(published(name).parent)
    found = read(f"{name} {flags}")
    assert np.mean((found.y - found.values) ** 2) == pytest.approx(brier, abs=1e-6)


REFUSED = {
    "missing": (with_row(7, "1,"), "column 'p' has no value in data row 7", "(1 of 600)"),
    "no label": (with_row(7, "NA,0.5"), "column 'y' has no value in data row 7", "--drop-missing"),
    "0 to 100": (with_row(7, "1,35"), "column 'p' is not a probability in data row 7", "--scale"),
    "error": (with_row(7, "1,#DIV/0!"), "no value in data row 7, which holds '#DIV/0!'", "--drop"),
    "bound": (with_row(7, "1,<0.01"), "column 'p' holds '<0.01' in data row 7", "not a number"),
    "one bare comma": (with_row(7, "1,0,35"), "data row 7 has more cells", "quotes"),
    "many commas": (with_row(7, "1,0,3,5"), "line 8 has more cells", "--separator"),
    "swapped": (with_row(0, "p,y"), "column 'y' is between 0 and 1 in data row 1", "swapped"),
    "total": (lambda t: t + "Total,301.2\n", "column 'y' holds 'Total' in data row 601", "totals"),
    "sums": (lambda t: t + "298,301.2\n", "column 'y' holds '298' in data row 601", "totals"),
    "means": (lambda t: t + "0.48,0.49\n", "column 'y' holds '0.48' in data row 601", "means"),
    "renamed": (with_row(0, "y,q"), "there is no column 'p'", "'y', 'q'"),
    "twice": (each_line(lambda line: f"{line},{line}"), "2 columns are named 'y'", "Rename"),
    "open quote": (with_row(7, '1,"0.5'), "line 8 has a quote that is not closed", ""),
    "stray quotes in a CSV": (
        lambda t: tabs_with_notes(row5='"Upper deck', row45='pipe 12"')(t).replace("\t", ","),
        "data row 5 has a quote that is not closed",
        "",
    ),
    "UTF-16 with no mark": (lambda t: t.encode("utf-16-le"), "byte-order mark", "--encoding"),
    "stray quotes and true ones": (
        lambda t: tabs_with_notes(row5='"Upper deck', row45='pipe 12"', row50='"a\tb"')(t),
        "data row 5 has a quote that is not closed",
        "",
    ),
    "aligned columns": (lambda t: t.replace(",", "   "), "no line is a header", "one character"),
    "no rows": (lambda t: "y,p\n", "no rows below its header", ""),
    "names": (lambda t: t.replace("\n1,", "\nrain,"), "column 'y' holds 'rain'", "--positive"),
    "shift-jis": (lambda t: t.encode() + "1,、".encode("shift_jis"), "not UTF-8", "--encoding"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_one_line_names_the_column_the_row_and_the_cause(command, table, kind):
    change, place, remedy = REFUSED[kind]
    save(change(table.text))
    message = command.failure(f"{FIT} t.csv {FLAGS}")
    assert message.startswith("t.csv: ")
    assert place in message
    assert remedy in message


def test_dropping_keeps_the_rows_that_every_model_has(read, command, table, capsys):
    p, q, y = (part.astype(object) for part in (table.p, table.p, table.y))
    p[3], q[5], y[8], p[20] = "no_answer", "NA", "", "<0.01"
    table.write(y=y, p=p, q=q)
    found = read("t.csv --labels y --probs q p --drop-missing")
    np.testing.assert_array_equal(found.values, np.delete(table.p, [3, 5, 8]))
    assert "3 of 600 rows, which lack a value (some hold 'no_answer')" in capsys.readouterr().err
    assert "'<0.01' in data row 21" in command.failure(f"{FIT} t.csv {FLAGS} --drop-missing")


@pytest.mark.parametrize(
    "name", ["t[1].csv", "t*.csv", "t?.csv", "it's.csv", "y=0/t.csv", "a://t.csv", "é\u200b.csv"]
)
def test_a_files_name_is_only_a_name(read, table, name):
    table.write("t1.csv", y=[0], p=[0.5])  # What a pattern would match.
    Path(name).parent.mkdir(exist_ok=True)
    table.write(name)
    assert_clean(read(f"{name} {FLAGS}"), table)


@pytest.mark.parametrize(
    "name", ["p; SELECT 1", "it's", "p[0]", "p*", "1 - p", "rowid", "c0", "a:b"]
)
def test_a_columns_name_is_only_a_name(read, table, name):
    table.write(**{"p0": table.s, "y": table.y, name: table.p})
    assert_clean(read("t.csv --labels y --probs", name), table)


def test_columns_named_after_classes_settle_their_order(read, table, data):
    names = np.array(["cat", "ant", "dog"])[data.y]
    table.write(y=names, z_cat=data.z[:, 0], z_ant=data.z[:, 1], z_dog=data.z[:, 2])
    for flags in ("z_*", "z_dog,z_cat,z_ant", "z_* --classes ant,cat,dog"):
        found = read(f"t.csv --labels y --logits {flags}")
        np.testing.assert_array_equal(np.array(found.data.class_names)[found.y], names)
        np.testing.assert_allclose(found.values[range(120), found.y], data.z[range(120), data.y])
    table.write(y=names, a=data.z[:, 0], b=data.z[:, 1], c=data.z[:, 2])
    with pytest.raises(ValueError, match="--classes"):
        read("t.csv --labels y --logits a,b,c")


def test_numbered_columns_go_by_number(read, table):
    table.write(y=[10, 2], **{f"z{i}": [i, i] for i in sorted(range(11), key=str)})
    found = read("t.csv --labels y --logits z*")
    assert (found.y.tolist(), found.values[0].tolist()) == ([10, 2], list(range(11)))
    with pytest.raises(ValueError, match="includes column 'y'"):
        read("t.csv --labels y --logits *")


def test_predicted_labels(read, table):
    line = "t.csv --labels y --predicted guess --probs p"
    table.write(y=[1, 2, 3, 7], guess=["1.0", 3, 3, 4], p=[0.9, 0.5, 0.7, 0.4])
    assert read(line).y.tolist() == [1, 0, 1, 0]
    table.write(y=[1, 2, 3, "Mean"], guess=[1, 3, 3, 2], p=[0.9, 0.5, 0.7, 0.7])
    with pytest.raises(ValueError, match=r"'Mean' in data row 4 .*totals"):
        read(line)
    assert read(f"{line} --classes 1,2,3,Mean").y.tolist() == [1, 0, 1, 0]
    table.write(y=["cat", "dog"], guess=[0, 1], p=[0.9, 0.5])
    with pytest.raises(ValueError, match="no value in common"):
        read(line)


def test_predicted_labels_in_another_case(read, table):
    line = "t.csv --labels y --predicted guess --probs p"
    table.write(y=["cat", "dog", "cat"], guess=["cat", "ant", "Cat"], p=[0.9, 0.5, 0.7])
    assert read(line).y.tolist() == [1, 0, 1]
    table.write(y=["a", "A", "a"], guess=["a", "A", "A"], p=[0.9, 0.5, 0.7])
    with pytest.raises(ValueError, match=r"one class or two.*--classes"):
        read(line)
    assert read(f"{line} --classes a,A").y.tolist() == [1, 1, 0]
    assert read(f"{line} --classes a,b").y.tolist() == [1, 1, 1]
    table.write(y=["cat", "dog", "Average"], guess=["cat", "ant", "-"], p=[0.9, 0.5, 0.7])
    with pytest.raises(ValueError, match="'y' holds 'Average' in data row 3"):
        read(line)


def test_columns_may_tell_classes_apart_by_case(read, table):
    table.write(y=["a", "A", "B"], z_A=[1] * 3, z_a=[2] * 3, z_b=[3] * 3)
    found = read("t.csv --labels y --logits z_*")
    assert (found.y.tolist(), found.data.class_names) == ([1, 0, 2], ["A", "a", "B"])


def test_a_wrong_encoding_is_named(command, table):
    save(accented(table.text).encode("latin-1"))
    assert command.failure(f"{FIT} t.csv {FLAGS} --encoding ascii").startswith("t.csv: the text")
    assert "not an encoding" in command.failure(f"{FIT} t.csv {FLAGS} --encoding hex", code=2)


def test_weights_groups_and_subgroups(read, table):
    columns = {"y": [0, 1, 1, 0], "p": [0.1, 0.6, "", 0.3], "g": "abca", "age": [10, 9, 3, 10]}
    table.write(w=[2, 0.5, 0, 1], **columns)
    found = read(f"t.csv {FLAGS} --weights w --groups g --by age --by g")
    assert list(found.data.subgroups) == ["age", "g"]
    assert (found.weights.tolist(), found.data.groups.tolist()) == ([2, 0.5, 1], [0, 1, 0])
    assert [part.tolist() for part in found.data.subgroups["age"]] == [["9", "10"], [1, 0, 1]]
    table.write(w=[2, -1, 0, 1], **columns)
    with pytest.raises(ValueError, match="column 'w' is negative or infinite in data row 2"):
        read(f"t.csv {FLAGS} --sampling-weights w")


def test_a_table_past_the_limit_is_refused_by_fit(command, table):
    message = command.failure(f"{FIT} t.csv {FLAGS} --max-memory 0.001")
    assert "column 'p' takes more than 0.001 MB" in message
