"""Many texts are split by their bytes, and a few by the regular expression. Both must agree."""

import itertools
import random

import numpy as np
import pytest

from spark_dist.algorithms.features.text.splitting import ByteSplitter
from spark_dist.algorithms.features.text.tokenizers import Tokenize
from spark_dist.engines.tables import Strings, arrow

_DRAWS = random.Random(0)
TEXTS = [
    *("", " ", "a", " a", "a ", "é", ""),
    *("".join(_DRAWS.choices("aB1  ,.+\n\0éΣİ\x85\U0001f600", k=at % 12)) for at in range(60)),
]
CLASSES = [r"\s", r"\W", r"\w", "[^a-z]", "[, ]", ",", r"\p{Punct}", r"\x2c"]
OTHERS = [".", r"\+", "é", r"[\x85,]", r"\u00e9", ", ", r"\s|,"]


def terms_of(tokenize, texts):
    column = Strings(*arrow.dictionary_encode(arrow.of_texts(texts)))
    found = tokenize.apply(column)
    terms = np.array([*found.terms.values, None], object)[found.terms.codes].tolist()
    return [terms[start:end] for start, end in itertools.pairwise(found.starts)]


@pytest.mark.parametrize("characters", CLASSES + OTHERS)
def test_many_texts_give_each_one_its_own_terms(characters):
    for more, gaps, least in itertools.product(("", "+"), (True, False), (0, 1, 2)):
        tokenize = Tokenize(characters + more, gaps, least != 2, least)
        apart = (terms_of(tokenize, TEXTS[at : at + 17]) for at in range(0, len(TEXTS), 17))
        assert terms_of(tokenize, TEXTS) == [*itertools.chain(*apart)], tokenize
    assert bool(ByteSplitter.of(characters, gaps=True, drops_empty=True)) == (characters in CLASSES)


def test_texts_without_terms():
    assert terms_of(Tokenize(r"\W+", True, True, 1), [" ", ""] * 20) == [[]] * 40
    assert terms_of(Tokenize(r"\s", True, True, 0), [" ", ""] * 20) == [[], [""]] * 20
    assert terms_of(Tokenize(r"\s", True, True, 0), [" "] * 40) == [[]] * 40
