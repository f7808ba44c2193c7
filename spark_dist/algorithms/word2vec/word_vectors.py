"""Documents' vectors, as MLlib's `Word2VecModel.transform` gives them. It needs only NumPy."""

import numpy as np

_SCRATCH_VALUES = 1 << 18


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
