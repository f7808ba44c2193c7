"""`python -m spark_dist script.py`: runs a `pyspark.ml` program with its fits accelerated."""

import os
import runpy
import sys

import spark_dist
from spark_dist.accelerate.environment import put_this_python_first

USAGE = "usage: python -m spark_dist (SCRIPT | -m MODULE) [ARGUMENT ...]"


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(f"{USAGE}\n\nRuns a pyspark.ml program with its fits accelerated.")
        return
    as_module = arguments[:1] == ["-m"]
    if not arguments[as_module:]:
        sys.exit(USAGE)
    sys.argv = arguments[as_module:]
    if not (as_module or os.path.exists(sys.argv[0])):
        sys.exit(f"spark_dist: there is no script at {sys.argv[0]!r}\n{USAGE}")
    put_this_python_first()
    spark_dist.install()
    if as_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        return
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
