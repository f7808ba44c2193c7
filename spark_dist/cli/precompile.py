"""`spark-dist compile`: compiles the CPU kernels that the package lacks."""

import argparse

from spark_dist.cli.arguments import Commands
from spark_dist.errors import SettingError


def add_commands(commands: Commands) -> None:
    command = commands.add_parser("compile", help="compile the CPU kernels, so that no job has to")
    command.set_defaults(run=_compile)


def _compile(options: argparse.Namespace) -> None:
    from spark_dist.engines.cpu.jit import build, cache, processors  # they import NumPy

    if cache.can_write(cache.SHIPPED):
        build.ship(folder := cache.SHIPPED)
    elif writable := cache.writable_folder():
        build.build(folder := writable)
    else:
        raise SettingError("there is no folder to cache kernels in. Set NUMBA_CACHE_DIR to one.")
    cpus = " and ".join(processors.SHIPPED_CPUS)
    print(f"{len(build.all_kernels())} kernels for {cpus} processors are in {folder}")
