"""A resolved R formula, and the stages that make its design matrix and its label."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import cast

from spark_dist.stages import Params
from spark_dist.stages.inputs import TableKind


@dataclass(frozen=True)
class Formula:
    """A resolved formula. Each of its `terms` is one column, or the interaction of several.

    The `label` is empty if there is none.
    """

    label: str
    terms: tuple[tuple[str, ...], ...]
    has_intercept: bool

    @classmethod
    def of(cls, saved: Mapping[str, object]) -> "Formula":
        """From the values of MLlib's saved row."""
        terms = tuple(map(tuple, cast(list[list[str]], saved["terms"])))
        return cls(cast(str, saved["label"]), terms, bool(saved["hasIntercept"]))

    @property
    def columns(self) -> list[str]:
        """Those of the terms, in Java's order, in which MLlib indexes them."""
        names = {name for term in self.terms for name in term}
        return sorted(names, key=lambda name: name.encode("utf-16-be"))


def name_suffix(uid: str, *keys: object) -> str:
    """Twelve hex digits, like those that MLlib draws for a name, but the same in every fit."""
    return hashlib.sha256(repr((uid, *keys)).encode()).hexdigest()[:12]


def design_stages(
    formula: Formula, params: Params, kinds: Mapping[str, TableKind]
) -> Iterator[Params]:
    """The stages that MLlib's `RFormula` fits. `kinds` has the label's too, if the rows have it."""
    uid, handling = params.uid, params.text("handleInvalid")

    def stage(name: str, own_uid: str, defaults: dict[str, str], **values: object) -> Params:
        defaulted = frozenset(defaults.keys() - values.keys())
        return Params(name, defaults | values, own_uid, params.version, defaulted)

    def indexer(name: str, output: str, **order: str) -> Params:
        own_uid = f"strIdx_{name_suffix(uid, output)}"
        values = {"inputCol": name, "outputCol": output, "handleInvalid": handling, **order}
        return stage("StringIndexerModel", own_uid, {"stringOrderType": "frequencyDesc"}, **values)

    def encoder(names: list[str], *, drops_last: bool) -> Params:
        sides = {
            "inputCols": [indices[name] for name in names],
            "outputCols": [temporary("onehot", name) for name in names],
        }
        defaults = {"handleInvalid": "error"}
        return stage("OneHotEncoderModel", uid, defaults, dropLast=drops_last, **sides)

    def temporary(role: str, *names: str) -> str:
        """Errors show it, so it holds the names of the user's columns."""
        return f"{role}_{':'.join(names)}_{name_suffix(uid, role, *names)}"

    indices: dict[str, str] = {}
    for name in formula.columns:
        if kinds[name] == "string":
            indices[name] = temporary("stridx", name)
            order = params.text("stringIndexerOrderType")
            yield indexer(name, indices[name], stringOrderType=order)
        elif kinds[name] == "vector":
            yield stage("VectorSizeHint", uid, {}, inputCol=name, handleInvalid="optimistic")

    assembled: list[str] = []
    with_reference_level: list[str] = []
    keeps_all_levels = not formula.has_intercept  # of the first factor, which then stands for it
    for term in formula.terms:
        if len(term) > 1:
            assembled.append(output := temporary("interaction", *term))
            own_uid = f"interaction_{name_suffix(uid, output)}"
            inputs = [indices.get(name, name) for name in term]
            yield stage("Interaction", own_uid, {}, inputCols=inputs, outputCol=output)
        elif term[0] not in indices:
            assembled.append(term[0])
        else:
            assembled.append(temporary("onehot", term[0]))
            if keeps_all_levels:
                yield encoder([term[0]], drops_last=False)
            else:
                with_reference_level.append(term[0])
            keeps_all_levels = False
    if with_reference_level:
        yield encoder(with_reference_level, drops_last=True)
    sides = {"inputCols": assembled, "outputCol": params.text("featuresCol")}
    yield stage("VectorAssembler", uid, {}, handleInvalid=handling, **sides)
    if params.flag("forceIndexLabel") or kinds.get(formula.label) == "string":
        yield indexer(formula.label, params.text("labelCol"))
