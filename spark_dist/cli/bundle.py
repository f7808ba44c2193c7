"""`spark-dist zip`: the package and its compiled kernels, as a file for --py-files."""

import argparse
import tempfile
import zipfile
from pathlib import Path

from spark_dist.cli.arguments import Commands
from spark_dist.cluster.executor.version_check import package_files
from spark_dist.errors import SettingError


def add_commands(commands: Commands) -> None:
    bundle = commands.add_parser("zip", help="write the package as a zip file for --py-files")
    bundle.set_defaults(run=_write)
    bundle.add_argument("path", type=Path, nargs="?", default="spark_dist.zip")


def _write(options: argparse.Namespace) -> None:
    from spark_dist.engines.cpu.jit import build, cache  # they import NumPy

    if options.path.suffix != ".zip":
        raise SettingError(f"Spark imports from it only if its name ends in .zip: {options.path}")
    try:
        with zipfile.ZipFile(options.path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, text in package_files():
                archive.writestr(name, text)
            shipped = Path(*cache.__name__.split(".")[:-1], cache.SHIPPED.name)
            with tempfile.TemporaryDirectory() as folder:
                for path in build.build(Path(folder)):
                    archive.write(path, shipped / path.name)
    except OSError as error:
        raise SettingError(f"cannot write {options.path}: {error.strerror}") from None
    print(options.path)
