"""Converts Python or Arrow values into the kind of column that a step reads.

Values are cast to the field's type, if it has one.
"""

import itertools
import math
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_dist.algorithms.features.scalers import with_values
from spark_dist.engines.tables import Numbers, Strings, Tokens, Vectors, arrow
from spark_dist.serving import vector_input
from spark_dist.serving.column_types import casting
from spark_dist.serving.column_types.spark_types import (
    is_list_type,
    is_number_type,
    is_string_type,
    name_of,
)
from spark_dist.serving.column_types.values import Label
from spark_dist.serving.labels import Labels
from spark_dist.serving.vector_input import doubles_of
from spark_dist.stages import Column, Field, InvalidValue

_NUMBERS = (float, int, Decimal, np.floating, np.integer, np.bool_)
_PLAIN_NUMBERS = frozenset({float, int})
_FLOATS = frozenset({float, type(None)})
_PLAIN_LABELS = frozenset({str, int, Decimal, type(None)})
# A double that prints with more digits may be the rounding of a longer decimal.
_SAFE_DIGITS = 15


def from_python(values: list, field: Field) -> Column:
    """The column of these values. None is a null."""
    kind = field.kind
    if kind == "number or vector":
        first = next((one for one in values if one is not None), 0)
        kind = "number" if isinstance(first, (*_NUMBERS, str)) else "vector"
    if kind in ("number", "typed number"):
        return casting.cast_numbers(_numbers(values, field.type), field.type)
    if kind == "vector":
        return of_vectors(vector_input.from_python(values), field)
    if kind == "tokens":
        return _tokens(values)
    return _typed_labels(_labels(values), field)


def from_arrow(array: pa.Array, field: Field) -> Column:
    kind = field.kind
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if array.null_count == len(array) and not vector_input.is_vector_type(array.type):
        return from_python([None] * len(array), field)  # its type was probably guessed
    if kind == "vector" or (kind == "number or vector" and vector_input.is_vector_type(array.type)):
        return of_vectors(vector_input.from_arrow(array), field)
    if kind in ("number", "typed number", "number or vector"):
        if field.type is not None and is_string_type(array.type):
            array = casting.doubles_in(array, field.type)
        _require(is_number_type(array.type), "numbers", array.type)
        column = Numbers(doubles_of(array), array.is_null().to_numpy(zero_copy_only=False))
        return casting.cast_numbers(column, field.type)
    if kind == "tokens":
        _require(is_list_type(array.type), "arrays of strings", array.type)
        terms = array.flatten()
        _require(is_string_type(terms.type) or not len(terms), "arrays of strings", array.type)
        starts = np.append(0, pc.list_value_length(array).fill_null(0).to_numpy().cumsum())
        encoded = Strings(*arrow.dictionary_encode(terms.cast(pa.large_string())))
        return Tokens(encoded, starts, array.is_null().to_numpy(zero_copy_only=False))
    _require(not pa.types.is_nested(array.type), _wanted_labels(field), array.type)
    return _typed_labels(Labels.of(array), field)


def of_vectors(column: Vectors, field: Field) -> Vectors:
    """The vectors, with their values cast if the field's type is an array's."""
    if field.type is None or not is_list_type(field.type):
        return column
    matrix, kind = column.matrix, field.type.value_type
    if isinstance(matrix, np.ndarray):
        return Vectors(casting.cast_doubles(matrix, kind), column.is_null)
    return Vectors(with_values(matrix, casting.cast_doubles(matrix.data, kind)), column.is_null)


def labels_of(column: Numbers, field: Field) -> Labels:
    """A stage's numbers, as the labels of a later one."""
    labels = Labels.of(pa.array(column.values, mask=column.is_null))
    return labels if field.type is None else _cast_labels(labels, field.type)


def to_arrow(column: Numbers | Strings, kind: pa.DataType | None) -> pa.Array:
    """A stage's output in its own type, for a later `SQLTransformer`."""
    if isinstance(column, Strings):
        return column.dictionary.cast(pa.string()).take(pa.array(column.codes, mask=column.is_null))
    doubles = pa.array(column.values, mask=column.is_null)
    if kind is None or pa.types.is_floating(kind):
        return doubles.cast(kind or doubles.type)
    from spark_dist.serving.sql import scalars

    return scalars.read(doubles, kind).array


def _require(holds: bool, wanted: str, found: object) -> None:
    if not holds:
        raise InvalidValue(f"must hold {wanted}, not {found}")


def _refuse_others(values: Sequence[object], types: tuple[type, ...], wanted: str) -> None:
    if any(not issubclass(one, (*types, type(None))) for one in set(map(type, values))):
        other = next(one for one in values if not (one is None or isinstance(one, types)))
        raise InvalidValue(f"must hold {wanted}, not {other!r:.60}")


def _numbers(values: list, kind: pa.DataType | None) -> Numbers:
    if _PLAIN_NUMBERS.issuperset(map(type, values)):
        return Numbers(np.array(values, float), np.zeros(len(values), bool))
    if kind is not None and any(issubclass(one, str) for one in set(map(type, values))):
        values = [casting.double_in(one, kind) if isinstance(one, str) else one for one in values]
    _refuse_others(values, _NUMBERS, "numbers")
    return Numbers(np.array(values, float), np.array([one is None for one in values]))


def _labels(values: list) -> Labels:
    # Floats stay out of a dict, which would take 0.0 and -0.0 for one key.
    if len(values) > 1 and _FLOATS.issuperset(map(type, values)):
        return Labels.of(pa.array(values, pa.float64()))
    if not _PLAIN_LABELS.issuperset(map(type, values)):
        is_null = np.array([one is None for one in values])
        present = [_plain(one) for one in values if one is not None]
        return Labels(np.where(is_null, -1, (~is_null).cumsum() - 1), present)
    places: dict[Label, int] = {}
    found = [-1 if one is None else places.setdefault(one, len(places)) for one in values]
    return Labels(np.array(found), list(places))


def _plain(value: Label | np.generic) -> Label:
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]")
    return value.item() if isinstance(value, np.generic) else value


def _wanted_labels(field: Field) -> str:
    return "strings" if field.kind == "string" else "strings or numbers"


def _typed_labels(column: Labels, field: Field) -> Labels:
    types = set(map(type, column.values))
    if types <= {str} and (field.type is None or pa.types.is_string(field.type)):
        return column
    if field.type is None:
        wanted = _wanted_labels(field)
        accepted = (str,) if field.kind == "string" else (str, *_NUMBERS)
        _refuse_others(column.values, accepted, wanted)
        _require(bool not in types, wanted, "booleans")
        return column
    if float in types:
        _refuse_rounded(column.values, field.type)
    return _cast_labels(column, field.type)


def _cast_labels(column: Labels, kind: pa.DataType) -> Labels:
    values = list(map(casting.cast_to(kind), column.values))
    present, codes = [one for one in values if one is not None], column.codes
    if len(present) < len(values):
        places = itertools.count()
        codes = column.mapped([-1 if one is None else next(places) for one in values])
    return Labels(codes, present)


def _refuse_rounded(values: Sequence[Label], kind: pa.DataType) -> None:
    """A double cannot name one of several long ids that all round to it."""
    if not (pa.types.is_int64(kind) or pa.types.is_decimal(kind)):
        return
    unit = 10.0 ** -getattr(kind, "scale", 0)
    for value in values:
        is_coarse = isinstance(value, float) and unit < math.ulp(value) < math.inf
        if is_coarse and (
            abs(float(value)) >= 2**53 or float(f"{value:.{_SAFE_DIGITS}g}") != value
        ):
            raise InvalidValue(
                f"holds the double {value}, which has too few digits to tell values of its type, "
                f"{name_of(kind)}, apart. Pass them as text or as Decimals, since pandas turns "
                "integers into doubles if there is a null among them."
            )


def _tokens(values: list) -> Tokens:
    _refuse_others(values, (list, tuple, np.ndarray), "arrays of strings")
    documents = [() if one is None else one for one in values]
    _refuse_others(list(itertools.chain(*documents)), (str,), "arrays of strings")
    return arrow.tokens_of(documents, np.array([one is None for one in values]))
