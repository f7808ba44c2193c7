"""spark_dist's Java on a Connect server, which compiles it for a client that has no JVM."""

import hashlib
import io
import posixpath
import re
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path

import grpc
from pyspark.errors import PySparkException
from pyspark.ml.wrapper import JavaTransformer
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from spark_dist.cluster.backends.classic.jvm import java_sources

REFUSALS = (PySparkException, grpc.RpcError, OSError)
"""What a server that takes no jars, Java UDFs or stages of ours makes the client raise."""
PACKAGE = "spark_dist.connect"

_BOOTSTRAP = "spark_dist/connect/Bootstrap"
_FUNCTION = "spark_dist_compile"
_SERVICES = "META-INF/services/org.apache.spark.ml.Transformer"
_COMMENT = re.compile(r"/\*\*.*?\*/|// [^\n]*", re.DOTALL)


def add_services(spark: SparkSession, services: Sequence[str], sources: Mapping[str, str]) -> None:
    """Adds a jar of these subclasses of `Service.java`, and of some `sources` as they are.

    The server compiles them, and gets them back in a jar so that its executors have them too.
    """
    bootstrap = resources.files("spark_dist") / "java" / f"{_BOOTSTRAP}.class"
    _add_jar(spark, {f"{_BOOTSTRAP}.class": bootstrap.read_bytes()})
    needed = sources_needed([f"spark_dist/connect/{name}.java" for name in services])
    # A name of its own, since another thread may be compiling other services.
    function = f"{_FUNCTION}_{services[0]}"
    spark.udf.registerJavaFunction(function, _BOOTSTRAP.replace("/", "."), "map<string, binary>")
    try:
        arrays = (F.array(*map(F.lit, one)) for one in (needed, needed.values()))
        row = spark.sql("VALUES (0)")  # whose columns the optimizer computes, with no job
        classes = row.select(F.call_function(function, *arrays)).collect()[0][0]
    finally:
        spark.sql(f"DROP TEMPORARY FUNCTION IF EXISTS {function}")
    listed = "\n".join(f"{PACKAGE}.{name}" for name in services)
    _add_jar(spark, {**classes, **sources, _SERVICES: listed})


def sources_needed(paths: Sequence[str]) -> dict[str, str]:
    """These files, and all that they import or name within their packages, directly or not."""
    packages: dict[str, dict[str, str]] = {}
    needed, waiting = {}, list(paths)
    while waiting:
        if (path := waiting.pop()) in needed:
            continue
        folder = posixpath.dirname(path)
        if folder not in packages:
            packages[folder] = java_sources(posixpath.basename(folder))
        needed[path] = packages[folder][path]
        code = _COMMENT.sub("", needed[path])
        imported = re.findall(r"^import (spark_dist\.\w+\.\w+)", code, re.MULTILINE)
        named = {f"{folder}/{word}.java" for word in re.findall(r"\b[A-Z]\w+", code)}
        waiting += [f"{name.replace('.', '/')}.java" for name in imported]
        waiting += named & packages[folder].keys()
    return dict(sorted(needed.items()))


def service(name: str, request: str) -> JavaTransformer:
    stage = JavaTransformer(f"{PACKAGE}.{name}")
    stage.uid = request
    return stage


def on_server(name: str, request: str, frame: DataFrame) -> DataFrame:
    """The service's answer. The server works it out for each action on it."""
    return JavaTransformer._transform(service(name, request), frame)


def _add_jar(spark: SparkSession, files: Mapping[str, str | bytes]) -> None:
    """Named by its contents, since a session refuses other contents under a name that it has."""
    jar = io.BytesIO()
    with zipfile.ZipFile(jar, "w") as archive:
        for name in sorted(files):
            archive.writestr(zipfile.ZipInfo(name), files[name], zipfile.ZIP_DEFLATED)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"spark-dist-{hashlib.sha256(jar.getvalue()).hexdigest()[:16]}.jar")
        path.write_bytes(jar.getvalue())
        spark.addArtifact(str(path))
