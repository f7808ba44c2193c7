"""The types of a kernel's arguments, from its annotations or from the values of a call."""

import itertools
import numbers
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from types import UnionType

import numpy as np


@dataclass(frozen=True)
class Element:
    """A number of a NumPy dtype. `element[:, ::1]` is an array of them, in Numba's notation."""

    dtype: str

    def __getitem__(self, axes: slice | tuple[slice, ...]) -> "Array":
        axes = axes if isinstance(axes, tuple) else (axes,)
        return Array(self.dtype, len(axes), axes[-1].step == 1)


@dataclass(frozen=True)
class Array:
    dtype: str
    ndim: int
    is_contiguous: bool


@dataclass(frozen=True)
class Record:
    """A tuple, which has `names` if it is a named one."""

    members: "tuple[Kind, ...]"
    names: tuple[str, ...]
    made_by: type = field(repr=False)


Kind = Element | Array | Record
Signature = tuple[Kind, ...]


def declared(function: Callable[..., object]) -> list[Signature]:
    """Those that the annotations allow. Equal unions vary together."""
    hints = typing.get_type_hints(function, include_extras=True)
    hints.pop("return", None)
    choices = {hint: _kinds(hint) for hint in hints.values()}
    chosen = (dict(zip(choices, one, strict=True)) for one in itertools.product(*choices.values()))
    return [tuple(kinds[hint] for hint in hints.values()) for kinds in chosen]


def kind_of(value: object, expected: Kind) -> Kind:
    """An array's or a tuple's own type. A number takes the expected one, if that can hold it."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.dtype.isnative:
        return Array(value.dtype.name, value.ndim, value.flags.c_contiguous)
    if isinstance(value, tuple) and isinstance(expected, Record):
        members = itertools.starmap(kind_of, zip(value, expected.members, strict=True))
        return Record(tuple(members), expected.names, expected.made_by)
    if isinstance(value, numbers.Real | np.bool_) and isinstance(expected, Element):
        if np.dtype(expected.dtype).kind in "bf":
            return expected
        limits = np.iinfo(expected.dtype)
        if isinstance(value, numbers.Integral) and limits.min <= int(value) <= limits.max:
            return expected
        if (dtype := np.asarray(value).dtype).kind in "biuf":
            return Element(dtype.name)
    found = f"an array of {value.dtype}" if isinstance(value, np.ndarray) else repr(value)
    raise TypeError(f"a kernel cannot take {found} for {expected}")


def _kinds(hint: object) -> list[Kind]:
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        return [members[1]]
    if origin in (typing.Union, UnionType):
        return [one for member in members for one in _kinds(member)]
    if origin is tuple:
        return [Record(one, (), tuple) for one in itertools.product(*map(_kinds, members))]
    if isinstance(hint, type) and issubclass(hint, tuple):
        fields = typing.get_type_hints(hint, include_extras=True)
        every = itertools.product(*map(_kinds, fields.values()))
        return [Record(one, tuple(fields), hint) for one in every]
    if isinstance(hint, type) and np.dtype(hint).kind in "biuf":
        return [Element(np.dtype(hint).name)]
    raise TypeError(f"a kernel's argument cannot be annotated as {hint}")
