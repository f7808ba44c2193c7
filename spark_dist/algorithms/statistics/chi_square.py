"""Pearson's chi-square test of each feature's independence from the label."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from spark_dist.algorithms.features.distinct_values import DistinctValues
from spark_dist.engines.matrix import HostMatrix
from spark_dist.engines.tables import Batch, Numbers, Vectors
from spark_dist.errors import DataError

MAX_CATEGORIES = 10_000
"""MLlib's limit, for the label and for each feature."""


@dataclass(frozen=True)
class Result:
    """Each feature's test."""

    p_values: np.ndarray
    degrees_of_freedom: np.ndarray
    statistics: np.ndarray


@dataclass(frozen=True)
class Contingency:
    """The counts of the features' values, for each label. `names` are the two columns'."""

    by_label: Mapping[float, DistinctValues]
    width: int
    names: tuple[str, str]

    @classmethod
    def of_batch(cls, batch: Batch, names: tuple[str, str]) -> "Contingency":
        """The counts of a batch with the columns features and label."""
        vectors, numbers = batch["features"], batch["label"]
        assert isinstance(vectors, Vectors) and isinstance(numbers, Numbers)
        features, label = vectors.matrix, numbers.values
        if vectors.is_null.any() or not features.shape[1]:
            raise DataError(f"column '{names[0]}' holds a null or an empty vector")
        if np.isnan(label).any():
            raise DataError(f"label column '{names[1]}' holds a null or NaN")
        return cls.of(features, label, names)

    @classmethod
    def of(cls, features: HostMatrix, label: np.ndarray, names: tuple[str, str]) -> "Contingency":
        labels = np.unique(label)
        counts = (DistinctValues.of(features[np.flatnonzero(label == one)]) for one in labels)
        return cls.of_counts(labels, counts, features.shape[1], names)

    @classmethod
    def of_counts(
        cls,
        labels: np.ndarray,
        counts: Iterable[DistinctValues],
        width: int,
        names: tuple[str, str],
    ) -> "Contingency":
        _check_count(len(labels), f"label column '{names[1]}'")
        return cls(dict(zip(labels.tolist(), counts, strict=True)), width, names)

    def merge(self, other: "Contingency") -> "Contingency":
        if self.width != other.width:
            raise DataError(
                f"column '{self.names[0]}' has rows of different lengths: "
                f"{self.width} and {other.width}"
            )
        shared = self.by_label.keys() & other.by_label.keys()
        both = {one: self.by_label[one].merge(other.by_label[one]) for one in shared}
        for counts in both.values():
            self._categories(counts)
        by_label = {**self.by_label, **other.by_label, **both}
        _check_count(len(by_label), f"label column '{self.names[1]}'")
        return Contingency(by_label, self.width, self.names)

    def test(self) -> Result:
        totals = functools.reduce(DistinctValues.merge, self.by_label.values())
        rows = totals.counts[totals.columns == 0].sum()
        statistics = np.zeros(self.width)
        for own in self.by_label.values():
            # The same pairs as in `totals`, with this label's counts.
            observed = own.merge(DistinctValues(totals.columns, totals.values, 0 * totals.counts))
            expected = totals.counts * (own.counts[own.columns == 0].sum() / rows)
            terms = (observed.counts - expected) ** 2 / expected
            statistics += np.bincount(totals.columns, terms, self.width)
        freedom = (self._categories(totals) - 1) * (len(self.by_label) - 1)
        statistics[freedom == 0] = 0.0
        return Result(special.chdtrc(np.maximum(freedom, 1), statistics), freedom, statistics)

    def _categories(self, counts: DistinctValues) -> np.ndarray:
        categories = np.bincount(counts.columns, minlength=self.width)
        _check_count(categories.max(), f"column '{self.names[0]}' (at index {categories.argmax()})")
        return categories


def _check_count(count: int, what: str) -> None:
    if count > MAX_CATEGORIES:
        raise DataError(f"{what} has more than {MAX_CATEGORIES:,} values, so it is not categorical")
