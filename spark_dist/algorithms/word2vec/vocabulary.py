"""The words that Word2Vec learns, and their Huffman tree."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from spark_dist.algorithms.features import counting
from spark_dist.algorithms.features.counting import Counts
from spark_dist.algorithms.word2vec.kernels import join_nodes
from spark_dist.collective import Group
from spark_dist.engines.tables import Tokens
from spark_dist.engines.tables.table import merge_pairwise
from spark_dist.errors import DataError, UnsupportedError
from spark_dist.stages.steps import refuse_nulls

MAX_WORDS = 1 << 23
MAX_VALUES = 1 << 27
MAX_DEPTH = 96
"""A deeper Huffman tree would need counts past 2⁶³, since they grow as Fibonacci's numbers do."""


@dataclass(frozen=True)
class HuffmanTree:
    """Each node's parent, and which branch of it the node is. Words are first, the root last."""

    parents: np.ndarray
    branches: np.ndarray

    @classmethod
    def of(cls, counts: np.ndarray) -> "HuffmanTree":
        """`counts` descend."""
        weights = np.append(counts, np.zeros(len(counts) - 1, np.int64))
        tree = cls(np.zeros(len(weights), np.int32), np.zeros(len(weights), np.uint8))
        join_nodes(weights, tree.parents, tree.branches)
        return tree


def learn_vocabulary(
    batches: Iterable[Tokens], group: Group, min_count: int, vector_size: int
) -> Counts:
    """The words of all ranks that occur at least `min_count` times, the most frequent first."""
    own = merge_pairwise(_counts_of(batches), Counts.merge)
    totals = counting.total_counts(own, group)
    kept = totals.take(np.flatnonzero(totals.counts[0] >= min_count))
    size = int(group.all_reduce(len(kept.strings)))
    if not size:
        raise DataError(
            f"the vocabulary is empty: no word occurs minCount times, which is {min_count}"
        )
    if size > MAX_WORDS or size * vector_size > MAX_VALUES:
        raise UnsupportedError(
            f"{size:,} words of {vector_size:,} numbers are more than the {MAX_WORDS:,} words or "
            f"{MAX_VALUES:,} numbers that a model may hold. Raise minCount, or lower vectorSize."
        )
    ordered = counting.gather_counts(kept, group).by_frequency(descending=True, as_in_java=True)
    return group.broadcast_object_list([ordered])[0]


def _counts_of(batches: Iterable[Tokens]) -> Iterable[Counts]:
    yield Counts.empty(1)
    for batch in batches:
        refuse_nulls(batch)
        if batch.terms.is_null.any():
            raise UnsupportedError("a document has a null word, which MLlib would count as a word")
        yield Counts.of(batch.terms).merge(Counts.empty(1))
