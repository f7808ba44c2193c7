"""CSV files as people save them give the clean file's rows, or the cause and the line."""

import gzip

import pyarrow as pa
import pytest

from spark_dist.errors import DataError
from spark_dist.serving.files.csv import CsvDialect, CsvFile, TypedReader

HEADER = "city,amount,deck,label\n"
ROWS = 'Zürich,1200.5,2D,yes\n"Paris, ""Left Bank""",,3F,no\n,-3,2D,yes\n'
CLEAN = HEADER + ROWS
SEMICOLONS = CLEAN.replace(",", ";").replace("Paris;", "Paris,")
EXPECTED = {
    "city": ["Zürich", 'Paris, "Left Bank"', None],
    "amount": [1200.5, None, -3],
    "deck": ["2D", "3F", "2D"],
    "label": ["yes", "no", "yes"],
}


@pytest.fixture
def read(tmp_path):
    def read(content, label="label", columns=None, text=(), name="rows.csv", **dialect):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        file = CsvFile(path, CsvDialect(**dialect), columns or ([label] if label else []))
        reader = TypedReader([file], columns, text, label)
        table = pa.Table.from_batches(list(reader.batches()))
        read.notes = reader.notes
        return table.to_pydict()

    return read


SAME = {
    "clean": CLEAN,
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r").strip(),
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "sep line": "sep=^\n" + SEMICOLONS.replace(";", "^"),
    "title": "Sales,,,\n,,,\n# Exported: today\n" + CLEAN,
    "title with the label's name": "Label,sales\n\n" + CLEAN,
    "empty rows": HEADER + ",,,\n \n" + ROWS + "\n, ,\n",
    "spaces": " " + SEMICOLONS.replace(";", ", ").replace("\n", " \n "),
    "delimiter after each line": CLEAN.replace("\n", ",\n"),
    "delimiter after each row": HEADER + ROWS.replace("\n", ",\n"),
    "delimiter after the header": CLEAN.replace("\n", ",\n", 1),
    "header again": CLEAN.replace("no\n", "no\n\ufeff" + HEADER),
    "total": CLEAN + "Total,1197.5,,\n",
    "index": "".join(f"{n or ''},{line}" for n, line in enumerate(CLEAN.splitlines(True))),
    "decimal comma": SEMICOLONS.replace("1200.5", "1200,5"),
    "thousands points": SEMICOLONS.replace("1200.5", "1.200,5"),
    "thousands spaces": SEMICOLONS.replace("1200.5", "1\u202f200,50"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "exponent": CLEAN.replace("1200.5", "+1.2005E+03"),
    "minus sign": CLEAN.replace("-3", "\u22123"),
    "brackets": CLEAN.replace("-3", "(3.00)"),
    "minus last": CLEAN.replace("-3", "3-"),
    "nulls": CLEAN.replace(",,", ",-,").replace("\n,", "\nN/A,"),
    "NaN": CLEAN.replace(",,", ",NaN,").replace("\n,", "\nNaN,"),
    "Yes": CLEAN.replace("3,2D,yes", "3,2D,Yes"),
    "no-break space": CLEAN.replace("Left Bank", "Left\u00a0Bank"),
    "row of dashes": HEADER + ",-,,-\n" + ROWS,
    "combining accents": CLEAN.replace("ü", "u\u0308"),
}


@pytest.mark.parametrize("name", SAME)
def test_the_clean_files_rows(read, name):
    assert read(SAME[name]) == EXPECTED


def test_compressed_files_and_other_encodings(read):
    assert read(gzip.compress(CLEAN.encode()), name="rows.csv.gz") == EXPECTED
    for encoding in "cp1252", "utf-16":
        assert read(CLEAN.encode(encoding), encoding=encoding) == EXPECTED


def test_what_is_left_out_is_reported(read):
    read(f'Sales\n{CLEAN},,,\n{HEADER}NA,1,"2\nD",no\nTotal,1198.5,,')
    assert sorted(read.notes) == [
        "kept line breaks inside quotes, first on line 8",
        "left out empty rows: 1",
        "left out repeats of the header: 1",
        "left out the row of totals on line 10",
        "left out what is above the header on line 2",
        "read 'NA' as null in column 'city' (1 in all; --not-null keeps it)",
    ]


STRAY = 'a,label\n"x,1\ny,2\nz",3\n'
REFUSED = {
    "two stray quotes": (STRAY, "line 2 opens a quote.*--multiline"),
    "stray quotes, last column": ('label,b\n1,x\n2,"y\n3,z"\n', "line 3 opens a quote"),
    "stray quotes, two columns": ('a,b,label\n1,"y,2\nz",3,4\n', "line 2 .*until line 3"),
    "unclosed quote": ('a,label\nx,1\n"y,2\nz,3\n', "line 3 has a stray quote"),
    "unclosed quote in the header": ('label,"a\n' + "1,2\n" * 200, "line 1 has a stray quote"),
    "text after a quote": ('a,label\n"x\ny",1\n"y" z,2\n', "line 4 has a stray quote"),
    "short row": (CLEAN + "Bern,1\n", "line 5 does not have the 4 fields.*but 2"),
    "unquoted comma": (CLEAN + "Bern,1,5,2D,\n", "line 5 .*but 5.*in quotes"),
    "total that does not add up": (CLEAN + "Total,1234,,\n", "line 5 .*totals.*--keep-totals"),
    "subtotal": (HEADER + "Subtotal,5,,\n" + ROWS, "line 2 looks like a row of totals"),
    "total above a footnote": ("a,label\nx,1\ny,1\nTotal,2\nSource: us,", "line 4 .*totals"),
    "total with other words": (
        "a,label\n" + "x,1\ny,0\n" * 24 + "All cities,24",
        "line 50 .*totals",
    ),
    "total without a caption": ("x,label\n" + "2,1\n3,0\n" * 24 + "120,24", "line 50 .*totals"),
    "thousands point": ("x;label\n985;0\n1.022;1\n", "line 3 has '1.022' in column 'x'.*--decimal"),
    "thousands point, tabs": ("x\tlabel\n985\t0\n1.022\t1\n", "line 3 has '1.022'"),
    "thousands comma": ('x,label\n985,0\n"1,022",1\n', "line 3 has '1,022'.*--decimal"),
    "both marks": ("x;label\n1,5;0\n2.5;1\n", "line 3 has '2.5'.*line 2 has '1,5'"),
    "units": ("x,label\n$1.5,0\n$2,1\n", r"line 2 has '\$1.5'.*without units"),
    "units after": ("x,label\n15 kg,0\n2kg,1\n", "line 2 has '15 kg'"),
    "a word among numbers": (CLEAN + "Bern,#DIV/0!,2D,no", "line 5 has '#DIV/0!'.*--null.*--text"),
    "classes": ("x,label\n1,cat\n2,dog\n3,Cat\n", "line 4 has 'Cat'.*line 2 has 'cat'"),
    "two labels": ("label,label\n1,2\n", "line 1 names two columns 'label'"),
    "two features": ("x,X,label\n1,2,3\n", "line 1 names two columns 'x'"),
    "no name": ("x,,label\n1,,3\n1,2,3\n", "line 3 has a value in column 2"),
    "a row above the header": ("1,b\nx,label\n1,c\n", "'label' does not exist.*--skip-lines"),
    "no header": ("5.1,3.5,a\n4.9,3.0,b\n", "line 1 holds numbers"),
    "no rows": (HEADER, "no rows below the header on line 1"),
    "empty": ("\n", "the file is empty"),
    "cp1252": ((HEADER + "a,1,2D,no\n" * 5000 + ROWS).encode("cp1252"), "line 5,002 .*--encoding"),
    "UTF-16": (CLEAN.encode("utf-16"), "line 1 is not text in utf-8.*--encoding"),
    "UTF-16 without a BOM": (HEADER.encode("utf-16-le"), "Line 1 names .*--encoding"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_unclear_files_are_refused(read, name):
    content, message = REFUSED[name]
    with pytest.raises(DataError, match=f"rows.csv: .*{message}"):
        read(content)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (STRAY, {"multiline": True}, ["x,1\ny,2\nz"]),
        ('a,label\n"Dear Sir,\n\nthanks, and bye",1', {}, ["Dear Sir,\n\nthanks, and bye"]),
        ('a,label\n5" nail,1', {}, ['5" nail']),
        ("a,label\n" + "x" * 200_000 + ",1", {}, ["x" * 200_000]),
        ("a,label\nShell,1\nTotal,2", {"keep_totals": True}, ["Shell", "Total"]),
        ("a,label\nTotal,1\nShell,2", {}, ["Total", "Shell"]),
        ("a,label\nAverage,1\nAverage,\nAverage,0", {}, ["Average"] * 3),
        ("a,label\n" + "x,1\nx,-1\n" * 3 + "x,1\nx,1", {}, ["x"] * 8),
        ("a;label\n985;0\n1.022;1", {"decimal": ","}, [985, 1022]),
        ("a;label\n985;0\n1.022;1", {"decimal": "."}, [985, 1.022]),
        ("a,label\n985,0\n1.022,1", {}, [985, 1.022]),
        ("a;label\n985;0,5\n1.022;1", {}, [985, 1022]),
        ("a;label\n" + "1.022;1\n" * 10_001 + "0,5;1", {}, [1022] * 10_001 + [0.5]),
        ("a,label\nNA,1\nNone,2\n-,3", {}, None),
        ("a,label\nNA,1\nNone,2\nx,3", {"not_nulls": ["NA"]}, ["NA", "None", "x"]),
        ("a,label\n-999,1\n1,2", {"nulls": ["-999"]}, [None, 1]),
        ("a,label\n01,1\n1E5,2\n2D,3", {"text": ["A"]}, ["01", "1E5", "2D"]),
        ("x,y\na,label\n1,2", {"skip_lines": 1}, [1]),
        ("a:label\n1:2", {"delimiter": ":"}, [1]),
        ("a,b,b\n1,2,?x", {"label": None, "columns": ["a"]}, [1]),
        ('a\nx;y\n""\na', {"label": None}, ["x;y", None, "a"]),
        ("a,2019,2020\nx,1,2", {"label": None}, ["x"]),
    ],
    ids=lambda value: "" if not isinstance(value, str) else value[:24],
)
def test_a_columns_values(read, content, options, expected):
    assert read(content, **options).get("a") == expected


@pytest.mark.parametrize("size", [1, 2, 100])
def test_lines_are_counted_across_batches(tmp_path, size):
    (tmp_path / "rows.csv").write_text('sep=,\n\na,b\nx,1\n\n,\n"y\nz",2\nw,3\nTotal,6\n\n')
    batches = list(CsvFile(tmp_path / "rows.csv", CsvDialect()).batches(size))
    assert [line for batch in batches for line in batch.lines] == [4, 7, 9]
