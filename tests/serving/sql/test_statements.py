"""What a statement may hold, and what happens where a type or a setting is unknown."""

import datetime
import math
import pickle
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest

from spark_dist import serving
from spark_dist.errors import DataError, SettingError, UnsupportedError
from spark_dist.utils.sql_conf import ANSI, TIME_ZONE
from tests.serving.sql.table import TABLE, TYPES, ZONE, folder_of


@pytest.fixture
def load(tmp_path):
    def loaded(statement, types=TYPES, conf=None, **options):
        if not statement.startswith(("SELECT", "WITH", "DROP")):
            statement = f"SELECT *, {statement} AS r FROM __THIS__"
        folder = folder_of(statement, tmp_path)
        return serving.load(folder, column_types=types, sql_conf=conf, **options)

    return loaded


@pytest.mark.parametrize(
    ("statement", "name"),
    [
        ("SELECT sum(x) FROM __THIS__", "calls sum"),
        ("count(*)", "calls count"),
        ("x - avg(x) OVER ()", "window avg"),
        ("rand()", "calls rand"),
        ("current_timestamp()", "calls current_timestamp"),
        ("current_date", "CURRENT_DATE"),
        ("My_Udf(x)", "calls my_udf"),
        ("some_schema.abs(x)", "some_schema.abs"),
        ("reflect('java.lang.Math', 'abs', x)", "calls reflect"),
        ("(SELECT max(x) FROM __THIS__)", "a subquery"),
        ("i IN (SELECT k FROM __THIS__)", "a subquery"),
        ("SELECT * FROM (SELECT * FROM __THIS__)", "a subquery"),
        ("SELECT s FROM __THIS__ GROUP BY s", "GROUP BY"),
        ("SELECT DISTINCT s FROM __THIS__", "DISTINCT"),
        ("SELECT * FROM __THIS__ ORDER BY x", "ORDER BY"),
        ("SELECT * FROM __THIS__ LIMIT 3", "LIMIT"),
        ("SELECT * FROM __THIS__ JOIN other USING (id)", "a join"),
        ("SELECT * FROM __THIS__, other", "a join"),
        ("SELECT * FROM __THIS__ TABLESAMPLE (10 PERCENT)", "__THIS__ alone"),
        ("SELECT * FROM __THIS__ LATERAL VIEW explode(a) AS e", "LATERAL VIEW"),
        ("SELECT * FROM __THIS__ UNION ALL SELECT * FROM __THIS__", "UNION"),
        ("SELECT * FROM csv.`rows.csv`", "rows.csv"),
        ("SELECT * FROM __THIS__; SELECT 1", "several statements"),
        ("SELECT 1 AS one", "does not select from __THIS__"),
        ("WITH a AS (SELECT 1) SELECT * FROM __THIS__", "starts with 'WITH'"),
        ("DROP TABLE a", "starts with 'DROP'"),
        ("SELECT x + FROM __THIS__", "cannot be parsed"),
        ("SELECT x + 1 FROM __THIS__", r"x \+ 1 has no name"),
        ("SELECT user.* FROM __THIS__", r"user\.\*"),
        ("'${x}'", "variable"),
        ("'it''s'", "two strings"),
        (r"'\ud800'", "invalid escape"),
        ("s || i + 1", "needs parentheses"),
        ("s LIKE n", "pattern is not a constant"),
        (r"s RLIKE '\\p{L}'", "needs Java"),
        ("date_format(t, 'yyyy VV')", "'VV'"),
        ("floor(x, 1)", "not served with 2 arguments"),
        ("d - d", "computes with date and date"),
        ("d + INTERVAL 1 DAY", "INTERVAL"),
        ("CAST(s AS BINARY)", "casts to"),
        ("CAST(s AS STRING COLLATE UTF8_LCASE)", "COLLATE"),
        ("overlay(s PLACING 'a' FROM 2)", "calls overlay"),
        ("(" * 2000 + "x" + ")" * 2000, "recursion depth|nested too deeply"),
        ("x" + " + 1" * 5000, "nested too deeply"),
    ],
    ids=lambda value: value[:40],
)
def test_what_is_not_row_wise_or_not_known_is_refused_by_name(load, statement, name):
    with pytest.raises(UnsupportedError, match=f"SQLTransformer in .* without Spark: .*({name})"):
        load(statement)


def test_only_the_wanted_columns_are_read(load):
    statement = "SELECT *, log1p(x) AS a, 1 AS one, upper(t.s) AS u2 FROM __THIS__ t WHERE k > 0"
    assert load(statement).input_columns == ["k", "x", "s"]
    model = pickle.loads(pickle.dumps(load(statement, columns=["one", "a"])))
    assert model.input_types == {"k": pa.int32(), "x": pa.float64()}
    found = model.predict([{"k": k, "x": 1} for k in (1, 0, None, 2)])
    assert found.to_dict("index") == {at: {"one": 1, "a": math.log(2)} for at in (0, 3)}
    assert model.predict({"k": 0, "x": 1}).dtypes.equals(found.dtypes)


def test_every_form_of_rows_gives_the_same(load):
    names = [name for name in TYPES if name not in "fxz"]  # to pandas, NaN is a null
    statement = f"SELECT {', '.join(f'{one} AS {one}2' for one in names)} FROM __THIS__"
    model = load(statement, conf={TIME_ZONE: ZONE})
    texts = pa.table({name: TABLE[name].cast(pa.string()) for name in names})
    frames = TABLE.to_pandas(integer_object_nulls=True), TABLE.to_pandas(types_mapper=pd.ArrowDtype)
    for rows in (TABLE, TABLE.to_pylist(), texts, texts.to_pylist(), *frames):
        for count in (len(TABLE), 9, 1):
            found = pa.Table.from_pandas(model.predict(rows[:count]), preserve_index=False)
            for name in names:
                assert found[f"{name}2"].to_pylist() == TABLE[name][:count].to_pylist(), name


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("i", 2.5, "2.5, which is no int"),
        ("y", 300, "300.0, which is no tinyint"),
        ("l", 2**63, "no bigint"),
        ("m", Decimal("1e6"), r"no decimal\(7,2\)"),
        ("d", "31/01/2024", "no date in the ISO form"),
        ("d", datetime.datetime(2024, 1, 1, 5), "no date"),
        ("x", "much", "not a number"),
    ],
)
def test_a_value_of_another_type_is_refused(load, column, value, words):
    with pytest.raises(DataError, match=f"column '{column}' holds .*{words}"):
        load(column).predict({column: value})


def test_an_unknown_mode_stops_only_the_rows_on_which_it_matters(load):
    assert load("i / k").predict({"i": 1, "k": 2})["r"][0] == 0.5
    with pytest.raises(DataError, match=f"'r' is i / k, and it divides by zero.*{ANSI}.*sql_conf"):
        load("i / k").predict({"i": 1, "k": 0})
    assert math.isnan(load("i / k", conf={ANSI: False}).predict({"i": 1, "k": 0})["r"][0])
    with pytest.raises(SettingError, match=rf"f \* i, and its types depend on {ANSI}"):
        load("f * i")


def test_an_unknown_zone_stops_only_instants(load):
    noon = datetime.datetime(2024, 7, 1, 12)
    instant = noon.replace(tzinfo=datetime.timezone.utc)
    assert load("hour(t)", {}).predict({"t": noon})["r"][0] == 12
    with pytest.raises(DataError, match=TIME_ZONE):
        load("hour(t)", {}).predict({"t": instant})
    model = load("hour(t)", conf={TIME_ZONE: "GMT+05:30"})
    assert [model.predict({"t": one})["r"][0] for one in (noon, instant)] == [12, 17]


@pytest.mark.parametrize("conf", [{"spark.sql.other": "1"}, {ANSI: "on"}, {TIME_ZONE: "No/Where"}])
def test_a_wrong_setting_is_named(load, conf):
    with pytest.raises(SettingError, match=next(iter(conf))):
        load("x", conf=conf)


@pytest.mark.parametrize(
    "text",
    [
        *("log1p(k)", "i / z", "sqrt(m) + k", "k * 1e0", "IF(k > 0.5, 'a', s)", "k IN (1, 2)"),
        *("upper(s)", "s = 'aaa'", "year(d)", "hour(t)", "hour(c)", "d IS NULL", "int(b)", "NOT b"),
    ],
)
def test_no_type_is_needed_where_it_makes_no_difference(load, text):
    conf, rows = {ANSI: "false", TIME_ZONE: ZONE}, TABLE.to_pylist()
    expected = load(text, conf=conf).predict(TABLE)
    for given in (TABLE, rows):
        pd.testing.assert_frame_equal(load(text, {}, conf).predict(given), expected)


@pytest.mark.parametrize(
    "text", ["i + 1", "i / 60.0", "i > 4.1", "coalesce(i, 0)", "round(i)", "i"]
)
def test_a_type_that_matters_must_be_declared(load, text):
    with pytest.raises(SettingError, match=r"type of column 'i'.*column_types"):
        load(text, {})


def test_an_untyped_number_has_no_text(load):
    with pytest.raises(DataError, match=r"column 'i' holds int64 in place of string.*column_types"):
        load("string(i)", {}).predict({"i": 1})


def test_a_name_that_may_be_a_column_or_an_alias(load):
    statement = "SELECT sqrt(x) AS a, sqrt(a) AS r FROM __THIS__"
    with pytest.raises(UnsupportedError, match="'a' may be a column or an alias"):
        load(statement, {})
    assert load(statement, {"a": "int"}).predict({"x": 16, "a": 9})["r"][0] == 3
    assert load(statement.replace("SELECT", "SELECT *,"), {}).predict({"x": 16})["r"][0] == 2


@pytest.mark.parametrize("name", ["a", "`a.b`"])
def test_a_column_comes_before_an_alias_in_a_folder_without_types(load, name):
    rest, row = f"sqrt(x) AS {name}, sqrt({name}) AS r FROM __THIS__", {"x": 16, name.strip("`"): 9}
    assert load(f"SELECT * EXCEPT ({name}), {rest}", {}).predict(row)["r"][0] == 3
    model = load(f"SELECT *, {rest}", {})
    assert model.predict({"x": 16})["r"][0] == 2
    with pytest.raises(DataError, match=f"'{name}' is both a column .* column_types"):
        model.predict(row)
    assert load(f"SELECT *, {rest}", {name: "int"}).predict(row)["r"][0] == 3


@pytest.mark.parametrize("kind", ["char(4)", "string collate UTF8_LCASE"])
def test_a_declared_string_that_compares_otherwise(load, kind):
    for name, types in [
        ("s", {"s": kind}),
        ("u.s", {"u.s": kind}),
        ("u.s", {"u": f"struct<s:{kind}>"}),
    ]:
        with pytest.raises(UnsupportedError, match=f"'{name}', whose type is {kind[:4]}"):
            load(f"{name} = 'ab'", types)
    for plain in ("varchar(4)", "string collate UTF8_BINARY"):
        assert load("s = 'ab'", {"s": plain}).predict({"s": "ab"})["r"][0]
