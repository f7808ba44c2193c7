"""`spark-dist bench` and `spark-dist bench-kernels`."""

import argparse
import importlib.util
import json
import math
import os
import sys
from pathlib import Path
from typing import Any

from spark_dist.engines import ENGINES
from spark_dist.errors import SettingError


def add_commands(commands: Any) -> None:
    fits = commands.add_parser("bench", help="time whole fits beside MLlib's")
    fits.set_defaults(run=_run_fits)
    fits.add_argument("estimators", nargs="*", help="class names (default: all)")
    fits.add_argument("--partitions", type=_count, default=8)
    fits.add_argument("--master", default="local[*]")
    fits.add_argument("--conf", type=_setting, action="append", default=[], metavar="KEY=VALUE")

    kernels = commands.add_parser("bench-kernels", help="time one engine, without Spark")
    kernels.set_defaults(run=_run_kernels)
    kernels.add_argument("--engine", choices=ENGINES, default="numpy")
    kernels.add_argument("--device", choices=("cpu", "gpu"), default="cpu")
    kernels.add_argument("--dtype", choices=("float64", "float32"), default="float64")

    for command in (fits, kernels):
        command.add_argument("--rows", type=_count, default=400_000)
        command.add_argument("--features", type=_count, default=256)
        command.add_argument("--repeats", type=_count, default=3)
        command.add_argument(
            "--json", type=_new_file, metavar="FILE", help="also write the results as JSON"
        )


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key, value


def _new_file(text: str) -> Path:
    if not Path(text).parent.is_dir() or Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"cannot write a file at {text!r}")
    return Path(text)


def _run_fits(options: argparse.Namespace) -> None:
    if importlib.util.find_spec("pyspark") is None:
        raise SettingError("bench needs pyspark: pip install pyspark, or put Spark's on PYTHONPATH")
    from spark_dist.benchmark import fits
    from spark_dist.bridge.registry import estimators

    known = list(estimators())
    if unknown := [name for name in options.estimators if name not in known]:
        raise SettingError(f"no estimator is called {unknown[0]}; there are {', '.join(known)}")
    results = fits.compare(
        _session(options),
        options.estimators or known,
        *(options.rows, options.features, options.partitions, options.repeats),
    )
    _publish(fits.describe(results), results, options.json)


def _session(options: argparse.Namespace) -> Any:
    from pyspark.sql import SparkSession

    settings = {
        "spark.app.name": "spark-dist bench",
        "spark.master": options.master,
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
        "spark.dist.fallback": "error",
        "spark.dist.progress": "false",
        # MLlib runs a task on every core, and is slower if its BLAS starts threads as well.
        "spark.executorEnv.OPENBLAS_NUM_THREADS": "1",
    }
    if options.master.startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        # Room for the frame and for each side's own copy, so that neither spills.
        gigabytes = math.ceil(2 + 7 * 8 * options.rows * options.features / 2**30)
        settings["spark.driver.memory"] = f"{gigabytes}g"
    return SparkSession.builder.config(map={**settings, **dict(options.conf)}).getOrCreate()


def _run_kernels(options: argparse.Namespace) -> None:
    from spark_dist.benchmark import kernels

    if options.device != "cpu" and options.engine != "torch":
        raise SettingError(f"--device {options.device} needs --engine torch")
    results = kernels.measure(
        *(options.engine, options.device),
        *(options.rows, options.features, options.dtype, options.repeats),
    )
    _publish(kernels.describe(results), results, options.json)


def _publish(text: str, results: dict[str, Any], path: Path | None) -> None:
    print(text)
    if path:
        path.write_text(json.dumps(results, indent=2) + "\n")
