"""Draws site/images/jobs.svg and fits.svg from site/benchmarks.md, where the figures stand."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

SITE = Path(__file__).parent / "site"
COLORS = ("#999999", "#0072b2")
JOBS = {
    "`churn`": "Logistic pipeline",
    "`boosting`": "Boosting",
    "`tuned`": "Tuned pipeline",
    "`segments`": "PCA and k-means",
    "`forest`": "Random forest",
    "`text`": "Text classification",
    "`topics`": "LDA and Word2Vec",
}

Table = list[dict[str, str]]


def table_under(heading: str, column: str) -> Table:
    """The first table after the heading that has this column."""
    section = (SITE / "benchmarks.md").read_text().partition(f"# {heading}\n")[2]
    lines = re.search(rf"^\|.* {column} \|.*\n(\|.*\n)+", section, re.MULTILINE)[0].splitlines()
    heads, _, *body = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return [dict(zip(heads, row, strict=True)) for row in body]


def draw(file: str, rows: dict[str, dict[str, str]], sides: dict[str, str], **labels: str) -> None:
    """A pair of bars for each row. `sides` has their columns, and their names in the legend."""
    figure, axes = plt.subplots(figsize=(7, 0.5 * len(rows) + 0.5), layout="constrained")
    for offset, (column, name), color in zip((-0.2, 0.2), sides.items(), COLORS, strict=True):
        places = [at + offset for at in range(len(rows))]
        seconds = [float(row[column]) for row in rows.values()]
        bars = axes.barh(places, seconds, 0.4, color=color, label=name)
    axes.bar_label(bars, [f"{row['Ratio']} faster" for row in rows.values()], padding=3)
    axes.set(ylim=(len(rows) - 0.5, -0.5), **labels)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(SITE / "images" / file, metadata={"Date": None})


if __name__ == "__main__":
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": ""})
    jobs = table_under("Whole jobs", "Ratio")
    draw(
        "jobs.svg",
        {JOBS[row["Job"]]: row for row in jobs if row["Job"] in JOBS},
        {"Stock s": "Stock Spark", "Ours s": "spark_dist"},
        title="Unchanged programs on two cores",
        xlabel="seconds for the whole job",
    )
    shape = "400,000 \N{MULTIPLICATION SIGN} 256"
    draw(
        "fits.svg",
        {row["Case"]: row for row in table_under(shape, "Ratio")},
        {"MLlib s": "MLlib", "Ours s": "spark_dist"},
        title=shape,
        xlabel="seconds for a fit",
    )
