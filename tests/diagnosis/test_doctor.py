import pytest

import spark_dist
from spark_dist import diagnosis
from spark_dist.cli import main
from tests.support.cases import ours
from tests.support.frames import dataset

GPU = {
    "spark.master": "spark://master:7077",
    "spark.executor.cores": "12",
    "spark.cores.max": "48",
    "spark.executor.resource.gpu.amount": "1",
}
YARN = {**GPU, "spark.master": "yarn", "spark.executor.resource.gpu.discoveryScript": "gpu.sh"}
TASK_GPUS = "spark.task.resource.gpu.amount"


def test_twelve_cores_and_one_gpu(capsys):
    flags = "--master spark://master:7077 --executor-cores 12 --deploy-mode client"
    confs = f"--conf spark.executor.resource.gpu.amount=1 --conf {TASK_GPUS}=1"
    assert main(["doctor", *flags.split(), *confs.split(), "job.py", "--master", "local"]) == 0
    shown = capsys.readouterr().out
    assert "only 1 of 12 ETL tasks" in shown and f"--conf {TASK_GPUS}=0.0833\n" in shown
    mended = diagnosis.of_settings({**GPU, TASK_GPUS: "0.0833"})
    assert mended.plan["ETL"] == "12 task(s) per executor, 48 in all"
    assert (
        "4 task(s), up to 1 per executor, each with 12 thread(s) and 1 gpu"
        in mended.plan["Training"]
    )


@pytest.mark.parametrize(
    ("conf", "version", "impossible", "corrections"),
    [
        (
            {**GPU, TASK_GPUS: "1", "spark.executor.resource.gpu.amount": "4"},
            "4.0",
            False,
            {TASK_GPUS: "0.3333"},
        ),
        ({**YARN, "spark.executor.cores": "1"}, "3.5.0", True, {TASK_GPUS: "1"}),
        ({**GPU, "spark.dist.numWorkers": "5"}, "4.0", True, {"spark.dist.numWorkers": "4"}),
        ({**GPU, "spark.task.cpus": "5"}, "4.0", False, {"spark.task.cpus": "1"}),
        ({**GPU, "spark.task.cpus": "13"}, "4.0", True, {"spark.task.cpus": "1"}),
        (
            {**GPU, "spark.executorEnv.OMP_NUM_THREADS": "1"},
            "4.0",
            False,
            {"spark.executorEnv.OMP_NUM_THREADS": None},
        ),
        (
            {**YARN, "spark.dist.device": "cpu"},
            "4.0",
            False,
            {"spark.executor.memoryOverhead": "3g"},
        ),
        (
            {"spark.master": "local[2]", "spark.dist.numWorkers": "3"},
            "4.0",
            True,
            {"spark.dist.numWorkers": "2"},
        ),
    ],
)
def test_corrections_mend_what_was_found(conf, version, impossible, corrections):
    found = diagnosis.of_settings(conf, version)
    assert (found.impossible, found.corrections) == (impossible, corrections)
    mended = {name: value for name, value in {**conf, **corrections}.items() if value}
    assert diagnosis.of_settings(mended, version).findings == ()


def test_a_properties_file_and_bad_flags(tmp_path, capsys):
    (tmp_path / "conf").write_text(
        "# ours\r\nspark.master local[2]\r\nspark.dist.numWorkers = 3\r\n"
    )
    assert main(["doctor", "--properties-file", str(tmp_path / "conf")]) == 1
    assert "only 2 can run" in capsys.readouterr().out
    assert main(["doctor", "--master", "yarn", "--executor-cores", "many"]) == 1
    assert "spark.executor.cores must be" in capsys.readouterr().err


def test_a_live_session_is_planned_as_its_fits_are(spark):
    spark.conf.set("spark.dist.numWorkers", "2")
    found = spark_dist.doctor(probe=True)
    report = ours("KMeans").fit(dataset(spark, "digits")).fitReport
    assert "a barrier stage of 2 task(s)" in found.plan["Training"] and not found.findings
    assert [one.threads for one in found.probed] == [rank.threads for rank in report.ranks]
    assert found.probed[0].latency > 0 and found.probed[0].bandwidth > 0
    assert "numpy" in str(found) and "blas" in str(found)
