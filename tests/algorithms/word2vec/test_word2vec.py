"""Word2Vec without Spark, against plain loops and planted structure."""

import contextlib
import heapq
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from scipy.special import expit

from spark_dist.algorithms.word2vec import kernels, model, training, vocabulary
from spark_dist.algorithms.word2vec.sentences import Sentences, in_rounds
from spark_dist.algorithms.word2vec.vocabulary import MAX_DEPTH, HuffmanTree
from spark_dist.collective import Group
from spark_dist.engines import Budget, WorkingMemoryError, working_memory
from spark_dist.engines.tables import Strings, Table, Tokens, Workspace
from spark_dist.errors import DataError, UnsupportedError
from spark_dist.utils.snapshots import Snapshots
from tests.support.ranks import make_engine, on_ranks

NAMES = pa.array(map(str, range(3000)), pa.large_string())
DOCUMENTS = st.lists(st.lists(st.integers(0, 7), max_size=9), max_size=12)


def planted(count, topics=10, each=40):
    """Documents of 12 words. Word w is of topic w % topics, and a fifth of them are noise."""
    draws = np.random.default_rng(0)
    own = np.where(draws.random((count, 12)) < 0.8, *draws.integers(topics, size=(2, count, 1)))
    return own + topics * (each ** draws.random((count, 12)) - 1).astype(int)


def tokens(documents):
    codes = np.array([word for document in documents for word in document], np.int32)
    starts = np.cumsum([0, *map(len, documents)])
    return Tokens(Strings(codes, NAMES), starts, np.zeros(len(documents), bool))


def fit(documents, ranks=1, threads=1, snapshots=lambda rank: Snapshots(), **options):
    """Of three or more ranks, the first has no documents."""
    options = training.Options(**{"vector_size": 12, "min_count": 1, **options})
    empty = int(ranks > 2)

    def work(group):
        own = [] if group.rank < empty else documents[group.rank - empty :: ranks - empty]
        batches = [tokens(own[at : at + 700]) for at in range(0, len(own), 700)]
        with contextlib.closing(make_engine("numpy")) as engine:
            engine.use_threads(threads)
            corpus = training.Corpus(lambda: batches, engine)
            return training.fit(corpus, group, options, snapshots=snapshots(group.rank))

    first, *others = on_ranks(work, ranks)
    assert all(np.array_equal(first.vectors, other.vectors) for other in others)
    return first


def separation(result):
    """The mean cosine of words of one topic, less that of words of different topics."""
    topics = np.array(result.words.to_pylist(), int)[:, None] % 10
    cosines, alike = 1 - pdist(result.vectors, "cosine"), pdist(topics) == 0
    return cosines[alike].mean() - cosines[~alike].mean()


def path_of(tree, node):
    while node < len(tree.parents) - 1:
        yield tree.parents[node], tree.branches[node]
        node = tree.parents[node]


def as_lists(sentences):
    return [one.tolist() for one in np.split(sentences.words, sentences.starts[1:])[:-1]]


@pytest.fixture
def in_parallel(monkeypatch):
    """Small corpora are shared among ranks and threads too."""
    monkeypatch.setattr(training, "WORDS_PER_THREAD", 1000)


@given(st.lists(st.integers(1, 2**40), min_size=1, max_size=30))
def test_the_tree_is_an_optimal_prefix_code(counts):
    counts = sorted(counts, reverse=True)
    tree, heap, optimum = HuffmanTree.of(np.array(counts)), sorted(counts), 0
    while len(heap) > 1:
        optimum += (joined := heapq.heappop(heap) + heapq.heappop(heap))
        heapq.heappush(heap, joined)
    paths = [tuple(path_of(tree, word)) for word in range(len(counts))]
    assert sum(count * len(path) for count, path in zip(counts, paths, strict=True)) == optimum
    assert len({tuple(branch for _, branch in path) for path in paths}) == len(counts)


def test_the_kernel_is_sgd_on_the_hierarchical_softmax():
    draws, tree = np.random.default_rng(0), HuffmanTree.of(np.array([40, 20, 9, 4, 2, 1]))
    words, starts = draws.integers(5, size=20, dtype=np.int32), np.array([0, 1, 8, 20])
    reaches = draws.integers(1, 4, 20, np.int32)
    model = draws.normal(0, 0.6, (11, 32)).astype(np.float32)
    first, expected, touched = model.copy(), model.astype(float), np.zeros(11, np.uint8)
    for center, word in enumerate(words):
        sentence = np.searchsorted(starts, center, "right")
        for other in range(*starts[sentence - 1 : sentence + 1]):
            if 0 < abs(other - center) <= reaches[center]:
                vector = expected[words[other]].copy()
                for node, branch in path_of(tree, word):
                    logit = vector @ expected[node]
                    step = (0.05 - 0.001 * center) * (branch - expit(logit)) * (abs(logit) < 6)
                    expected[words[other]] += step * expected[node]
                    expected[node] += step * vector
    scratch = (np.empty(MAX_DEPTH, kind) for kind in (np.int64, *[np.float32] * 3))
    lookups = tree.parents, tree.branches, kernels.sigmoid_table(1 << 20)
    kernels.skip_gram(words, starts, reaches, 0.05, -0.001, *lookups, model, touched, *scratch)
    assert_allclose(model, expected, atol=1e-5)
    assert_array_equal(touched, (model != first).any(axis=1))


@given(DOCUMENTS, st.integers(1, 5), st.integers(1, 7))
def test_sentences_are_cut_as_in_mllib_and_each_is_in_one_round(documents, length, rounds):
    known = [[word for word in document if word < 6] for document in documents]
    expected = [one[at : at + length] for one in known for at in range(0, len(one), length)]
    batches = [
        Sentences.of(tokens(documents[at : at + 3]), NAMES[:6], length) for at in (0, 3, 6, 9)
    ]
    edges = np.linspace(0, sum(map(len, known)), rounds + 1).astype(int)
    parts = list(in_rounds(batches, edges))
    assert len(parts) == rounds and [one for part in parts for one in as_lists(part)] == expected


@given(DOCUMENTS)
def test_mean_vectors(documents):
    vectors, column = np.random.default_rng(0).random((6, 3), np.float32), tokens(documents)
    words = np.where(column.terms.codes < 6, column.terms.codes, -1)
    padded = np.vstack([vectors, np.zeros((2, 3))])
    expected = [padded[one].sum(axis=0) / max(len(one), 1) for one in documents]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model, "_SCRATCH_VALUES", 12)
        found = model.mean_vectors(vectors, words, column.starts)
    assert_allclose(found, np.reshape(expected, (-1, 3)), atol=1e-15)


def test_a_small_corpus_gives_the_same_bits_on_any_layout():
    documents = planted(300)
    expected = fit(documents, min_count=3)
    assert_array_equal(fit(documents[::-1], 3, 2, min_count=3).vectors, expected.vectors)
    counts = np.bincount(documents.ravel())
    found = counts[np.array(expected.words.to_pylist(), int)]
    assert_array_equal(found, np.sort(counts[counts >= 3])[::-1])


@pytest.mark.parametrize(("ranks", "threads"), [(1, 2), (3, 1), (2, 4)])
def test_ranks_and_threads_keep_the_quality(in_parallel, ranks, threads):
    documents = planted(6000)
    alone, shared = fit(documents), fit(documents, ranks, threads)
    assert not np.array_equal(alone.vectors, shared.vectors)
    assert separation(shared) > 0.95 * separation(alone) > 0.3
    assert_array_equal(fit(documents, ranks, threads).vectors, shared.vectors)


def test_more_ranks_than_the_corpus_is_worth_lose_nothing(monkeypatch):
    monkeypatch.setattr(training, "WORDS_PER_THREAD", 1000)
    documents = planted(300)
    assert_array_equal(fit(documents, 4).vectors, fit(documents, 7).vectors)


def test_a_fit_resumes(in_parallel, monkeypatch):
    monkeypatch.setattr(training, "_ROUNDS_PER_CHECKPOINT", 5)
    documents, taken = planted(3000), []
    whole = fit(documents, 2, max_iter=2, snapshots=lambda _: Snapshots(None, taken.append))
    states = [saved for saved in taken if "state" in saved]
    for saved in (taken[0], states[0], states[-1]):
        resumed = fit(documents, 2, max_iter=2, snapshots=lambda _, saved=saved: Snapshots(saved))
        assert_array_equal(resumed.vectors, whole.vectors)
    for ranks in (1, 4):
        elsewhere = fit(documents, ranks, max_iter=2, snapshots=lambda _: Snapshots(states[1]))
        assert separation(elsewhere) == pytest.approx(separation(whole), rel=0.05)


def test_one_word_and_no_passes_leave_the_start():
    start = fit([[4, 4, 4]], max_iter=0).vectors
    assert start.shape == (1, 12) and 0 < abs(start).max() <= 0.5 / 12
    assert_array_equal(fit([[4, 4, 4], []], 3).vectors, start)


def test_refusals(monkeypatch):
    for documents, least in (([[], []], 0), ([[1, 2]], 2)):
        with pytest.raises(DataError, match=f"vocabulary is empty.* which is {least}"):
            fit(documents, 2, min_count=least)
    with pytest.raises(UnsupportedError, match="null word"):
        fit([[1, -1]])
    with pytest.raises(UnsupportedError, match="2 words of 100,000,000 numbers"):
        fit([[1, 2]], vector_size=10**8)
    monkeypatch.setattr(vocabulary, "MAX_WORDS", 1)
    with pytest.raises(UnsupportedError, match="Raise minCount"):
        fit([[1, 2]])


def test_it_stays_within_its_memory(in_parallel, monkeypatch, tmp_path):
    """The documents are spilled, and there is room for fewer copies than threads."""
    documents = np.random.default_rng(0).integers(3000, size=(1000, 8))
    options, model_bytes = training.Options(200, 1, 1, max_iter=2), 4 * 200 * 5600
    fit(documents[:300], threads=2)  # loads the compiled kernels

    def peak_under(limit):
        def room():
            return limit - tracemalloc.get_traced_memory()[0]

        monkeypatch.setattr(working_memory, "room_under_cap", room)
        with contextlib.closing(make_engine("numpy")) as engine:
            engine.use_threads(8)
            workspace = Workspace(engine, engine, Budget(0, None, str(tmp_path)))
            table = Table(workspace, [{"words": tokens(one)} for one in np.split(documents, 4)])
            assert workspace.spilled_bytes
            tracemalloc.start()
            try:
                snapshots = Snapshots(None, lambda _: None)
                training.fit_column(table, Group(), "words", options, snapshots=snapshots)
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

    assert peak_under(7 * model_bytes) <= 7 * model_bytes < peak_under(100 * model_bytes)
    with pytest.raises(WorkingMemoryError, match=r"Word2Vec with 2,\d+ words needs"):
        peak_under(2 * model_bytes)
