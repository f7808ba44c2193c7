"""Whole jobs: unchanged programs, run stock and accelerated, each in a fresh session."""

import itertools
import statistics
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from spark_dist.benchmark.jobs import click_log, first_fits, sources, without_ml
from spark_dist.benchmark.jobs.container import Container
from spark_dist.benchmark.jobs.submitting import Run, Side, submit
from spark_dist.cluster.report import table
from spark_dist.errors import SparkDistError

_CLICKS = 1_000_000


@dataclass(frozen=True)
class Job:
    """A program and its data: at most `rows` records, each in so many `copies`.

    Without a `source`, its data is a click log of so many rows. In a job that `only_scores`,
    the program saves a model beforehand, from one copy, and `scoring.py` is what is timed.
    """

    program: str
    source: Callable[[], pa.Table] | None
    rows: int | None = None
    copies: int = 1
    only_scores: bool = False

    def write_data(self, folder: Path, rows: int | None) -> None:
        if self.source:
            sources.write_source(self.source, folder, rows or self.rows, self.copies)
        else:
            click_log.write(folder, rows or _CLICKS)

    def save_model(
        self, folder: Path, rows: int | None, place: str | Container, conf: Mapping[str, str]
    ) -> Path:
        """Trains in a session of its own. Both sides load the folder that this returns."""
        data, output = folder / "training", folder / "trained"
        replace(self, copies=1).write_data(data, rows)
        if not submit(self.program, data, output, place, conf, "ours"):
            raise SparkDistError(f"the job {self.program} passed its container's limit")
        return output / "model"


_ORDINARY = {
    "churn": Job("churn", sources.flights),
    "boosting": Job("boosting", sources.flights),
    "tuned": Job("tuned", sources.flights),
    "segments": Job("segments", sources.images),
    "forest": Job("forest", sources.images),
    "text": Job("text", sources.words),
}
JOBS = {
    **_ORDINARY,
    "topics": Job("topics", sources.words),
    "stepwise": Job("stepwise", sources.flights, copies=4),
    "elbow": Job("elbow", sources.flights),
    "formula": Job("formula", sources.flights),
    "churn-x10": Job("churn", sources.flights, copies=10),
    "boosting-x10": Job("boosting", sources.flights, copies=10),
    "200-stages": Job("many_stages", sources.flights, rows=25_000),
    "1000-rows": Job("churn", sources.flights, rows=1_000),
    "clicks": Job("clicks", None),
    "clicks-boosting": Job("clicks_boosting", None),
    "nightly": Job("save_churn", sources.flights, copies=20, only_scores=True),
    "nightly-trees": Job("save_boosting", sources.flights, copies=20, only_scores=True),
    "nightly-forest": Job("save_forest", sources.flights, copies=4, only_scores=True),
    "nightly-text": Job("save_text", sources.words, copies=20, only_scores=True),
    "nightly-200-stages": Job("save_products", sources.flight_products, 25_000, only_scores=True),
    "nightly-1000-rows": Job("save_churn", sources.flights, rows=1_000, only_scores=True),
    **{f"first/{name}": Job(name, sources.flights) for name in first_fits.PROGRAMS},
}


def compare(
    names: Sequence[str],
    place: str | Container,
    conf: Mapping[str, str],
    rows: int | None = None,
    folder: str | None = None,
    sides: Sequence[Side] = ("stock", "ours", "floor"),
    repeats: int = 1,
) -> dict[str, dict[str, Run | None]]:
    """Each job's median run, by side. The files go in `folder`, which executors must see."""
    results: dict[str, dict[str, Run | None]] = {}
    for name in names:
        job = JOBS[name]
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            data = Path(scratch, "data")
            job.write_data(data, rows)
            program: str | Path = job.program
            if job.only_scores:
                program = job.save_model(Path(scratch), rows, place, conf)
            runs: dict[Side, list[Run | None]] = {
                side: [] for side in sides if side != "floor" or name in without_ml.PROGRAMS
            }
            # The sides take turns, so that a slow spell of the machine falls on all of them.
            for turn, side in itertools.product(range(repeats), runs):
                run = submit(program, data, Path(scratch, f"{side}-{turn}"), place, conf, side)
                runs[side].append(run)
                outcome = f"{run['seconds']:.1f} s" if run else "killed"
                print(f"jobs/{name}, {side}: {outcome}", file=sys.stderr)
            results[name] = {side: _median(own) for side, own in runs.items()}
    return results


def _median(runs: Sequence[Run | None]) -> Run | None:
    """None if any was killed."""
    ended = sorted(filter(None, runs), key=lambda run: run["seconds"])
    return ended[len(ended) // 2] if len(ended) == len(runs) else None


def describe(results: Mapping[str, Mapping[str, Run | None]]) -> str:
    times, memory, quality, ratios = [], [], [], {}
    for name, sides in results.items():
        for side, run in sides.items():
            memory.append([name, side, *(_memory(run) if run else ["killed", "", "", ""])])
        stock, ours = sides.get("stock"), sides.get("ours")
        if stock and ours:
            ratios[name] = stock["seconds"] / ours["seconds"]
        pair = [_seconds(run) if run else {} for run in (stock, ours)]
        for step in pair[0] | pair[1]:
            times.append([name * (step == "all"), step, *_times(*(one.get(step) for one in pair))])
        if floor := sides.get("floor"):
            times.append(
                ["", "floor", *_times(stock["seconds"] if stock else None, floor["seconds"])]
            )
        pair = [run["quality"] if run else {} for run in (stock, ours)]
        for metric in pair[0] | pair[1]:
            quality.append([name, metric, *(f"{one[metric]:.6f}" if one else "" for one in pair)])
    parts = [
        table(["job", "step", "stock s", "ours s", "ratio"], times),
        table(["job", "side", "route", "peak MiB", "Python MiB", "spilled MiB"], memory),
        table(["job", "quality", "stock", "ours"], quality),
    ]
    if ratios.keys() >= _ORDINARY.keys():
        mean = statistics.geometric_mean(ratios[name] for name in _ORDINARY)
        parts.append(f"Geometric mean of {', '.join(_ORDINARY)}: {mean:.1f}x")
    return "\n\n".join(parts)


def _seconds(run: Run) -> dict[str, float]:
    afterwards = {f"afterwards: {name}": one for name, one in run["afterwards"].items()}
    with_start = {"with Spark's start": run["wall_seconds"]}
    return {"all": run["seconds"], **run["steps"], **afterwards, **with_start}


def _memory(run: Run) -> list[str]:
    sizes = run["peak_memory"], run["python_memory"], run["spilled_bytes"]
    return [run["route"], *(f"{size >> 20:,}" for size in sizes)]


def _times(stock: float | None, ours: float | None) -> list[str]:
    ratio = f"{stock / ours:.1f}x" if stock and ours and ours >= 0.01 else ""
    return [*("" if one is None else f"{one:.2f}" for one in (stock, ours)), ratio]
