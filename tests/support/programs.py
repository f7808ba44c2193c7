"""Runs commands as a user would, with none of the test suite's paths."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.sessions import SHORT_LIVED

ROOT, BIN = Path(__file__).parents[2], Path(sys.executable).parent
QUIET = {
    "spark.ui.enabled": "false",
    "spark.driver.host": "127.0.0.1",
    "spark.dist.fallback": "error",
    # Two local clusters that start in the same second would share their work folder.
    "spark.deploy.appIdPattern": f"app-%s-{os.getpid()}-%04d",
    "spark.driver.extraJavaOptions": SHORT_LIVED,
    "spark.executor.extraJavaOptions": SHORT_LIVED,
}
FLAGS = [part for name, value in QUIET.items() for part in ("--conf", f"{name}={value}")]


def run(*command, cwd, status=0, typed=None, **variables):
    """Returns both of its outputs."""
    left_out = ("PYTHONPATH", "PYSPARK_", "SPARK_HOME", "SPARK_CONNECT")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(left_out)}
    done = subprocess.run(
        list(map(str, command)),
        env={**environment, **{name: str(value) for name, value in variables.items()}},
        cwd=cwd,
        input=typed,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == status, done.stdout[-6000:]
    return done.stdout
