import gzip
import re
import zipfile
from pathlib import Path

import duckdb
import numpy as np
import pytest

FLAGS = "--labels y --probs p"
FIT = "fit --method temperature --head h --config c.json"


def each_line(change):
    return lambda text: "".join(f"{change(line)}\n" for line in text.splitlines())


def with_row(row, line):
    """Replaces a data row, counted from 1."""
    return lambda text: "\n".join([*text.split("\n")[:row], line, *text.split("\n")[row + 1 :]])


def decimal_commas(text):
    return text.replace(",", ";").replace(".", ",")


def accented(text):
    return each_line(lambda line: f"{line},Zürich")(text)


SAME = {
    "windows": (lambda t: "\ufeff" + t.replace("\n", "\r\n"), ""),
    "semicolons": (lambda t: t.replace(",", ";"), ""),
    "tabs": (lambda t: t.replace(",", "\t"), ""),
    "spaces": (lambda t: t.replace(",", " , "), ""),
    "quotes": (each_line(lambda line: '"' + line.replace(",", '","') + '"'), ""),
    "capitals": (str.upper, ""),
    "empty column": (each_line(lambda line: f"{line},"), ""),
    "empty rows": (lambda t: t + ",\n\n,\n", ""),
    "hash in a cell": (each_line(lambda line: f"#1,{line}"), ""),
    "booleans": (lambda t: t.replace("\n1,", "\nTRUE,").replace("\n0,", "\nFalse,"), ""),
    "whole floats": (lambda t: t.replace("\n1,", "\n1.0,").replace("\n0,", "\n0.0,"), ""),
    "names": (lambda t: t.replace("\n1,", "\nrain,").replace("\n0,", "\ndry,"), "--positive rain"),
    "decimal commas": (decimal_commas, "--decimal-comma"),
    "title": (lambda t: f"Rain, by day, in 2020\n\n{t}", "--skip-lines 2"),
    "utf-16": (lambda t: accented(t).encode("utf-16"), "--encoding utf-16"),
    "latin-1": (lambda t: accented(t).encode("latin-1"), "--encoding latin-1"),
    "windows-1252": (lambda t: accented(t).replace("ü", "€").encode("cp1252"), "--encoding cp1252"),
    "no-break spaces": (lambda t: t.replace(",", ",\xa0"), ""),
    "labels with commas": (
        lambda t: decimal_commas(re.sub(r"(\d),", r"\1.0,", t)),
        "--decimal-comma",
    ),
    "bars in every cell": (each_line(lambda line: f"{line},a|b|c|d"), "--separator ,"),
    "wrapped cells": (lambda t: t.replace("\n", ',"a\nb"\r\n').replace("a\nb", "", 1), ""),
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


def test_other_formats_and_chunks(read, table):
    save(gzip.compress(table.text.encode()), "t.csv.gz")
    table.write("t.tsv", "\t")
    duckdb.sql("COPY (FROM 't.csv') TO 't.parquet'")
    for name in ("t.csv.gz", "t.tsv", "t.parquet"):
        assert_clean(read(f"{name} {FLAGS} --max-memory 0.001"), table)
    assert_clean(read("--labels t.parquet:y --probs t.tsv:p"), table)


REFUSED = {
    "missing": (with_row(7, "1,"), "column 'p' has no value in data row 7", "(1 of 600)"),
    "no label": (with_row(7, "NA,0.5"), "column 'y' has no value in data row 7", "--drop-missing"),
    "percent": (with_row(7, "1,35%"), "column 'p' holds '35%' in data row 7", "as fractions"),
    "0 to 100": (with_row(7, "1,35"), "column 'p' is not a probability in data row 7", "by 100"),
    "error": (with_row(7, "1,#DIV/0!"), "column 'p' holds '#DIV/0!' in data row 7", "not a number"),
    "decimal commas": (decimal_commas, "column 'p' holds '0,", "--decimal-comma"),
    "one bare comma": (with_row(7, "1,0,35"), "Line: 8", "as many cells"),
    "title": (lambda t: f"Rain,\n{t}", "no column 'y'. The header has: 'Rain', ''", "--skip-lines"),
    "bare title": (lambda t: f"Rain\n{t}", "", "--skip-lines"),
    "total": (lambda t: t + "Total,301.2\n", "column 'y' holds 'Total' in data row 601", "totals"),
    "sums": (lambda t: t + "298,301.2\n", "column 'y' holds '298' in data row 601", "totals"),
    "renamed": (with_row(0, "y,q"), "there is no column 'p'", "'y', 'q'"),
    "twice": (each_line(lambda line: f"{line},{line}"), "2 columns are named 'y'", "Rename"),
    "open quote": (with_row(7, '1,"0.5'), "", "quote"),
    "no rows": (lambda t: "y,p\n", "no rows below its header", ""),
    "names": (lambda t: t.replace("\n1,", "\nrain,"), "column 'y' holds 'rain'", "--positive"),
    "latin-1": (lambda t: accented(t).encode("latin-1"), "", "--encoding"),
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
    p[3], q[5], y[8], p[20] = "", "NA", "", "high"
    table.write(y=y, p=p, q=q)
    found = read("t.csv --labels y --probs q p --drop-missing")
    np.testing.assert_array_equal(found.values, np.delete(table.p, [3, 5, 8]))
    assert "dropped 3 of 600 rows" in capsys.readouterr().err
    assert "'high' in data row 21" in command.failure(f"{FIT} t.csv {FLAGS} --drop-missing")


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


@pytest.mark.parametrize(
    ("last", "message"),
    [(("cat", "Cat"), "'guess' holds 'Cat'"), (("Average", "-"), "'y' holds 'Average'")],
)
def test_a_stray_name_does_not_pass_for_a_mistake(read, table, last, message):
    table.write(y=["cat", "dog", last[0]], guess=["cat", "ant", last[1]], p=[0.9, 0.5, 0.7])
    with pytest.raises(ValueError, match=f"{message} in data row 3"):
        read("t.csv --labels y --predicted guess --probs p")


def test_a_wrong_encoding_and_a_workbook_are_named(command, table):
    save(accented(table.text).encode("latin-1"))
    assert command.failure(f"{FIT} t.csv {FLAGS} --encoding ascii").startswith("t.csv: the text")
    assert "not an encoding" in command.failure(f"{FIT} t.csv {FLAGS} --encoding hex", code=2)
    with zipfile.ZipFile("t.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "")
    assert re.match(r"t\.xlsx:y: .* as CSV", command.failure(f"{FIT} t.xlsx {FLAGS}"))


def test_weights_groups_and_subgroups(read, table):
    columns = {"y": [0, 1, 1, 0], "p": [0.1, 0.6, "", 0.3], "g": "abca", "age": [10, 9, 3, 10]}
    table.write(w=[2, 0.5, 0, 1], **columns)
    found = read(f"t.csv {FLAGS} --weights w --groups g --by age")
    assert (found.weights.tolist(), found.data.groups.tolist()) == ([2, 0.5, 1], [0, 1, 0])
    assert [part.tolist() for part in found.data.subgroups["age"]] == [["9", "10"], [1, 0, 1]]
    table.write(w=[2, -1, 0, 1], **columns)
    with pytest.raises(ValueError, match="column 'w' is negative or infinite in data row 2"):
        read(f"t.csv {FLAGS} --sampling-weights w")


def test_a_table_past_the_limit_is_refused_by_fit(command, table):
    message = command.failure(f"{FIT} t.csv {FLAGS} --max-memory 0.001")
    assert "column 'p' takes more than 0.001 MB" in message
