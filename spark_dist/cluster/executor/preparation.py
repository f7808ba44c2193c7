"""Tasks that prepare executors for training. They run before any rank does."""

import contextlib
import importlib
import os
from collections.abc import Iterable
from pathlib import Path

from spark_dist.engines.devices import discovery_script

_SPARKS_SCRIPT = "examples/src/main/scripts/getGpusResources.sh"
_USUAL_IMPORTS = (
    "spark_dist.cluster.executor.rank",
    "spark_dist.cluster.executor.table_work",
    "spark_dist.engines.cpu.engine",
    "pyarrow.compute",
    "scipy.linalg",
    "scipy.special",
)


def libraries_of(engine: str) -> list[str]:
    """The slow imports of most ranks."""
    return [*_USUAL_IMPORTS, *["torch"] * (engine == "torch")]


def warm_up(modules: Iterable[str], items: Iterable[object]) -> Iterable[object]:
    """Loads what a rank will need into a worker that Spark will reuse."""
    for module in modules:
        with contextlib.suppress(ImportError):  # the rank will report it
            importlib.import_module(module)
    return items


def find_script(kind: str, is_yarn: bool, items: Iterable[object]) -> list[str]:
    """Discovery scripts that an executor like this one has as it starts, the best first.

    Only YARN has brought an application's archives by then. It links them into the working folder.
    """
    homes = filter(None, [os.environ.get("SPARK_HOME"), "/opt/spark"])
    scripts = [
        discovery_script(kind),
        *(Path(home, _SPARKS_SCRIPT) for home in homes if kind == "gpu"),
    ]
    archives = {entry.resolve(): entry.name for entry in Path().iterdir()}
    found = []
    for script in (one.resolve() for one in scripts if os.access(one, os.X_OK)):
        archive = next(filter(script.is_relative_to, archives), None)
        if archive is None:
            found.append(str(script))
        elif is_yarn:
            found.append(f"./{archives[archive]}/{script.relative_to(archive)}")
    return [*found, *map(str, items)]
