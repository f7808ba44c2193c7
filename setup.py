"""Adds the CPU kernels' machine code to a wheel, or for an editable install to the checkout.

The wheel still suits every platform: a host that cannot run the code compiles its own.
"""

import subprocess
import sys
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
SHIP = """
import pathlib, sys
sys.path.insert(0, sys.argv[1])
from spark_dist.engines.cpu.jit import build, cache
build.ship(pathlib.Path(sys.argv[2], cache.SHIPPED.relative_to(sys.argv[1])))
"""


class BuildWithKernels(build_py):
    def run(self) -> None:
        super().run()
        target = ROOT if self.editable_mode else Path(self.build_lib).resolve()
        if subprocess.run([sys.executable, "-c", SHIP, ROOT, target]).returncode:
            self.warn("some kernels were not compiled. Run `spark-dist compile` after installing.")


setup(cmdclass={"build_py": BuildWithKernels})
