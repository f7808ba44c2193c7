"""The `spark-dist` command."""

import argparse
import sys
from collections.abc import Sequence

from spark_dist import __version__
from spark_dist.cli import bench
from spark_dist.engines import DeviceError
from spark_dist.errors import SparkDistError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="spark-dist")
    parser.add_argument("--version", action="version", version=__version__)
    bench.add_commands(parser.add_subparsers(required=True, metavar="command"))
    options = parser.parse_args(arguments)
    try:
        options.run(options)
    except (SparkDistError, DeviceError) as error:
        print(f"spark-dist: {error}", file=sys.stderr)
        return 1
    return 0
