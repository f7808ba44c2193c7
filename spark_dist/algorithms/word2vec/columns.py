"""A column of documents as a column of vectors, in the form in which Spark stores them."""

import numpy as np

from spark_dist.algorithms.word2vec.word_vectors import mean_vectors
from spark_dist.engines.tables import Tokens, Vectors


def document_vectors(vectors: np.ndarray, words: np.ndarray, column: Tokens) -> Vectors:
    """The `mean_vectors` of a column. Spark stores only an empty document's as sparse."""
    means, has_words = mean_vectors(vectors, words, column.starts), np.diff(column.starts) > 0
    if has_words.all():
        return Vectors.of(means)
    entries = np.broadcast_to(has_words[:, None], means.shape)
    return Vectors(means, column.is_null, sparse_below=1, entries=entries)
