"""The commands that run an unchanged program."""

import shlex
import sys

import pytest

from spark_dist.accelerate.environment import STARTUP
from spark_dist.cli.submit import with_startup
from tests.support.programs import BIN, FLAGS, run

PROGRAM = """
import importlib, sys
import pyspark.ml.clustering as clustering
from pyspark.ml.feature import *
from pyspark.ml.linalg import Vectors
from pyspark.sql import SparkSession

spark = SparkSession.builder.getOrCreate()
rows = [(Vectors.dense([i % 7, i % 3]), float(i)) for i in range(50)]
frame = spark.createDataFrame(rows, ["features", "label"])
regression = importlib.import_module("pyspark.ml.regression")
fits = clustering.KMeans(), PCA(k=1, inputCol="features"), regression.LinearRegression()
routes = [estimator.fit(frame).fitReport.route for estimator in fits]
scaler = MinMaxScaler(inputCol="features").fit(frame)
print("result", __name__, sys.argv[1:], routes, spark.conf.get("spark.app.name"))
"""
ARGUMENTS = ["two words", "--conf", "$HOME", ""]
STARTUP_URI = (STARTUP / "sitecustomize.py").as_uri()


@pytest.fixture
def program(tmp_path):
    (tmp_path / "my job.py").write_text(PROGRAM + "sys.exit(7)\n")
    return tmp_path / "my job.py"


def check(output, arguments=ARGUMENTS):
    assert f"result __main__ {arguments} {['driver'] * 3}" in output
    assert output.count("spark_dist accelerated 4 of 4 fit(s)") == 1
    assert "on MLlib" not in output


@pytest.mark.slow
def test_submit(program, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("import os; os.environ['OWN'] = 'ran'")
    program.write_text("import os; print('own', os.environ['OWN'])\n" + program.read_text())
    command = BIN / "spark-dist-submit", "--master=local[2]", *FLAGS, program, *ARGUMENTS
    output = run(*command, cwd=tmp_path, status=7, PYTHONPATH=tmp_path / "site")
    check(output)
    assert (
        "job.py" in output.partition("result __main__")[2].splitlines()[0] and "own ran" in output
    )


@pytest.mark.slow
def test_the_start_up_file_works_through_py_files(program, tmp_path):
    """As it must in cluster mode, which no master here offers for Python."""
    command = BIN / "spark-submit", *FLAGS, "--py-files", STARTUP_URI, program, *ARGUMENTS
    check(run(*command, cwd=tmp_path, status=7, PYSPARK_PYTHON=sys.executable))


@pytest.mark.slow
def test_shell(tmp_path):
    check(run(BIN / "spark-dist-shell", *FLAGS, cwd=tmp_path, typed=PROGRAM), [])


@pytest.mark.slow
def test_python_m(program, tmp_path):
    flags = shlex.join([*FLAGS, "pyspark-shell"])
    command = sys.executable, "-m", "spark_dist", program, *ARGUMENTS
    check(run(*command, cwd="/", status=7, PYSPARK_SUBMIT_ARGS=flags))


def test_python_m_runs_a_program_as_python_would(tmp_path):
    (tmp_path / "beside.py").write_text("import sys; print(sys.argv[1:], 'pyspark' in sys.modules)")
    (tmp_path / "job.py").write_text("import beside")
    command = sys.executable, "-m", "spark_dist"
    assert run(*command, tmp_path / "job.py", "-h", cwd="/") == "['-h'] False\n"
    assert run(*command, "-m", "beside", "x", cwd=tmp_path) == "['x'] False\n"
    assert "no script at 'absent.py'" in run(*command, "absent.py", cwd=tmp_path, status=1)
    assert "usage" in run(*command, cwd=tmp_path, status=1)


@pytest.mark.parametrize(
    ("before", "files"),
    [
        ("--master yarn -v --py-files a.zip", None),
        ("-c spark.submit.deployMode=cluster --deploy-mode client", None),
        ("--master k8s://host --deploy-mode cluster", None),
        ("--deploy-mode=cluster --supervise", STARTUP_URI),
        ("--py-files a.zip,b.py --deploy-mode cluster", f"a.zip,b.py,{STARTUP_URI}"),
        (
            "-c spark.submit.deployMode=cluster -c spark.submit.pyFiles=a.zip",
            f"a.zip,{STARTUP_URI}",
        ),
    ],
)
def test_arguments_are_only_added_to_in_cluster_mode(before, files):
    before, after = before.split(), ["job.py", "--deploy-mode", "cluster"]
    added = ["--py-files", files] if files else []
    assert with_startup(before + after) == before + added + after
