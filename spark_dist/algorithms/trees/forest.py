"""Random forests, and single trees: independent trees on samples of the rows and features."""

from dataclasses import dataclass, replace

import numpy as np

from spark_dist.algorithms.base import ColumnMetadata
from spark_dist.algorithms.distributed import Progress, silent
from spark_dist.algorithms.trees.binned.table import Labels, Table
from spark_dist.algorithms.trees.ensemble import Ensemble
from spark_dist.algorithms.trees.grower import FitTarget, Grower
from spark_dist.algorithms.trees.labels import summarize_labels
from spark_dist.algorithms.trees.options import TreeOptions
from spark_dist.algorithms.trees.tree import Tree
from spark_dist.collective import Group
from spark_dist.engines import Rows, free_memory
from spark_dist.engines.binned import Targets
from spark_dist.stages.operations import check_thresholds
from spark_dist.utils.snapshots import NO_SNAPSHOTS, Snapshots

# Trees that grow together share their collectives. Each needs five bytes for every row.
_WALK_BYTES = 32 << 20
_MAX_TREES_PER_BATCH = 32
# Room for the gathered rows as they arrive and when joined, and then for growing trees on them.
_GATHERED_COPIES = 4


@dataclass(frozen=True)
class Options(TreeOptions):
    """The hyperparameters of a random forest or a single decision tree.

    `classes` comes from the label's metadata; `thresholds` counts the user's thresholds. With
    `lone`, the model is a single tree, whose raw prediction is its leaf's class weights; a forest's
    trees give class proportions.
    """

    lone: bool = False
    trees: int = 1
    bootstrap: bool = False
    classes: int | None = None
    thresholds: int | None = None

    def with_metadata(self, metadata: ColumnMetadata) -> "Options":
        return replace(super().with_metadata(metadata), classes=metadata.classes)


def fit(
    rows: Rows,
    group: Group,
    options: Options,
    progress: Progress = silent,
    snapshots: Snapshots = NO_SNAPSHOTS,
) -> Ensemble:
    regression = options.impurity == "variance"
    if options.feature_subset.lower() == "auto":
        usual = "onethird" if regression else "sqrt"
        options = replace(options, feature_subset="all" if options.trees == 1 else usual)
    table = Table.of(rows, group, options, snapshots)
    labels = snapshots.once("labels", lambda: summarize_labels(table, group))
    classes = 0 if regression else max(int(labels.largest) + 1, options.classes or 0)
    check_thresholds(options.thresholds, classes)
    if options.bootstrap or options.subsampling_rate < 1:
        table.number_copies(group)
    by_tree = _shares_out_trees(table, group, options)
    if by_tree:
        table = table.gathered(group)

    layout = Targets(None, None, 0 if regression else max(classes, 2), labels.weighted)

    def targets_of(own: Labels) -> Targets:
        label = own.label - labels.center if regression else own.label
        return layout._replace(weight=own.weight, label=label)

    targets = table.store.of(map(targets_of, table.labels))
    fit_target = FitTarget(targets, layout, labels.center, labels.spread)
    grower = Grower(table, Group() if by_tree else group, options, progress)
    height = int(table.heights.sum()) if by_tree else labels.most_rows
    together = max(1, min(_MAX_TREES_PER_BATCH, _WALK_BYTES // (5 * height)))

    def grow(numbers: range) -> list[Tree]:
        grown = grower.grow(numbers, fit_target, options.bootstrap) if numbers else []
        return [one.tree for one in grown]

    def grow_by_tree(numbers: range) -> list[Tree]:
        shares = group.all_gather_object(grow(numbers[group.rank :: group.size]))
        return [shares[at % group.size][at // group.size] for at in range(len(numbers))]

    trees = snapshots.get("trees") or ()
    while len(trees) < options.trees:
        numbers = range(len(trees), options.trees)
        if by_tree:
            trees += tuple(grow_by_tree(numbers[: together * group.size]))
        else:
            trees += tuple(grow(numbers[:together]))
        grower.count_nodes(sum(len(tree.child) - 1 for tree in trees))
        snapshots.save("trees", trees)
    if classes == 1:
        trees = tuple(replace(tree, stats=tree.stats[:, :1]) for tree in trees)
    return Ensemble(
        trees, (1.0,) * len(trees), rows.width, classes, "tree" if options.lone else "forest"
    )


def _shares_out_trees(table: Table, group: Group, options: Options) -> bool:
    """Whether every rank takes a copy of all the rows, and grows whole trees by itself.

    That spares the sums of histograms, and spreads the search for splits over the ranks.
    """
    if not 1 < group.size <= options.trees:
        return False
    budget = table.engine.budget
    room = min(options.histogram_bytes, budget.host, free_memory(budget) / _GATHERED_COPIES)
    sizes, rooms = np.array(group.all_gather(np.array([table.nbytes, room], float))).T
    return bool(sizes.sum() <= rooms.min())
