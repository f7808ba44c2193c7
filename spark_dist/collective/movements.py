"""The calls of `Group` that move arrays among all its ranks, unchanged."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from spark_dist.collective.buffers import (
    FORM_BYTES,
    Buffer,
    Form,
    Result,
    copy,
    form_of_target,
    on_host,
    read,
    split_evenly,
)
from spark_dist.collective.membership import Membership


class Movements(Membership):
    def barrier(self, *, async_op: bool = False) -> Any:
        """Return once every rank has got here. It does not wait for work queued on devices."""
        return self._perform(lambda: self._route.tcp.agree(f"barrier{self._within}"), async_op)

    def broadcast(
        self, data: Any, src: int = 0, *, inplace: bool = False, async_op: bool = False
    ) -> Any:
        """Rank `src`'s `data`. The others pass any array of the same shape and dtype."""
        src, (source, form) = self._member("src", src), read(data)
        given = data if inplace else None
        result = Result(form, self._route.is_tcp(form), given)

        def job() -> Any:
            if self.rank == src and result.buffer is not source:
                copy(source, result.buffer)
            if self.size > 1:
                call = f"broadcast[src={src}] of {form.describe()}{self._within}"
                self._route.backend_for(form).broadcast(call, result.buffer, src)
            return result.value(given)

        return self._perform(job, async_op, form)

    def all_gather(self, data: Any, *, out: Any = None, async_op: bool = False) -> Any:
        """Every rank's `data`, as a list in rank order. Shapes and dtypes must match."""
        source, form = read(data)
        results = self._results([form] * self.size, out)

        def job() -> Any:
            copy(source, results[self.rank].buffer)
            if self.size > 1:
                call = f"all_gather of {form.describe()}{self._within}"
                self._route.backend_for(form).all_gather(call, [r.buffer for r in results])
            return _values(results, out)

        return self._perform(job, async_op, form)

    def gather(self, data: Any, dst: int = 0, *, out: Any = None, async_op: bool = False) -> Any:
        """As `all_gather` on rank `dst`. The others get None."""
        dst, (source, form) = self._member("dst", dst), read(data)
        results = self._results([form] * self.size, out) if self.rank == dst else []
        call = f"gather[dst={dst}] of {form.describe()}"

        def job() -> Any:
            self._exchange(call, form, {dst: source}, dict(enumerate(results)))
            return _values(results, out) if results else None

        return self._perform(job, async_op, form)

    def scatter(
        self, parts: Any = None, src: int = 0, *, out: Any = None, async_op: bool = False
    ) -> Any:
        """Rank i gets `src`'s part i. Parts may differ in shape. Other ranks' are ignored."""
        src = self._member("src", src)
        sources, forms = self._read_parts(parts) if self.rank == src else ({}, {})
        call = f"scatter[src={src}]"

        def job() -> Any:
            form = self._exchange_forms(call, forms, [src])[0]
            result = Result(form, self._route.is_tcp(form), out)
            self._exchange(call, form, sources, {src: result})
            return result.value(out)

        known = forms.get(src) or (None if out is None else form_of_target(out))
        return self._perform(job, async_op, known)

    def all_to_all(self, parts: Any, *, out: Any = None, async_op: bool = False) -> Any:
        """Rank i gets a list of every rank's part i. Parts may differ in shape."""
        sources, forms = self._read_parts(parts)
        own = forms[self.rank]
        call = f"all_to_all of {own.describe(shape=False)}"

        def job() -> Any:
            coming = self._exchange_forms(call, forms, list(range(self.size)))
            place = own.place if own.place != "number" else None
            results = self._results([f._replace(place=place or _held(f)) for f in coming], out)
            self._exchange(call, own, sources, dict(enumerate(results)))
            return _values(results, out)

        return self._perform(job, async_op, own)

    def _read_parts(self, parts: Any) -> tuple[dict[int, Buffer], dict[int, Form]]:
        sources, forms = zip(*map(read, split_evenly(parts, self.size, "parts")), strict=True)
        if len(kinds := {form.describe(shape=False) for form in forms}) > 1:
            raise ValueError(f"the parts must be of one type, not {' and '.join(sorted(kinds))}")
        return dict(enumerate(sources)), dict(enumerate(forms))

    def _results(self, forms: list[Form], out: Any) -> list[Result]:
        """`out` is a list of arrays, or one array that holds the parts stacked or end to end."""
        given: list[Any] = [None] * self.size
        if isinstance(out, list | tuple):
            given = split_evenly(out, self.size, "out")
        elif out is not None:
            shape, lengths = form_of_target(out).shape, [sum(f.shape[:1]) for f in forms]
            if shape[:1] == (self.size,) and all(form.shape == shape[1:] for form in forms):
                given = [out[rank, ...] for rank in range(self.size)]
            elif shape[:1] == (sum(lengths),):
                ends = itertools.accumulate(lengths)
                given = [out[end - n : end] for n, end in zip(lengths, ends, strict=True)]
            else:
                shapes = ", ".join(str(list(form.shape)) for form in forms)
                raise ValueError(f"out, of shape {list(shape)}, does not fit parts of {shapes}")
        host = self._route.is_tcp(forms[0])
        return [Result(form, host, one) for form, one in zip(forms, given, strict=True)]

    def _exchange_forms(
        self, call: str, forms: Mapping[int, Form], senders: list[int]
    ) -> list[Form]:
        """Tell each rank what it will get from this one, and hear the same from `senders`."""
        sends = {rank: np.frombuffer(form.encode(), np.uint8) for rank, form in forms.items()}
        heard = {rank: np.empty(FORM_BYTES, np.uint8) for rank in senders if rank != self.rank}
        self._route.tcp.exchange(call + self._within, sends, heard)
        return [
            self._world.placed(Form.decode(heard[rank])) if rank in heard else forms[rank]
            for rank in senders
        ]

    def _exchange(
        self, call: str, form: Form, sources: Mapping[int, Buffer], results: Mapping[int, Result]
    ) -> None:
        receives = {rank: result.buffer for rank, result in results.items()}
        host = self._route.is_tcp(form)
        sends = {rank: on_host(source) if host else source for rank, source in sources.items()}
        if _overlap(sends, receives):
            sends = {rank: _clone(source) for rank, source in sends.items()}
        if self.rank in sends:
            copy(sends.pop(self.rank), receives.pop(self.rank))
        if self.size > 1:
            self._route.backend_for(form).exchange(call + self._within, sends, receives)


def _held(form: Form) -> str:
    """A rank that passed plain numbers gets numbers back, or else arrays."""
    return "array" if form.shape else "number"


def _values(results: list[Result], out: Any) -> Any:
    values = [result.value() for result in results]
    return values if out is None else out


def _overlap(sends: Mapping[int, Buffer], receives: Mapping[int, Buffer]) -> bool:
    """Whether `out` is also the input, which arrivals would overwrite before it has left."""

    def span(buffer: Buffer) -> tuple[int, int]:
        start = buffer.ctypes.data if isinstance(buffer, np.ndarray) else buffer.data_ptr()
        return start, start + buffer.nbytes

    spans = [(*span(b), side) for side, some in enumerate((sends, receives)) for b in some.values()]
    reached = [0, 0]
    for start, end, side in sorted(spans):
        if start < min(end, reached[1 - side]):
            return True
        reached[side] = max(reached[side], end)
    return False


def _clone(buffer: Buffer) -> Buffer:
    return buffer.copy() if isinstance(buffer, np.ndarray) else buffer.clone()
