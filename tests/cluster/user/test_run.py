import os
import signal
import threading
import time

import numpy as np
import pyarrow as pa
import pytest

import spark_dist
from spark_dist.errors import RankError, RankLost, SettingError
from tests.support.frames import dataset


def test_results_come_in_rank_order(spark):
    def work(ctx):
        total = ctx.group.all_reduce(np.array([ctx.rank + 1]))
        return ctx.rank, ctx.local_rank, ctx.world_size, str(ctx.device), total.tolist()

    assert spark_dist.run(work) == [(rank, rank, 4, "cpu", [10]) for rank in range(4)]


@pytest.mark.parametrize("packer", ["jvm", "arrow"])
def test_ranks_share_a_frames_rows(spark, packer):
    spark.conf.set("spark.dist.packer", packer)
    frame = dataset(spark, "iris").selectExpr("id", "features", "string(id) AS `a.b`")
    shares = spark_dist.run(lambda ctx: list(ctx.batches()), frame, num_workers=2)
    table = pa.Table.from_batches([batch for share in shares for batch in share]).sort_by("id")
    assert all(shares)
    assert table["a.b"].to_pylist() == [str(number) for number in range(150)]
    assert table["features"][0]["values"].as_py() == [5.1, 3.5, 1.4, 0.2]


def test_threads_are_set_and_put_back(spark):
    def pools(*_):
        import threadpoolctl

        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}

    ((threads, seen),) = spark_dist.run(
        lambda ctx: (ctx.threads, pools()), num_workers=1, backend="gloo"
    )
    assert seen == {threads}
    afterwards = spark.sparkContext.parallelize(range(16), 16).map(pools).collect()
    assert set().union(*afterwards) == {1}


def fail(how):
    def work(ctx):
        if ctx.rank != 1:
            return ctx.group.all_reduce(1)
        if how == "raise":
            raise KeyError("the real cause")
        if how == "exit":
            raise SystemExit(3)
        if how == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        return threading.Lock() if how == "unpicklable" and ctx.group.all_reduce(1) else None

    return work


@pytest.mark.parametrize(
    ("how", "text"),
    [
        ("raise", "rank 1 on .* failed with KeyError: 'the real cause'"),
        ("exit", "rank 1 on .* failed with SystemExit"),
        ("kill", "rank 1 "),
        ("return", "rank 1 went away"),
        ("unpicklable", "rank 1 on .*cannot pickle"),
    ],
)
def test_the_first_real_cause_is_shown(spark, how, text):
    with pytest.raises(RankError, match=text) as raised:
        spark_dist.run(fail(how), num_workers=2)
    assert isinstance(raised.value, RankLost) == (how == "kill")
    assert spark_dist.run(lambda ctx: ctx.rank, num_workers=1) == [0]


def test_a_failure_does_not_wait_for_busy_ranks(spark):
    def work(ctx):
        return time.sleep(1000) if ctx.rank else 1 / 0

    with pytest.raises(RankError, match="ZeroDivisionError") as raised:
        spark_dist.run(work, num_workers=2)
    assert raised.value.rank == 0


def test_a_silent_rank_meets_the_timeout(spark):
    def work(ctx):
        return time.sleep(1000) if ctx.rank else ctx.group.all_reduce(1)

    with pytest.raises(RankError, match="waited 1 s for rank 1"):
        spark_dist.run(work, num_workers=2, timeout=1)


@pytest.mark.parametrize(
    "arguments",
    [
        {"num_workers": 0},
        {"device": "tpu"},
        {"backend": "mpi"},
        {"backend": "nccl"},
        {"timeout": -1},
    ],
    ids=str,
)
def test_bad_arguments(spark, arguments):
    with pytest.raises(SettingError, match=next(iter(arguments))):
        spark_dist.run(lambda ctx: None, **arguments)
