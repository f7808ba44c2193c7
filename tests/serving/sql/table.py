"""A table of awkward values of every type, and a comparison of expressions on it with Spark."""

import datetime
import itertools
import json
import math
import random
import uuid
from decimal import Decimal

import pyarrow as pa
from pyarrow import parquet

from spark_dist import serving
from spark_dist.errors import DataError
from spark_dist.utils.sql_conf import ANSI, TIME_ZONE

ZONE = "America/New_York"
NAN, INF = math.nan, math.inf


def _times(zone):
    texts = [
        *("2024-03-10 06:59:59", "2024-03-10 02:30:00", "2024-11-03 01:30:00"),
        *("2024-11-03 06:30:00.25", "2021-01-01 03:00:00", "1969-12-31 23:59:58.500"),
        *("2050-07-01 12:00:00.000001", "2024-02-29 23:10:05"),
    ]
    form = "%Y-%m-%d %H:%M:%S.%f"
    parsed = (datetime.datetime.strptime(x if "." in x else f"{x}.0", form) for x in texts)
    return [one.replace(tzinfo=zone) for one in parsed]


_DAYS = ["2024-02-29", "2021-01-03", "1969-12-31", "2020-12-31", "2023-01-31", "1901-07-15"]
_COLUMNS = {
    "b": ("boolean", pa.bool_(), [True, False]),
    "y": ("tinyint", pa.int8(), [0, 1, -1, 3, 127, -128]),
    "h": ("smallint", pa.int16(), [0, 2, -5, 300, 32767, -32768]),
    "i": ("int", pa.int32(), [0, 1, -1, 7, -15, 25, 1000, 2**24 + 1, 2**31 - 1, -(2**31)]),
    "k": ("int", pa.int32(), [0, 1, 2, 3, -1, -2, -7, 12]),
    "l": ("bigint", pa.int64(), [0, -1, 5, 250, 2**31, 2**53 + 1, 2**63 - 1, -(2**63)]),
    "f": ("float", pa.float32(), [0.0, -0.0, 4.1, -2.5, 0.1, 1e-5, 2.0**24, 3e38, NAN, INF]),
    "x": ("double", pa.float64(), [0.0, -0.0, 1, -1, 2.675, 0.5, -2.5, 1e3, 1e300, NAN, INF, -INF]),
    "z": ("double", pa.float64(), [0.0, 4.1, -0.125, 7, 1e-4, 123456.789, 3e9, 1.5e7, NAN]),
    "m": ("decimal(7,2)", pa.decimal128(7, 2), ["0", "1.5", "-2.5", "4.1", "0.05", "99999.99"]),
    "w": ("decimal(38,18)", pa.decimal128(38, 18), ["0", "1e-9", "-3.25", "9" * 20, "0.333"]),
    "s": ("string", pa.string(), ["", " a b ", "Straße", "ab,cd,ef", "aaa", "a%_c", "é😀\n", "AB"]),
    "n": (
        "string",
        pa.string(),
        ["1", " -07 ", "2.5", "1e2", ".5", "3.", "4d", "NaN", "-inf", "yes", "", "3000000000", "x"],
    ),
    "c": (
        "string",
        pa.string(),
        [
            *("2024-02-29", "2023-02-29", "2024-3-5", "2024", "2024-03-10 02:30:00", "nothing"),
            *("2024-11-03T01:30:00.5", "2024-01-01 00:30:00Z", " 2024-06-01 10:00:00+05:30"),
        ],
    ),
    "d": ("date", pa.date32(), list(map(datetime.date.fromisoformat, _DAYS))),
    "t": ("timestamp", pa.timestamp("us", "UTC"), _times(datetime.timezone.utc)),
    "u": ("timestamp_ntz", pa.timestamp("us"), _times(None)),
}
TYPES = {name: kind for name, (kind, _, _) in _COLUMNS.items()}


def _table(size=48):
    draws, columns = random.Random(0), {"id": pa.array(range(size), pa.int32())}
    for name, (_, kind, values) in _COLUMNS.items():
        values = list(map(Decimal, values)) if pa.types.is_decimal(kind) else values
        cells = list(itertools.islice(itertools.cycle([*values, None]), size))
        draws.shuffle(cells)
        columns[name] = pa.array(cells, kind)
    return pa.table(columns)


TABLE = _table()


def folder_of(statement, parent, version="4.0.0"):
    """A `SQLTransformer` as Spark saves it, without the time that Spark takes."""
    metadata = {
        "class": "org.apache.spark.ml.feature.SQLTransformer",
        "sparkVersion": version,
        "uid": "sql",
        "paramMap": {"statement": statement},
    }
    (part := parent / uuid.uuid4().hex / "metadata").mkdir(parents=True)
    (part / "part-00000").write_text(json.dumps(metadata))
    return part.parent


class Comparison:
    """Runs expressions in serving, and then all at once in Spark."""

    def __init__(self, spark, folder, is_ansi):
        self.spark, self.folder = spark, folder
        self.conf = {ANSI: str(is_ansi).lower(), TIME_ZONE: ZONE}
        spark.conf.set(ANSI, self.conf[ANSI])
        parquet.write_table(TABLE, folder / "rows.parquet")
        self.frame = spark.read.parquet(str(folder / "rows.parquet"))
        self.served, self.errors = {}, {}

    def serve(self, text):
        path = folder_of(f"SELECT {text} AS r FROM __THIS__", self.folder, self.spark.version)
        model = serving.load(path, column_types=TYPES, sql_conf=self.conf)
        values, errors = [None] * len(TABLE), {}

        def score(start, stop):
            try:
                found = model.predict(TABLE[start:stop])["r"]
            except DataError as error:
                if stop - start == 1:
                    errors[start] = str(error)
                else:
                    score(start, middle := (start + stop) // 2)
                    score(middle, stop)
            else:
                values[start:stop] = pa.array(found, from_pandas=False).to_pylist()

        score(0, len(TABLE))
        # pandas has one NaN for both, so nulls are found apart.
        path = folder_of(
            f"SELECT ({text}) IS NULL AS r FROM __THIS__", self.folder, self.spark.version
        )
        kind = model.plan.outputs[0].type
        good = [at for at in range(len(TABLE)) if at not in errors]
        if good and pa.types.is_floating(kind):
            tester = serving.load(path, column_types=TYPES, sql_conf=self.conf)
            for at in itertools.compress(good, tester.predict(TABLE.take(good))["r"]):
                values[at] = None
        self.served[text], self.errors[text] = (kind, values), errors

    def differences(self, texts):
        """Those of the types, and of the values in the rows that serving does not refuse."""
        guarded = [
            f"IF(id IN ({', '.join(map(str, [-1, *self.errors[text]]))}), NULL, {text}) AS r{at}"
            for at, text in enumerate(texts)
        ]
        path = str(self.folder / uuid.uuid4().hex)
        self.frame.selectExpr("id", *guarded).write.parquet(path)
        expected, found = parquet.read_table(path).sort_by("id"), []
        for text, column in zip(texts, expected.columns[1:], strict=True):
            kind, values = self.served[text]
            pairs = enumerate(zip(values, column.to_pylist(), strict=True))
            wrong = [(at, *pair) for at, pair in pairs if not _is_same(*pair)]
            if kind != column.type or wrong:
                found.append((text, str(kind), str(column.type), wrong[:3]))
        return found

    def refusals(self):
        """For each expression, the first row for which serving says that Spark raises an error."""
        for text, errors in self.errors.items():
            rows = [at for at, words in errors.items() if "ANSI mode" in words]
            yield from ((text, at) for at in rows[:1])

    def raises_in_spark(self, text, row):
        try:
            self.frame.where(f"id = {row}").selectExpr(text).collect()
        except Exception as error:
            return "ANALYSIS" not in type(error).__name__.upper()
        return False


def _is_same(found, expected):
    if isinstance(found, float) and isinstance(expected, float):
        both_nan = math.isnan(found) and math.isnan(expected)
        return both_nan or math.isclose(found, expected, rel_tol=1e-12)
    return found == expected
