"""Times fits on eight executors of a standalone cluster, with a delay between its hosts.

Run it as root, in namespaces of its own:

    unshare --net --pid --fork --kill-child --mount-proc python docs/latency/fits.py [NAME ...]
"""

import ctypes
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from pyspark.find_spark_home import _find_spark_home
from pyspark.sql import SparkSession
from switch import Switch, address

from spark_dist import classification, clustering, feature, recommendation, regression
from spark_dist.benchmark.datasets.frames import make_frame
from spark_dist.benchmark.datasets.synthetic import Shape
from spark_dist.cluster.report import table

EXECUTORS, ROWS, WIDTH, RATINGS, REPEATS = 8, 16_384, 256, 500_000, 2
# The last is long enough to stand out from the noise, so its slope counts the hops.
DELAYS = 0.0, 0.001, 0.01
DRIVER = EXECUTORS
STEPS = {"maxIter": 6, "tol": 1e-30}
# As in `spark-dist bench-traffic`.
CASES = {
    "linear regression": (regression.LinearRegression, {"regParam": 1e-3}),
    "PCA": (feature.PCA, {"k": 3, "inputCol": "features"}),
    "naive Bayes": (classification.NaiveBayes, {"modelType": "gaussian"}),
    "logistic regression": (classification.LogisticRegression, {"regParam": 1e-4, **STEPS}),
    "linear SVC": (classification.LinearSVC, {"regParam": 1e-4, **STEPS}),
    "GLM": (regression.GeneralizedLinearRegression, {"family": "binomial", **STEPS}),
    "perceptron": (
        classification.MultilayerPerceptronClassifier,
        {"layers": [WIDTH, 32, 2], **STEPS},
    ),
    "k-means": (clustering.KMeans, {"k": 100, **STEPS}),
    "Gaussian mixture": (clustering.GaussianMixture, {"k": 2, **STEPS}),
    "forest": (classification.RandomForestClassifier, {"maxDepth": 8}),
    "boosting": (classification.GBTClassifier, {"maxIter": 6}),
    "ALS": (recommendation.ALS, {"rank": 64, "maxIter": 3}),
}


def variables(host: int) -> dict[str, str]:
    return {"SPARK_LOCAL_IP": address(host), "SPARK_LOCAL_HOSTNAME": address(host)}


def start_cluster(switch: Switch, folder: str) -> SparkSession:
    home, url = _find_spark_home(), f"spark://{address(DRIVER)}:7077"
    quick = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    os.environ |= {"SPARK_HOME": home, "SPARK_DAEMON_JAVA_OPTS": quick}
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_DIRS": folder}

    def start(host: int, role: str, *arguments: str) -> None:
        command = [f"{home}/bin/spark-class", f"org.apache.spark.deploy.{role.lower()}.{role}"]
        with Path(folder, f"{host}.log").open("w") as log:
            environment = os.environ | variables(host)
            subprocess.Popen([*switch.on(host), *command, *arguments], env=environment, stderr=log)

    start(DRIVER, "Master")
    for host in range(EXECUTORS):
        start(host, "Worker", "--cores", "1", "--work-dir", f"{folder}/{host}", url)
    with open(switch.namespace(DRIVER)) as namespace:
        if ctypes.CDLL(None).setns(namespace.fileno(), 0):
            sys.exit("cannot enter the driver's network namespace")
    os.environ |= variables(DRIVER)
    settings = {
        "spark.cores.max": EXECUTORS,
        "spark.executor.extraJavaOptions": quick,
        "spark.scheduler.minRegisteredResourcesRatio": 1,
        "spark.scheduler.maxRegisteredResourcesWaitingTime": "600s",
        "spark.locality.wait": "60s",
        "spark.log.level": "ERROR",
        "spark.ui.showConsoleProgress": False,
        "spark.dist.fallback": "error",
        "spark.dist.progress": False,
        "spark.dist.reuse": False,
    }
    return SparkSession.builder.master(url).config(map=settings).getOrCreate()


def measure(switch: Switch, estimator, frame) -> list[str]:
    estimator.fit(frame)
    wholes, computing, sent = {}, {}, []
    for delay in DELAYS * REPEATS:
        switch.delay.value, before, start = delay, np.array(switch.sent), time.perf_counter()
        report = estimator.fit(frame).fitReport
        wholes.setdefault(delay, []).append(time.perf_counter() - start)
        computing.setdefault(delay, []).append(min(one.seconds["compute"] for one in report.ranks))
        between = (np.array(switch.sent) - before).reshape(switch.hosts, -1)[:DRIVER, :DRIVER]
        sent.append(between.sum(axis=1).max())
        assert len({one.host for one in report.ranks}) == EXECUTORS, report
    switch.delay.value = 0.0
    cells = [f"{min(sent) / 1000:,.0f}"]
    for seconds in (computing, wholes):
        fastest = [min(seconds[delay]) for delay in DELAYS]
        cells += [*(f"{one:.2f}" for one in fastest[:2])]
        cells += [f"{(fastest[-1] - fastest[0]) / DELAYS[-1]:.0f}"]
    return [report.route, *cells]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Switch(EXECUTORS + 1).running() as network:
        spark = start_cluster(network, scratch)
        rows = make_frame(spark, Shape(ROWS, WIDTH), EXECUTORS, range(ROWS))
        ratings = make_frame(spark, Shape(RATINGS, 0, "ratings"), EXECUTORS, range(RATINGS))
        body = []
        for name in sys.argv[1:] or CASES:
            kind, params = CASES[name]
            fitting = kind(numWorkers=EXECUTORS, **params), ratings if name == "ALS" else rows
            body.append([name, *measure(network, *fitting)])
            print(*body[-1], file=sys.stderr)
        parts = [f"{part}{what}" for part in ("compute", "fit") for what in ("", " 1 ms", " hops")]
        print(table(["", "route", "kB", *parts], body))
        spark.stop()
