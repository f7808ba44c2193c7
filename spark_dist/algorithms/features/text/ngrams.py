"""`NGram`."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_dist.engines.tables import Strings, Tokens, arrow
from spark_dist.stages import FeatureStage, Operation, Params, Source, register
from spark_dist.stages.java import Code
from spark_dist.stages.steps import refuse_nulls


@register("NGram")
class NGram(FeatureStage):
    """Turns a document into its runs of `n` terms."""

    takes = gives = "tokens"
    reads_metadata = False

    @classmethod
    def check(cls, params: Params) -> None:
        params.integer("n", 1)

    def operation(self, params: Params, at: int, source: Source) -> "JoinTerms":
        return JoinTerms(params.integer("n", 1))


@dataclass(frozen=True)
class JoinTerms(Operation[Tokens]):
    """Joins each run of `n` terms with spaces. As in MLlib, a null term is written `null`."""

    n: int
    kind = "tokens"

    def apply(self, *columns: Tokens) -> Tokens:
        (column,) = columns
        refuse_nulls(column)
        counts = (np.diff(column.starts) - (self.n - 1)).clip(min=0)
        starts = np.append(0, counts.cumsum())
        firsts = np.arange(starts[-1]) + np.repeat(column.starts[:-1] - starts[:-1], counts)
        words = pa.concat_arrays([column.terms.dictionary, arrow.of_texts(["null"])])
        codes = column.terms.codes % len(words)
        offsets = range(self.n if len(firsts) else 1)
        parts = (arrow.take(words, codes[firsts + offset]) for offset in offsets)
        joined = pc.binary_join_element_wise(*parts, arrow.of_texts([" "])[0])
        return Tokens(Strings(*arrow.dictionary_encode(joined)), starts, column.is_null)

    def java(self, code: Code, *inputs: str) -> str:
        return f"{code.buffer('Terms')}.ngrams({inputs[0]}, (int) {code.number(self.n)})"
