"""Dynamic allocation forbids barrier stages, so ranks are ordinary tasks.

Executors really come and go here. Speculation needs several hosts: see `test_standalone.py`.
"""

import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_allclose
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import StandardScaler
from pyspark.ml.linalg import Vectors

import spark_dist
from spark_dist.anomaly import IsolationForest
from spark_dist.classification import OneVsRest
from spark_dist.cluster.backends.classic.discovery import discover_cluster
from spark_dist.cluster.planning import assignment, plan
from spark_dist.cluster.reuse.cache import CACHE
from spark_dist.errors import (
    FallbackWarning,
    PerformanceWarning,
    RankLost,
    RecoveryWarning,
    SettingError,
    UnsupportedError,
)
from spark_dist.tuning import TrainValidationSplit
from tests.cluster.reuse.test_fits import eventually
from tests.support import boosters, faults, sessions
from tests.support.cases import CASES, assert_same_model, ours, outputs
from tests.support.errors import FAULTS, assert_error_type
from tests.support.frames import arrays, dataset
from tests.support.programs import ROOT

pytestmark = pytest.mark.slow

SETTINGS = {
    "spark.dynamicAllocation.enabled": "true",
    "spark.dynamicAllocation.shuffleTracking.enabled": "true",
    "spark.dynamicAllocation.executorIdleTimeout": "1000s",
    "spark.executor.cores": "2",
    "spark.worker.resource.gpu.amount": "2",
    "spark.worker.resource.gpu.discoveryScript": str(ROOT / "tests" / "support" / "gpus.sh"),
    "spark.executor.resource.gpu.amount": "1",
    "spark.task.resource.gpu.amount": "0.5",
    "spark.decommission.enabled": "true",
    "spark.storage.decommission.enabled": "true",
    "spark.storage.decommission.rddBlocks.enabled": "true",
}


@pytest.fixture
def spark():
    session = sessions.shared("local-cluster[2,2,1024]", **SETTINGS)
    session.conf.set("spark.dist.device", "cpu")
    session.conf.set("spark.dist.workerWait", "300")
    yield session
    sessions.reset(session)


@pytest.fixture
def on_disk(spark, tmp_path_factory):
    """The digits, which outlive any executor."""
    path = tmp_path_factory.getbasetemp() / "digits"
    if not path.exists():
        dataset(spark, "digits").write.parquet(str(path))
    return spark.read.parquet(str(path))


def executors(spark):
    return [one.id for one in discover_cluster(spark.sparkContext, ranks=0).executors]


def keep_executors(spark, count):
    """Removes the others, as dynamic allocation removes idle ones."""
    backend = spark.sparkContext._jsc.sc().schedulerBackend()
    for name in executors(spark)[count:]:
        backend.killExecutor(name)
    while len(executors(spark)) > count:
        time.sleep(0.1)


def test_pending_tasks_bring_executors(spark):
    def place(ctx):
        return ctx.group.all_reduce(1), ctx.local_world_size

    assert spark_dist.run(place, num_workers=1, device="cpu") == [(1, 1)]
    assert len(executors(spark)) == 1
    assert spark_dist.run(place, num_workers=4, device="cpu") == [(4, 4)] * 4
    assert len(executors(spark)) == 2
    with pytest.raises(SettingError, match=r"5 workers .* only 4"):
        spark_dist.run(place, num_workers=5, device="cpu")


@pytest.mark.parametrize("name", sorted(set(CASES) - {"ALS"}))
def test_every_estimator_gives_the_model_of_one_task(spark, name):
    frame = dataset(spark, CASES[name].data)
    alone, elastic = (ours(name, numWorkers=count).fit(frame) for count in (1, 3))
    assert (alone.fitReport.route, elastic.fitReport.route) == ("single-task", "elastic")
    assert (len(elastic.fitReport.ranks), elastic.fitReport.rows) == (3, frame.count())
    assert_same_model(name, elastic, alone)


def test_an_isolation_forest_is_that_of_one_task(spark):
    frame = dataset(spark, "digits")
    alone, elastic = (IsolationForest(contamination=0.1, numWorkers=n).fit(frame) for n in (1, 3))
    assert (alone.fitReport.route, elastic.fitReport.route) == ("single-task", "elastic")
    assert elastic.getThreshold() == alone.getThreshold()
    expected = alone.forest.scores(arrays("digits")[0])
    assert_allclose(outputs(elastic, frame, "anomalyScore"), expected, rtol=1e-14)


@pytest.mark.parametrize("packer", ["jvm", "arrow"])
def test_als_keeps_its_shards(spark, packer):
    spark.conf.set("spark.dist.packer", packer)
    frame = dataset(spark, "ratings")
    alone, elastic = (ours("ALS", numWorkers=count).fit(frame) for count in (1, 3))
    assert (elastic.fitReport.route, elastic.userFactors.count()) == ("elastic", 90)
    assert_allclose(outputs(elastic, frame), outputs(alone, frame), rtol=1e-4)


def test_a_tuner_over_one_vs_rest(spark):
    def metrics(**more):
        tree = ours("DecisionTreeClassifier", maxDepth=1, **more)
        return TrainValidationSplit(
            estimator=OneVsRest(classifier=tree),
            estimatorParamMaps=[{}, {tree.minInstancesPerNode: 150}],
            evaluator=BinaryClassificationEvaluator(),
            seed=1,
        ).fit(dataset(spark, "breast_cancer"))

    alone, elastic = metrics(), metrics(numWorkers=2)
    assert (alone.fitReport.route, elastic.fitReport.route) == ("single-task", "elastic")
    assert_allclose(elastic.validationMetrics, alone.validationMetrics)


def test_a_pipeline_is_fitted_on_one_load(spark):
    frame, scaler = dataset(spark, "diabetes"), StandardScaler(inputCol="features", outputCol="s")
    pipeline = spark_dist.Pipeline(stages=[scaler, ours("LinearRegression", featuresCol="s")])
    alone = pipeline.fit(frame)
    spark.conf.set("spark.dist.numWorkers", "2")
    elastic = pipeline.fit(frame)
    assert [stage.place for stage in elastic.fitReport.stages] == ["ranks", "ranks"]
    assert elastic.fitReport.route == "elastic"
    assert_same_model("LinearRegression", elastic.stages[1], alone.stages[1])


@pytest.mark.parametrize("route", ["one-pass", "single-task", "elastic"])
@pytest.mark.parametrize("fault", FAULTS)
def test_an_error_has_one_type_on_every_route(spark, fault, route):
    assert_error_type(spark, fault, route)


def test_more_workers_than_the_cluster_can_have_are_not_waited_for(spark):
    with pytest.warns(PerformanceWarning, match="numWorkers is 9, but only 4"):
        assert len(ours("KMeans", numWorkers=9).fit(dataset(spark, "iris")).fitReport.ranks) == 4


def test_tasks_that_share_a_gpu_give_one_rank_for_each(spark):
    found = spark_dist.run(lambda ctx: (ctx.device.kind, ctx.threads), num_workers=2, device="gpu")
    assert [kind for kind, _ in found] == ["gpu", "gpu"]
    frame = dataset(spark, "digits")
    model = ours("KMeans", device="gpu", engine="numpy", numWorkers=2).fit(frame)
    assert [rank.device.kind for rank in model.fitReport.ranks] == ["gpu", "gpu"]
    assert_same_model("KMeans", model, ours("KMeans").fit(frame))


def test_a_large_partition_is_fetched_in_slices(spark, monkeypatch):
    frame = dataset(spark, "digits").coalesce(1)
    expected = ours("LogisticRegression", maxBlockSizeInMB=0.05, numWorkers=1).fit(frame)
    sliced, slices_of = [], assignment.slices_of
    monkeypatch.setattr(assignment, "SLICE_BYTES", 100_000)
    monkeypatch.setattr(
        "spark_dist.cluster.backends.classic.store.slices_of",
        lambda *given: sliced.append(slices_of(*given)) or sliced[-1],
    )
    model = ours("LogisticRegression", maxBlockSizeInMB=0.05, numWorkers=4).fit(frame)
    assert len(sliced[0]) > 4 and all(rank.rows for rank in model.fitReport.ranks)
    assert_same_model("LogisticRegression", model, expected)


def test_two_fits_each_get_half_the_slots(spark, tmp_path):
    def meet(name):
        def work(ctx):
            (tmp_path / f"{name}{ctx.rank}").touch()
            while len(list(tmp_path.iterdir())) < 4:
                time.sleep(0.05)
            return ctx.group.all_gather_object(name)

        return spark_dist.run(work, num_workers=2, device="cpu")

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(meet, "ab")) == [[["a", "a"]] * 2, [["b", "b"]] * 2]


@pytest.mark.parametrize("workers", [None, 3])
def test_more_fits_at_once_than_the_slots_hold(spark, monkeypatch, workers):
    frame, estimator = dataset(spark, "digits"), ours("KMeans", numWorkers=workers)
    expected = estimator.fit(frame)
    monkeypatch.setattr(plan, "_BYTES_PER_CPU_RANK", 1)
    with ThreadPoolExecutor(3) as pool:
        for model in pool.map(lambda _: estimator.copy().fit(frame), range(3)):
            assert_same_model("KMeans", model, expected)
            assert len(model.fitReport.ranks) == workers or not workers


@pytest.mark.parametrize("workers", [1, 2])
def test_a_rank_whose_task_spark_retries_is_resumed_by_the_driver(spark, tmp_path, workers):
    frame, log = dataset(spark, "digits"), tmp_path / "iterations"
    action = faults.once(tmp_path / "pid", faults.kill_worker)
    with pytest.warns(RecoveryWarning, match=f"rank {workers - 1} on "):
        model = faults.sabotaged("KMeans", action, log, numWorkers=workers).fit(frame)
    assert log.read_text().split().count("1") == 1 and model.fitReport.attempts == 2
    assert_same_model("KMeans", model, ours("KMeans").fit(frame))
    with pytest.raises(RankLost):
        spark_dist.run(lambda ctx: faults.kill_worker(), num_workers=workers, device="cpu")


def test_a_fit_survives_a_lost_executor(on_disk, tmp_path):
    frame = on_disk
    action = faults.once(tmp_path / "pid", faults.kill_executor)
    with pytest.warns(RecoveryWarning):
        model = faults.sabotaged("KMeans", action, numWorkers=4).fit(frame)
    assert_same_model("KMeans", model, ours("KMeans").fit(frame))


def test_kept_blocks_survive_a_lost_executor_and_keep_no_idle_one(spark, on_disk, monkeypatch):
    expected = ours("KMeans", numWorkers=4).fit(on_disk)
    assert ours("KMeans", numWorkers=1).fit(on_disk).fitReport.reused
    (kept,) = (one.value for one in CACHE._entries)
    backend = spark.sparkContext._jsc.sc().schedulerBackend()
    backend.killExecutor(holder := kept.blocks()[0].executor)
    while holder in executors(spark):
        time.sleep(0.1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RecoveryWarning)  # Spark may yet list the blocks
        assert_same_model("KMeans", ours("KMeans", numWorkers=2).fit(on_disk), expected)
    assert kept.blocks()
    monkeypatch.setattr(CACHE, "_clock", lambda: time.monotonic() + 61)
    assert eventually(lambda: not kept.blocks())


def test_a_model_too_large_for_one_pass_falls_back(spark):
    rows = [(Vectors.sparse(2**18, [label], [1.0]), float(label), 1.0) for label in range(300)]
    frame = spark.createDataFrame(rows, ["features", "label", "weight"]).coalesce(1)
    estimator = ours("NaiveBayes", modelType="multinomial")
    with pytest.raises(UnsupportedError, match="300 classes of 262,144 features"):
        estimator.fit(frame)
    spark.conf.set("spark.dist.fallback", "warn")
    estimator._fit_with_mllib = lambda *_: "MLlib's model"  # which would take 600 MB
    with pytest.warns(FallbackWarning, match="300 classes"):
        assert estimator.fit(frame) == "MLlib's model"


def test_a_fit_goes_on_with_the_executors_that_are_there(spark, on_disk, monkeypatch):
    frame = on_disk
    expected = ours("KMeans", numWorkers=4).fit(frame)
    keep_executors(spark, 1)
    monkeypatch.setattr(plan, "_BYTES_PER_CPU_RANK", 1)
    model = ours("KMeans").fit(frame.coalesce(1))
    assert model.fitReport.route == "elastic" and 2 <= len(model.fitReport.ranks) <= 4
    assert_same_model("KMeans", model, expected)


def test_an_executor_is_decommissioned_in_mid_fit(spark, on_disk, tmp_path):
    def wait_for_it():
        (tmp_path / "training").touch()
        while not (tmp_path / "decommissioned").exists():
            time.sleep(0.05)

    frame, jvm = on_disk, spark._jvm
    expected = ours("KMeans", numWorkers=4).fit(frame)
    with ThreadPoolExecutor(1) as pool:
        fit = pool.submit(faults.sabotaged("KMeans", wait_for_it, numWorkers=4).fit, frame)
        while not (tmp_path / "training").exists():
            time.sleep(0.05)
        leaving, staying = executors(spark)
        why = jvm.org.apache.spark.scheduler.ExecutorDecommissionInfo(
            "test", jvm.scala.Option.empty()
        )
        backend = spark.sparkContext._jsc.sc().schedulerBackend()
        assert backend.decommissionExecutor(leaving, why, True, False)  # adjust the target; by us
        assert executors(spark) == [staying]
        (tmp_path / "decommissioned").touch()
        assert_same_model("KMeans", fit.result(), expected)
    assert_same_model("KMeans", ours("KMeans", numWorkers=2).fit(frame), expected)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_boosters(spark, library):
    frame = boosters.frame_of(spark, boosters.records())
    two, one = (boosters.regressor(library, ranks).fit(frame) for ranks in (2, 1))
    assert (two.fitReport.route, len(two.fitReport.ranks)) == ("elastic", 2)
    found = (boosters.column_of(model.transform(frame), "prediction") for model in (two, one))
    assert_allclose(*found, atol=1e-4)


def test_a_torch_classifier(on_disk):
    from spark_dist.torch import TorchClassifier

    frame = on_disk.where("id < 150")
    # With all rows in each batch, the number of ranks changes only the rounding.
    estimator = TorchClassifier(epochs=5, batchSize=150, optimizer="sgd", learningRate=0.01)
    two, one = (estimator.fit(frame, {estimator.numWorkers: ranks}) for ranks in (2, 1))
    assert (two.fitReport.route, one.fitReport.route) == ("elastic", "single-task")
    assert_allclose(two.trainingLoss, one.trainingLoss, rtol=1e-4)
    assert two.trainingLoss[-1] < two.trainingLoss[0]
