"""Fits that are killed, stopped, cancelled or cut off from the driver."""

import _thread
import contextlib
import os
import signal
import threading
import time
from dataclasses import replace

import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from py4j.protocol import Py4JError
from pyspark.sql import functions as F

import spark_dist
from spark_dist.cluster.backends.classic import jvm
from spark_dist.cluster.backends.classic.jvm import helpers_for
from spark_dist.cluster.backends.classic.packing import pack_features
from spark_dist.cluster.backends.classic.store import RddStore
from spark_dist.cluster.control import channel
from spark_dist.cluster.data import block_format
from spark_dist.cluster.planning import assignment
from spark_dist.engines import WorkingMemoryError
from spark_dist.errors import (
    Cancelled,
    DataError,
    FallbackWarning,
    RankError,
    RankLost,
    RecoveryWarning,
    SettingError,
    UnsupportedError,
)
from tests.support import faults
from tests.support.cases import CASES, ours
from tests.support.frames import dataset


def assert_ends(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        while psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.1)  # the test's own timeout is the deadline


@pytest.mark.parametrize(
    ("name", "rank", "action"),
    [
        ("KMeans", 1, faults.kill_worker),
        ("LogisticRegression", 0, faults.stop_worker),
        ("KMeans", 0, faults.vanish),
    ],
)
@pytest.mark.slow
def test_a_fit_resumes_after_a_lost_worker(spark, tmp_path, name, rank, action):
    spark.conf.set("spark.dist.silenceTimeout", "2")
    frame, log = dataset(spark, CASES[name].data), tmp_path / "iterations"
    estimator = faults.sabotaged(
        name, faults.once(tmp_path / "pid", action), log, rank, numWorkers=2
    )
    with pytest.warns(RecoveryWarning, match=f"attempt 2 of 3: rank {rank} on "):
        model = estimator.fit(frame)
    expected = ours(name, numWorkers=2).fit(frame)
    assert_allclose(
        CASES[name].numbers(model), CASES[name].numbers(expected), rtol=1e-9, atol=1e-12
    )
    assert model.fitReport.attempts == 2
    iterations = [int(line) for line in log.read_text().split()]
    assert iterations == sorted(iterations) and len(iterations) <= len(set(iterations)) + 1
    assert_ends((tmp_path / "pid").read_text())


def test_retries_are_bounded(spark):
    spark.conf.set("spark.dist.retries", "1")
    estimator = faults.sabotaged("KMeans", faults.kill_worker, numWorkers=1)
    with (
        pytest.warns(RecoveryWarning) as warned,
        pytest.raises(RankLost, match="rank 0 on ") as raised,
    ):
        estimator.fit(dataset(spark, "iris").union(dataset(spark, "iris")))
    assert sum(one.category is RecoveryWarning for one in warned) == 1
    assert raised.value.rank == 0 and raised.value.host


def test_a_lone_rank_that_stops_is_named(spark):
    spark.conf.set("spark.dist.silenceTimeout", "1")
    assert spark_dist.run(lambda ctx: time.sleep(4) or "slow", num_workers=1) == ["slow"]
    with pytest.raises(RankLost, match=r"rank 0 on .* has not responded for 1 s"):
        spark_dist.run(
            lambda ctx: (time.sleep(0.2), os.kill(os.getpid(), signal.SIGSTOP)), num_workers=1
        )


def test_run_is_retried_only_when_asked(spark):
    def work(ctx):
        return ctx.attempt or os.kill(os.getpid(), signal.SIGKILL)

    with pytest.warns(RecoveryWarning):
        assert spark_dist.run(work, num_workers=1, retries=1) == [1]


@pytest.mark.parametrize("error", [DataError, ZeroDivisionError, BrokenPipeError])
def test_errors_in_data_or_code_are_not_retried(spark, tmp_path, error):
    def fail():
        with open(tmp_path / "failures", "a") as file:
            file.write("x")
        raise error("the real cause: Broken pipe")

    with pytest.raises((DataError, RankError), match=r"rank 1 on .*the real cause") as raised:
        faults.sabotaged("KMeans", fail, call=2, numWorkers=2).fit(dataset(spark, "digits"))
    assert (tmp_path / "failures").read_text() == "x"
    assert raised.value.rank == 1 and "in fail" in raised.value.traceback


@pytest.mark.parametrize("name", ["LinearRegression", "KMeans"])
def test_an_upstream_error_is_typed_and_names_its_partition(spark, name):
    def broken(number):
        return 1 / (number - 441)

    frame = dataset(spark, "diabetes", partitions=8)
    for column, cause in (
        (F.udf(broken, "double")("id"), "ZeroDivisionError"),
        (F.expr("if(id = 441, raise_error('no such rate'), 1d)"), "no such rate"),
    ):
        with pytest.raises(RankError, match=f"(?s){cause}") as raised:
            ours(name).fit(frame.withColumn("weight", F.abs(column)))
        assert raised.value.rank == 7 and cause in raised.value.traceback


@pytest.mark.parametrize("how", ["job group", "ctrl-c"])
def test_cancelling_frees_every_task(spark, tmp_path, how):
    def work(ctx):
        (tmp_path / str(os.getpid())).touch()
        return time.sleep(1000) if ctx.rank else ctx.group.barrier()

    def cancel():
        while len(list(tmp_path.iterdir())) < 2:
            time.sleep(0.05)
        context.cancelJobGroup("doomed") if how == "job group" else _thread.interrupt_main()

    context = spark.sparkContext
    context.setJobGroup("doomed", "")
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=cancel, daemon=True).start()
    try:
        with pytest.raises(Cancelled if how == "job group" else KeyboardInterrupt):
            spark_dist.run(work, num_workers=2, retries=2)
    finally:
        signal.signal(signal.SIGINT, handler)
        context._jsc.clearJobGroup()
    for path in tmp_path.iterdir():
        assert_ends(path.name)
    assert spark_dist.run(lambda ctx: ctx.rank) == [0, 1, 2, 3]


def test_the_fit_goes_on_when_the_drivers_channel_drops(spark, monkeypatch):
    start = channel.Inbox.__init__

    def short_lived(inbox, *arguments):
        *others, on_message = arguments
        start(inbox, *others, lambda *message: (on_message(*message), inbox.close()))

    frame, numbers = dataset(spark, "digits"), CASES["KMeans"].numbers
    expected = ours("KMeans", numWorkers=2).fit(frame)
    monkeypatch.setattr(channel.Inbox, "__init__", short_lived)
    assert_array_equal(numbers(ours("KMeans", numWorkers=2).fit(frame)), numbers(expected))
    assert spark_dist.run(lambda ctx: [print(n) for n in range(20_000)] and 1, num_workers=1) == [1]


@pytest.mark.parametrize("packer", ["jvm", "arrow"])
def test_rows_beyond_the_budget_are_spilled(spark, packer):
    spark.conf.set("spark.dist.packer", packer)
    frame, numbers = dataset(spark, "digits"), CASES["KMeans"].numbers
    expected = ours("KMeans").fit(frame)
    spark.conf.set("spark.dist.hostMemory", "300k")
    model = ours("KMeans").fit(frame)
    assert_array_equal(numbers(model), numbers(expected))
    assert model.fitReport.ranks[0].spilled_bytes > 600_000 and "spilled MB" in str(model.fitReport)
    (rows,) = spark_dist.run(
        lambda ctx: [b["id"].to_pylist() for b in ctx.batches()], frame, num_workers=1
    )
    assert [number for batch in rows for number in batch] == list(range(1797))


@pytest.mark.parametrize(
    ("name", "value"),
    [("ports", "9-1"), ("hostMemory", "lots"), ("retries", "-1"), ("silenceTimeout", "0")],
)
def test_bad_settings_are_refused_before_any_row_is_read(spark, name, value):
    spark.conf.set(f"spark.dist.{name}", value)
    with pytest.raises(SettingError, match=rf"spark\.dist\.{name} must be"):
        ours("KMeans").fit(dataset(spark, "digits").where(F.raise_error("evaluated").isNull()))


def test_a_misspelt_setting_is_named(spark):
    spark.conf.set("spark.dist.numworkers", "2")
    with pytest.warns(UserWarning, match=r"The nearest is spark\.dist\.numWorkers"):
        ours("PCA").fit(dataset(spark, "digits"))


@pytest.mark.parametrize("packer", ["jvm", "arrow"])
def test_rows_that_differ_when_packed_again_are_noticed(spark, packer):
    context, drawn = spark.sparkContext, F.expr("java_method('java.lang.Math', 'random')")
    for values, same in ((F.col("id") + 1, True), (drawn.cast("double"), False)):
        frame = spark.range(9, numPartitions=1).select(F.array(values * 1.0).alias("features"))
        helpers = helpers_for(context, packer)
        with RddStore(
            context, pack_features(frame, helpers, block_format.KEPT_BLOCKS), helpers
        ) as store:
            store.store()
            store._kept.unpersist(True)
            assert store.restore() == same


def test_executors_that_cannot_load_the_added_jar_get_the_arrow_packer(spark, monkeypatch):
    def refused(*_):
        missing = "raise_error('java.lang.ClassNotFoundException: spark_dist.Packer')"
        spark.range(1, numPartitions=1).selectExpr(missing).collect()

    frame, store = dataset(spark, "iris"), RddStore.store
    spark.conf.set("spark.dist.packer", "auto")
    monkeypatch.setattr(jvm, "_loaded", jvm._loaded.copy())
    monkeypatch.setattr(
        RddStore, "store", lambda self, *more: (refused if self.is_served else store)(self, *more)
    )
    assert ours("KMeans").fit(frame).fitReport.packer == "arrow"


def test_a_platform_that_refuses_to_persist_gets_mllib(spark, monkeypatch):
    def refuse(*_):
        raise Py4JError("py4j.security.Py4JSecurityException: Method persist is not whitelisted")

    frame = dataset(spark, "iris")
    spark.conf.set("spark.dist.fallback", "warn")
    monkeypatch.setattr(type(spark.sparkContext), "_getJavaStorageLevel", refuse)
    with pytest.warns(FallbackWarning, match="refuses to persist"):
        assert ours("KMeans").fit(frame).fitReport.route == "mllib"


def test_working_memory_is_taken_from_the_rows_or_the_fit_is_refused(spark, tmp_path):
    def needing(megabytes):
        estimator = ours("KMeans")
        request_of = estimator._request

        def request(*arguments):
            plain = request_of(*arguments)

            def fit(rows, group, **more):
                with open(tmp_path / "budgets", "a") as log:
                    print(rows.engine.budget.host, file=log)
                if megabytes > 10**6 or len((tmp_path / "budgets").read_text().split()) == 1:
                    raise WorkingMemoryError("centers need more", needed=megabytes << 20)
                return plain.fit(rows, group, **more)

            return replace(plain, fit=fit)

        estimator._request = request
        return estimator

    assert needing(10**6).fit(dataset(spark, "iris")).fitReport.ranks[0].spilled_bytes
    first, second = map(float, (tmp_path / "budgets").read_text().split())
    assert first > 0 > second
    with pytest.raises(UnsupportedError, match=r"centers need more\. Give the executors"):
        needing(10**7).fit(dataset(spark, "iris"))


def test_slices_of_a_partition_that_has_changed_are_not_used(spark, monkeypatch):
    monkeypatch.setattr(assignment, "SLICE_BYTES", 100)
    context, frame = spark.sparkContext, spark.range(900, numPartitions=1)
    helpers, size = helpers_for(context, "jvm"), block_format.BlockSize(1000, 1000)
    blocks = pack_features(
        frame.select(F.array(F.col("id") + 1.0).alias("features")), helpers, size
    )
    with RddStore(context, blocks, helpers) as store:
        store.store()
        store.stored[0].headers.pop()
        with pytest.raises(RankLost, match="other rows"):
            store.slice_for(2)
