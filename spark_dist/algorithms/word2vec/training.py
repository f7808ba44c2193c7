"""Word2Vec as MLlib defines it: skip-gram with a hierarchical softmax, by SGD.

For each word w, and each word c within a random reach of up to `window`, it raises

    log P(w | c) = Σ log σ(± v_c · u_n)

over the nodes n on the path to w in a Huffman tree. The learning rate falls linearly to 0.

Every thread of every rank trains its own copy of the model on its own sentences, and the copies are
merged after each short round. A corpus that is too small for its ranks is trained by rank 0.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from spark_dist.algorithms.distributed import Progress, from_rank_zero, silent
from spark_dist.algorithms.features.counting import Counts
from spark_dist.algorithms.word2vec import kernels
from spark_dist.algorithms.word2vec.model import Word2VecModel
from spark_dist.algorithms.word2vec.replicas import Replicas
from spark_dist.algorithms.word2vec.sentences import Sentences, in_rounds
from spark_dist.algorithms.word2vec.vocabulary import MAX_DEPTH, HuffmanTree, learn_vocabulary
from spark_dist.collective import Group
from spark_dist.engines import Engine, free_memory, require_memory
from spark_dist.engines.cpu.jit.simd import WIDE_LANES, padded
from spark_dist.engines.tables import Table, Tokens
from spark_dist.errors import DataError, SettingError
from spark_dist.stages import InvalidValue, Params
from spark_dist.utils.snapshots import NO_SNAPSHOTS, Snapshots

WORDS_PER_THREAD = 50_000
"""A corpus gets no more threads than it has of these, over all ranks."""

# More copies, and longer rounds, merge less well. Shorter rounds spend longer merging.
_ROUNDS_PER_COPY, _LEAST_WORDS_PER_ROUND, _MOST_WORDS_PER_ROUND = 32, 1_000, 50_000
_ROUNDS_PER_CHECKPOINT = 256
# The model changes fastest at first, so the first pass's rounds start short: this is the power of
# the share of its rounds that gives the share of its words.
_GROWTH = 2
# MLlib lowers its rate after every so many words of a pass, and so never for a shorter corpus.
_WORDS_AT_FULL_RATE = 10_000
_LEAST_RATE_SHARE = 1e-4
# Besides the threads' copies: the merged model, its checkpoint and that one's pickle.
_OTHER_COPIES = 3
_OTHER_BYTES = 64 << 20


@dataclass(frozen=True)
class Options:
    """MLlib's Params."""

    vector_size: int = 100
    window: int = 5
    min_count: int = 5
    max_iter: int = 1
    step_size: float = 0.025
    max_sentence_length: int = 1000
    seed: int = 0

    @classmethod
    def of(cls, params: Params) -> "Options":
        return cls(
            vector_size=params.integer("vectorSize"),
            window=params.integer("windowSize"),
            min_count=params.integer("minCount"),
            max_iter=params.integer("maxIter"),
            step_size=params.number("stepSize"),
            max_sentence_length=params.integer("maxSentenceLength"),
            seed=params.integer("seed"),
        )


@dataclass(frozen=True)
class Corpus:
    """A rank's documents. `batches` reads them anew, and `engine` has the host's threads."""

    batches: Callable[[], Iterable[Tokens]]
    engine: Engine


class _State(NamedTuple):
    """A checkpoint, after `done` rounds in all, of which a pass has `rounds`."""

    done: int
    rounds: int
    model: np.ndarray


def fit(
    corpus: Corpus,
    group: Group,
    options: Options,
    progress: Progress = silent,
    snapshots: Snapshots = NO_SNAPSHOTS,
) -> Word2VecModel:
    """Every rank returns the model."""
    vocabulary = snapshots.once(
        "vocabulary",
        lambda: learn_vocabulary(corpus.batches(), group, options.min_count, options.vector_size),
    )

    def sentences() -> Iterator[Sentences]:
        for batch in corpus.batches():
            yield Sentences.of(batch, vocabulary.strings, options.max_sentence_length)

    def train(read: Callable[[], Iterable[Sentences]], ranks: Group) -> np.ndarray:
        return _Training(read, corpus.engine, ranks, vocabulary, options).run(progress, snapshots)

    if vocabulary.counts.sum() >= max(2, group.size) * WORDS_PER_THREAD:
        return Word2VecModel(vocabulary.strings, train(sentences, group))
    parts = group.gather_object(Sentences.joined(list(sentences())))
    whole = Sentences.joined(parts).sorted() if parts else None
    vectors = train(lambda: [whole], Group()) if whole else np.empty(0)
    return Word2VecModel(vocabulary.strings, from_rank_zero(group, vectors))


def fit_column(
    table: Table,
    group: Group,
    column: str,
    options: Options,
    progress: Progress = silent,
    snapshots: Snapshots = NO_SNAPSHOTS,
) -> Word2VecModel:
    """As `fit`, for a table's column of tokens."""

    def batches() -> Iterator[Tokens]:
        return (cast(Tokens, tokens) for (tokens,) in table.read([column]))

    try:
        return fit(Corpus(batches, table.workspace.host), group, options, progress, snapshots)
    except InvalidValue as invalid:
        raise DataError(f"column '{column}' {invalid.words}") from None


class _Training:
    """The passes of one fit. `read` gives this rank's sentences anew."""

    def __init__(
        self,
        read: Callable[[], Iterable[Sentences]],
        engine: Engine,
        group: Group,
        vocabulary: Counts,
        options: Options,
    ) -> None:
        self._read, self._engine, self._group, self._options = read, engine, group, options
        self._seed, self._size = options.seed % 2**64, len(vocabulary.strings)
        self._all_words = int(vocabulary.counts.sum())
        self._shape = 2 * self._size - 1, padded(options.vector_size, WIDE_LANES)
        self._threads = self._count_threads()
        self._sigmoids = kernels.sigmoid_table()
        self._tree = HuffmanTree.of(vocabulary.counts[0])

    def run(self, progress: Progress, snapshots: Snapshots) -> np.ndarray:
        options, group = self._options, self._group
        own_words = self._all_words
        if group.size > 1:
            own_words = sum(len(batch.words) for batch in self._read())
        done, rounds, first = snapshots.get("state") or self._initial(own_words)
        replicas = Replicas(first, self._threads, self._engine, group)
        del first
        for epoch in range(done // rounds, options.max_iter):
            edges = np.linspace(0, 1, rounds + 1) ** (1 if epoch else _GROWTH)
            parts = in_rounds(self._shuffled(epoch), (edges * own_words).astype(np.int64))
            for number, part in enumerate(parts, epoch * rounds):
                if number < done:
                    continue
                passes = epoch + edges[number % rounds :][:2]
                self._train_round(part, number, passes, replicas)
                replicas.merge()
                progress("train", number + 1, None)
                is_due = not (number + 1) % rounds or not (number + 1) % _ROUNDS_PER_CHECKPOINT
                is_last = number + 1 == rounds * options.max_iter
                if is_due and not is_last and group.rank == 0 and snapshots.is_recording:
                    snapshots.save("state", _State(number + 1, rounds, replicas.model.copy()))
        vectors = replicas.model[: self._size, : options.vector_size].copy()
        if not np.isfinite(vectors).all():
            raise SettingError(
                f"the vectors overflowed. Lower stepSize from {options.step_size:g}."
            )
        return vectors

    def _count_threads(self) -> int:
        """As many as the corpus is worth and the memory holds."""
        budget, each = self._engine.budget, 4 * math.prod(self._shape)
        others = _OTHER_COPIES * each + min(_OTHER_BYTES, 64 * self._all_words)
        require_memory(budget, others + each, f"Word2Vec with {self._size:,} words")
        worth = self._all_words // WORDS_PER_THREAD // self._group.size
        return max(
            1, int(min(self._engine.num_threads, worth, (free_memory(budget) - others) / each))
        )

    def _initial(self, own_words: int) -> _State:
        size = self._options.vector_size
        model = np.zeros(self._shape, np.float32)
        draws = np.random.default_rng([self._seed, 0]).random((self._size, size), np.float32)
        draws -= 0.5
        np.divide(draws, size, out=model[: self._size, :size])
        busiest = int(self._group.all_reduce(own_words // self._threads, "max"))
        wanted = _ROUNDS_PER_COPY * int(self._group.all_reduce(self._threads))
        words = min(max(busiest // wanted, _LEAST_WORDS_PER_ROUND), _MOST_WORDS_PER_ROUND)
        return _State(0, max(1, busiest // words), model)

    def _shuffled(self, epoch: int) -> Iterator[Sentences]:
        draws = np.random.default_rng([self._seed, 1, epoch, self._group.rank])
        return (batch.take(draws.permutation(len(batch))) for batch in self._read())

    def _train_round(
        self, part: Sentences, number: int, passes: np.ndarray, replicas: Replicas
    ) -> None:
        """`passes` are those over the corpus at the round's start and at its end."""
        first_rate, last_rate = map(self._rate, passes.tolist())

        def train(thread: int) -> None:
            least, most = (len(part.words) * edge // self._threads for edge in (thread, thread + 1))
            own = part.between(least, most)
            draws = np.random.default_rng([self._seed, 2, number, self._group.rank, thread])
            kernels.skip_gram(
                own.words,
                own.starts,
                draws.integers(1, self._options.window, len(own.words), np.int32, endpoint=True),
                first_rate,
                (last_rate - first_rate) / max(1, len(own.words)),
                self._tree.parents,
                self._tree.branches,
                self._sigmoids,
                replicas.copies[thread],
                replicas.touched[thread],
                np.empty(MAX_DEPTH, np.int64),
                np.empty(MAX_DEPTH, np.float32),
                np.empty(MAX_DEPTH, np.float32),
                np.empty(self._shape[1], np.float32),
            )

        self._engine.run_threads([partial(train, thread) for thread in range(self._threads)])

    def _rate(self, passes: float) -> float:
        decays = self._all_words > _WORDS_AT_FULL_RATE
        share = 1 - passes / self._options.max_iter if decays else 1.0
        return self._options.step_size * max(share, _LEAST_RATE_SHARE)
