"""A fit of so few rows that the driver does it itself."""

import contextlib
import socket
from collections.abc import Callable, Sequence
from typing import Any

from spark_dist.cluster.convergence import Convergence
from spark_dist.cluster.fit_work import FitWork
from spark_dist.cluster.rank import Shift
from spark_dist.cluster.report import FitReport, RankReport, Stopwatch
from spark_dist.cluster.worker import peak_memory
from spark_dist.collective import Group
from spark_dist.engines import Budget, Device


def fit_here(
    work: FitWork, blocks: Sequence[bytes], progress: Callable[..., None]
) -> tuple[Any, FitReport]:
    watch, heard = Stopwatch(), Convergence(progress)
    with contextlib.ExitStack() as cleanup:
        shift = Shift(Device(), Budget(), cleanup)
        with watch.phase("load"):
            rows = work.load(shift, map(bytearray, blocks))
        count = rows.count  # trees let the rows go
        with watch.phase("compute"):
            result = work.fit(rows, Group(), progress=heard)
    sizes = count, shift.loaded_bytes, peak_memory()
    rank = RankReport(0, socket.gethostname(), shift.device, 1, *sizes, watch.seconds)
    return result, FitReport("driver", ranks=(rank,), convergence=heard.curves)
