"""Documents' vectors, as MLlib's `Word2VecModel.transform` gives them."""

import numpy as np

from spark_dist.engines.tables import Tokens, Vectors

_SCRATCH_VALUES = 1 << 18


def document_vectors(vectors: np.ndarray, words: np.ndarray, column: Tokens) -> Vectors:
    """The `mean_vectors` of a column. Spark stores only an empty document's as sparse."""
    means, has_words = mean_vectors(vectors, words, column.starts), np.diff(column.starts) > 0
    if has_words.all():
        return Vectors.of(means)
    entries = np.broadcast_to(has_words[:, None], means.shape)
    return Vectors(means, column.is_null, sparse_below=1, entries=entries)


def mean_vectors(vectors: np.ndarray, words: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The mean of each document's word vectors, in float64.

    Document i has the `words` from `starts[i]` to `starts[i + 1]`, as rows of `vectors`. An unknown
    word is -1, and counts as a vector of zeros. An empty document gives zeros.
    """
    lengths = np.diff(starts)
    sums = np.zeros((len(lengths), vectors.shape[1]))
    known = starts[0] + np.flatnonzero(words[starts[0] : starts[-1]] >= 0)
    step = max(1, _SCRATCH_VALUES // vectors.shape[1])
    for at in range(0, len(known), step):
        some = known[at : at + step]
        documents, firsts = np.unique(np.searchsorted(starts, some, "right") - 1, return_index=True)
        sums[documents] += np.add.reduceat(vectors[words[some]].astype(float), firsts)
    sums *= 1 / np.maximum(lengths, 1)[:, None]
    return sums
