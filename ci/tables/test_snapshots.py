"""A table's rows are reused while a scan would read the same snapshot, and at no other time."""

import itertools

import pytest
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import functions as F

from spark_dist.cluster.backends.base import Source
from spark_dist.cluster.backends.classic import backend, jvm_passes
from spark_dist.cluster.data.table_format import RawColumn, RawColumns
from spark_dist.cluster.reuse import cache, evaluations
from spark_dist.cluster.reuse.lineage import key_of
from spark_dist.evaluation import RegressionEvaluator
from spark_dist.regression import LinearRegression

_numbers = itertools.count()


class Table:
    """A table that begins with x = 1 and x = 3."""

    def __init__(self, spark, kind):
        self.spark, self.kind = spark, kind
        self.name = f"{'default' if kind == 'delta' else 'cached.db'}.t{next(_numbers)}"
        self.create(1, 3)
        self.first = 0 if kind == "delta" else self.sql("SELECT * FROM {}.refs").first().snapshot_id

    def sql(self, text):
        return self.spark.sql(text.format(self.name))

    def create(self, *values):
        self.sql(f"CREATE TABLE {{}} USING {self.kind} AS {rows_of(values)}")

    def append(self, *values):
        self.sql(f"INSERT INTO {{}} {rows_of(values)}")

    def roll_back(self):
        if self.kind == "delta":
            self.sql("RESTORE TABLE {} TO VERSION AS OF 0")
        else:
            self.sql(f"CALL cached.system.rollback_to_snapshot('{{}}', {self.first})")

    def read(self, **options):
        return self.spark.read.options(**options).table(self.name)


def rows_of(values):
    listed = ", ".join(f"({one}d)" for one in values)
    return f"SELECT /*+ COALESCE(1) */ x, 0d AS zero FROM VALUES {listed} AS t(x)"


@pytest.fixture(autouse=True)
def nothing_kept(monkeypatch):
    monkeypatch.setattr(cache, "ORPHAN_SECONDS", 600)
    cache.CACHE.clear()
    evaluations.forget_evaluations()


@pytest.fixture(params=["delta", "iceberg"])
def table(spark, request):
    return Table(spark, request.param)


def fitted(frame):
    """The mean of x, as a fit finds it, and whether it reused the rows."""
    model = LinearRegression(featuresCols=["zero"], labelCol="x", regParam=1.0).fit(frame)
    return round(model.intercept, 9), model.fitReport.reused


def evaluated(frame, prediction="zero"):
    return RegressionEvaluator(labelCol="x", predictionCol=prediction, metricName="mae").evaluate(
        frame
    )


def commit_after(monkeypatch, owner, name, table):
    """Appends x = 8 when the function next returns."""
    function = getattr(owner, name)

    def then_commit(*arguments):
        monkeypatch.setattr(owner, name, function)
        result = function(*arguments)
        table.append(8)
        return result

    monkeypatch.setattr(owner, name, then_commit)


def test_a_second_fit_reuses_and_each_change_gives_the_new_rows_model(table):
    held = table.read()
    assert [fitted(held), fitted(held), fitted(table.read())] == [(2, False), (2, True), (2, True)]
    table.append(8)
    assert [fitted(held), fitted(table.read())] == [(4, False), (4, True)]
    table.sql("DELETE FROM {} WHERE x = 3")
    assert fitted(held) == (4.5, False)
    table.sql(f"INSERT OVERWRITE {{}} {rows_of([10, 20])}")
    assert fitted(held) == (15, False)
    table.roll_back()
    assert fitted(held)[0] == 2
    table.sql("DROP TABLE {}")
    table.create(5, 7)
    assert fitted(table.read()) == (6, False)


def test_time_travel_reads_its_own_snapshot_whatever_is_committed_later(table):
    table.append(8)
    past = f"SELECT * FROM {{}} VERSION AS OF {table.first}"
    assert [fitted(table.read()), fitted(table.sql(past))] == [(4, False), (2, False)]
    table.append(12)
    assert [fitted(table.sql(past)), fitted(table.read())] == [(2, True), (6, False)]


def test_a_commit_between_the_key_and_the_scan_leaves_nothing_kept(table, monkeypatch):
    commit_after(monkeypatch, backend, "key_of_source", table)
    assert fitted(table.read()) == (4, False)
    assert not cache.CACHE._entries
    table.roll_back()
    assert fitted(table.read()) == (2, False)


def test_an_evaluation_keeps_neither_summary_nor_rows_across_a_commit(table, monkeypatch):
    rows = VectorAssembler(inputCols=["zero"], outputCol="features").transform(table.read())
    models = [
        LinearRegression(labelCol="y", regParam=1.0).fit(rows.withColumn("y", F.col("x") - shift))
        for shift in (2, 3)
    ]  # they predict 0 and -1
    cache.CACHE.clear()
    assert evaluated(models[0].transform(rows), "prediction") == pytest.approx(2)
    assert len(evaluations._summaries) == 1
    commit_after(monkeypatch, evaluations, "Claim", table)
    assert evaluated(models[1].transform(rows), "prediction") == pytest.approx(5)
    assert len(evaluations._summaries) == 1
    assert not cache.CACHE._entries
    table.roll_back()
    assert evaluated(models[1].transform(rows), "prediction") == pytest.approx(3)


def test_a_query_that_was_planned_before_a_commit_is_planned_again(spark, table, monkeypatch):
    planned, make = table.read().select("x"), jvm_passes.JvmPasses.__init__
    planned._jdf.queryExecution().toRdd().getNumPartitions()

    def plan_and_commit(passes, *arguments):
        make(passes, *arguments)
        passes._selected._jdf.queryExecution().toRdd().getNumPartitions()
        table.append(8)

    monkeypatch.setattr(jvm_passes.JvmPasses, "__init__", plan_and_commit)
    assert evaluated(table.read()) == 4
    source = Source(planned, RawColumns((RawColumn("x", "x", "number"),)))
    with backend.ClassicBackend(spark).store([source]) as store:
        store.store()
        assert sum(header.rows for header in store.headers) == 3


def test_delta_by_path_with_splits_deletion_vectors_and_a_change_feed(spark, tmp_path):
    path = str(tmp_path / "table")
    rows = spark.sql(rows_of(range(20))).withColumn("part", F.col("x") < 10)
    features = {"delta.enableDeletionVectors": "true", "delta.enableChangeDataFeed": "true"}
    rows.write.format("delta").partitionBy("part").options(**features).save(path)

    def read(**options):
        return spark.read.format("delta").options(**options).load(path)

    train = read().randomSplit([0.5, 0.5], 1)[0]
    mean = pytest.approx(train.agg(F.mean("x")).first()[0])
    assert [fitted(train), fitted(train)] == [(mean, False), (mean, True)]
    assert fitted(read()) == (9.5, False)
    spark.sql(f"DELETE FROM delta.`{path}` WHERE x = 0")
    assert [fitted(read()), fitted(read(versionAsOf=0))[0]] == [(10, False), 9.5]
    assert key_of(read(readChangeFeed="true", startingVersion=0)) is None
    assert key_of(read().select("x", "_metadata.file_path")) is None


def test_iceberg_branches_and_tags_move_and_other_writers_are_seen_as_a_scan_sees_them(spark):
    table = Table(spark, "iceberg")
    table.sql("ALTER TABLE {} CREATE BRANCH side")
    table.sql("ALTER TABLE {} CREATE TAG mark")
    side, mark = table.read(branch="side"), table.sql("SELECT * FROM {} VERSION AS OF 'mark'")
    assert [fitted(side), fitted(mark)[0]] == [(2, False), 2]
    table.append(8)
    assert [fitted(side), fitted(mark)] == [(2, True), (2, True)]
    table.sql(f"INSERT INTO {{}}.branch_side {rows_of([11])}")
    table.sql("ALTER TABLE {} REPLACE TAG mark")
    assert [fitted(side), fitted(table.read(tag="mark"))[0]] == [(5, False), 4]

    other = table.name.replace("cached", "fresh")
    stale, fresh = table.read(), spark.table(other)
    assert [fitted(stale)[0], fitted(fresh), fitted(spark.table(other))] == [4, *[(4, True)] * 2]
    spark.sql(f"INSERT INTO {other} {rows_of([12])}")
    assert [fitted(stale), fitted(fresh)] == [(4, True), (6, False)]
    assert [one.agg(F.mean("x")).first()[0] for one in (stale, fresh)] == [4, 6]


def test_iceberg_reads_that_a_snapshot_does_not_decide(spark):
    table = Table(spark, "iceberg")
    table.append(8)
    held = table.read()
    refused = [
        table.read(**{"start-snapshot-id": table.first}),
        table.sql("SELECT * FROM {}.changes"),
        table.sql("SELECT * FROM {}.snapshots"),
        held.select("x", "_deleted"),
        held.sample(0.5, 1),
    ]
    assert [key_of(one) for one in refused] == [None] * len(refused)
    keys = [key_of(held), key_of(table.read(**{"split-size": 1000}))]
    table.sql("ALTER TABLE {} DROP COLUMN zero")
    table.sql("ALTER TABLE {} ADD COLUMN zero double")
    keys.append(key_of(table.read()))
    assert len(set(keys) - {None}) == 3
