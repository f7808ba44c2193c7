"""The one Java class that ships compiled."""

import shutil
import subprocess
from pathlib import Path

import pyspark
import pytest

import spark_dist

pytestmark = pytest.mark.skipif(pyspark.__version__ < "4", reason="it is for Spark 4's servers")
FILE = Path("spark_dist", "connect", "Bootstrap")
SOURCES = Path(spark_dist.__file__).with_name("java")


@pytest.mark.skipif(not shutil.which("javac"), reason="needs a JDK")
def test_the_shipped_class_is_its_sources(tmp_path):
    jars = Path(pyspark.__file__).with_name("jars") / "*"
    options = ["--release", "17", "-g:none", "-proc:none", "-cp", jars, "-d", tmp_path]
    subprocess.run(["javac", *options, SOURCES / FILE.with_suffix(".java")], check=True)
    (made,) = tmp_path.rglob("*.class")
    shipped = SOURCES / FILE.with_suffix(".class")
    assert made.read_bytes() == shipped.read_bytes(), f"to make it anew: cp {made} {shipped}"
