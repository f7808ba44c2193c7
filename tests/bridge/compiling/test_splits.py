"""`randomSplit` after compiled stages gives the same rows as after MLlib's, in the same order."""

import datetime
import random
import re
from decimal import Decimal
from functools import reduce
from math import inf, nan

import pytest
from pyspark.ml import PipelineModel
from pyspark.ml import feature as f
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql import functions as F
from pyspark.sql import types as T

from tests.support.scoring import by_mllib, compiled, plan_of, settings

_frames = {}
_NUMBERS = [None, nan, inf, -inf, 0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.0, -2.0, -3.0, 3.0]
_VALUES = {
    "double": [*_NUMBERS, 1e-30, -1e-30, -2e-30, 2.0**52, 2.0**52 - 0.5, -(2.0**52), 1e300, -1e300],
    "float": _NUMBERS,
    "long": [None, 0, -1, 1, 255, 256, -256, 2**52 - 1, 2**53, 2**53 + 1, -(2**63), 1 - 2**63],
    "boolean": [None, False, True],
    "string": [None, "", "\0", "\0\0", "a", "a\0", "a\1", "b", "é", "😀", "1234567", "123456789"],
    "date": [None, *(datetime.date(year, 1, 2) for year in (1900, 1970, 2020))],
    "array<double>": [None, [], [None], [0.0], [-0.0], [-0.0, 1.0], [0.0, None], [0.5], [nan]],
    "decimal(30,25)": [None, Decimal(1), Decimal("1.0000000000000000000000001")],
    "vector": [
        *(None, Vectors.sparse(2, {}), Vectors.sparse(2, {1: 3.0}), Vectors.sparse(1, {0: 4.0})),
        *map(Vectors.dense, ([0.0], [-0.0], [0.0, 1.0], [-1.0, 2.0], [nan])),
    ],
}


@pytest.fixture(autouse=True)
def _sortable_vectors(spark):
    """Spark 3 cannot sort vectors without generating code."""
    generating = {"spark.sql.codegen.factoryMode": "CODEGEN_ONLY"}
    with settings(spark, generating if spark.version < "4" else {}):
        yield


def drawn(spark, columns):
    """Rows with many ties. Spark cannot sort by `row`, so it shows how they were broken."""
    key = spark.sparkContext.applicationId, *columns
    if key not in _frames:
        draws, schema = random.Random(0), T.StructType()
        for name, (kind, _) in columns.items():
            schema.add(name, VectorUDT() if kind == "vector" else T._parse_datatype_string(kind))
        schema.add("row", T.MapType(T.IntegerType(), T.IntegerType()))
        rows = [
            (*(draws.choice(values) for _, values in columns.values()), {0: at})
            for at in range(600)
        ]
        rows = spark.sparkContext.parallelize(rows, 2)
        _frames[key] = spark.createDataFrame(rows, schema).localCheckpoint()
    return _frames[key]


def tied(spark):
    columns = {
        "n": ("int", [0, -1]),
        "kind": ("string", ["a", "A", "a", "b", None]),
        "x": ("double", [-0.0, 0.0, 0.0, 1.5, nan, None]),
    }
    return drawn(spark, columns)


def indexer(column="kind", invalid="keep", labels=("b", "a", "A")):
    return f.StringIndexerModel.from_labels([*labels], column, "index", invalid)


def assembler(*columns, invalid="keep"):
    return f.VectorAssembler(inputCols=[*columns], outputCol="features", handleInvalid=invalid)


def buckets(split, column="x"):
    splits = [-inf, split, inf]
    return f.Bucketizer(splits=splits, inputCol=column, outputCol="bucket", handleInvalid="keep")


def chain():
    normalizer = f.Normalizer(inputCol="features", outputCol="unit")
    return [indexer(), assembler("n", "x", "index"), normalizer]


def last(frame):
    """A key that would break the ties that a score must break first."""
    return frame.withColumn("last", F.col("row")[0] % 3)


def splits(frame, steps):
    """A split of the frame after the stages and functions, compiled and then on MLlib."""
    for transform in (compiled, by_mllib):

        def apply(rows, step, transform=transform):
            return step(rows) if callable(step) else transform(step, rows)

        yield reduce(apply, steps, frame).randomSplit([0.3, 0.7], seed=3)[1]


def assert_same_split(found, expected):
    assert found.schema == expected.schema
    rows = [[*map(repr, one.collect())] for one in (found, expected)]
    assert rows[0] == rows[1] and len(rows[0]) > 100


def sort_keys(frame):
    (keys,) = re.findall(r"Sort \[(.*)\], false", plan_of(frame))
    return " ".join(re.findall(r"(\w+)#", keys)).removeprefix("sort_prefix ")


def selecting(*columns):
    return lambda frame: frame.selectExpr(*columns, "row")


CASES = {
    "one by one": (lambda: [*chain(), last], "n kind x last"),
    "pipeline": (lambda: [PipelineModel(chain())], "n kind x"),
    "skipping": (
        lambda: [indexer(invalid="skip"), assembler("x", "index", invalid="skip")],
        "n kind x",
    ),
    "filtered": (lambda: [*chain(), lambda rows: rows.where("index < 2 OR x > 1")], "n kind x"),
    "used": (lambda: [*chain(), lambda rows: rows.withColumn("y", -rows["index"])], "n kind x y"),
    "reordered": (
        lambda: [*chain(), selecting("n", "x", "features", "kind", "unit")],
        "n x features kind",
    ),
    "input dropped": (lambda: [*chain(), selecting("n", "kind", "index", "unit")], "n kind unit"),
    "renamed": (lambda: [*chain(), selecting("n m", "kind k", "x y", "unit u", "unit v")], "m k y"),
    "input replaced": (
        lambda: [*chain(), lambda rows: rows.withColumn("x", F.abs("n")), last],
        "n kind x features last",
    ),
    "score first": (lambda: [*chain(), selecting("features", "unit", "n")], "features n"),
    "one key left": (lambda: [indexer(), selecting("kind", "index")], "kind"),
    "one key left, without a prefix": (
        lambda: [selecting("decimal(n) d"), assembler("d"), chain()[-1]],
        "d d",
    ),
    "split at zero": (lambda: [buckets(0.0), assembler("bucket"), last], "n kind x bucket last"),
    "split at zero within": (
        lambda: [
            PipelineModel([buckets(0.0), assembler("bucket")]),
            lambda rows: rows.drop("bucket"),
        ],
        "n kind x features",
    ),
    "split elsewhere": (lambda: [buckets(1.0), last], "n kind x last"),
    "integers split at zero": (lambda: [buckets(0.0, "n"), last], "n kind x last"),
    "zeros as text": (lambda: [indexer("x", labels=["0.0", "-0.0"]), last], "n kind x index last"),
}


@pytest.mark.parametrize("case", CASES)
def test_only_scores_that_break_no_tie_leave_the_sort(spark, case):
    steps, keys = CASES[case]
    found, expected = splits(tied(spark), steps())
    assert_same_split(found, expected)
    assert sort_keys(found) == keys


def test_scores_are_computed_after_the_sample_and_only_if_read(generated):
    found, expected = splits(tied(generated), [indexer(invalid="skip"), *chain()[1:]])
    assert_same_split(found, expected)
    columns = "row", "index AS renamed"
    assert_same_split(found.selectExpr(*columns), expected.selectExpr(*columns))
    after, _, before = plan_of(found.select("index")).partition("Sample")
    assert "AS index" in after and "AS features" not in after + before
    assert found.count() == expected.count()


def test_a_filter_of_partitioned_files_skips_files_only_where_it_does_in_mllib(spark, tmp_path):
    """The files that are left would be dealt into other partitions."""
    rows = spark.range(0, 600, 1, 2).selectExpr("id", "double(id % 7) x", "int(id % 4) day")
    rows.write.partitionBy("day").parquet(str(tmp_path / "rows"))
    files, days = spark.read.parquet(str(tmp_path / "rows")), lambda rows: rows.where("day < 2")
    cases = {
        "at once": (files, [assembler("x"), days]),
        "after a filter": (files.where("x > 0"), [assembler("x"), days]),
        "skipping": (files, [assembler("x", invalid="skip"), days]),
        "not held back": (files, [buckets(1.0), days]),
    }
    ids = {
        name: [[row.id for row in one.collect()] for one in splits(*case)]
        for name, case in cases.items()
    }
    assert [name for name, (found, expected) in ids.items() if found != expected] == []
    found, expected = splits(files, [days, assembler("x", invalid="skip")])
    assert_same_split(found, expected)
    assert sort_keys(found) == "id x day"


def test_strings_that_a_collation_takes_for_equal(spark):
    if spark.version < "4":
        pytest.skip("collations came with Spark 4")
    folded = selecting("collate(kind, 'UTF8_LCASE') kind", "index", "n")
    found, expected = splits(tied(spark), [indexer(), folded])
    assert_same_split(found, expected)
    assert sort_keys(found) == "kind index n" and "sort_prefix" not in plan_of(found)


def test_a_frame_that_is_cached_before_or_after_its_split(spark):
    expected = [*splits(tied(spark), chain())][1]
    rows = compiled(PipelineModel(chain()), tied(spark))
    for cached in (rows, rows.randomSplit([0.3, 0.7], seed=3)[1]):
        found = rows.randomSplit([0.3, 0.7], seed=3)[1]
        cached.cache()
        try:
            assert_same_split(found, expected)
            assert "InMemoryRelation" in plan_of(found)
        finally:
            cached.unpersist()


def test_an_invalid_value_fails_where_it_is_read(spark):
    found = next(splits(tied(spark), [indexer(invalid="error")]))
    assert found.count() == [*splits(tied(spark), [indexer()])][1].count()
    with pytest.raises(Exception, match="column 'kind' holds"):
        found.collect()


@pytest.mark.parametrize("first", range(len(_VALUES)), ids=[*_VALUES])
@pytest.mark.parametrize("session", ["spark", pytest.param("generated", marks=pytest.mark.slow)])
def test_the_sorts_prefix_changes_no_order(request, session, first):
    columns = {f"c{at}": one for at, one in enumerate(_VALUES.items())}
    frame = drawn(request.getfixturevalue(session), columns)
    others = random.Random(first).sample([name for name in columns if name != f"c{first}"], 2)
    found, expected = splits(frame, [assembler("c0"), selecting(f"c{first}", *others, "features")])
    assert_same_split(found.select("row"), expected.select("row"))
    assert ("sort_prefix" in plan_of(found)) != columns[f"c{first}"][0].startswith("decimal")
    assert plan_of(found).count("Project") < 10  # the optimizer came to rest
