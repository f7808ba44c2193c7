"""A `SQLTransformer` as steps: one for each column that it computes, and one for its `WHERE`."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from sqlglot import exp

from spark_dist.engines.tables import Numbers
from spark_dist.errors import DataError, SettingError
from spark_dist.serving.column_types.spark_types import is_scalar_type, name_of
from spark_dist.serving.sql import parsing
from spark_dist.serving.sql.casts import TIMES, cast
from spark_dist.serving.sql.compiler import Compiler
from spark_dist.serving.sql.conf import Conf, RowError, Unknown
from spark_dist.serving.sql.expressions import (
    BOOLEAN,
    DOUBLE,
    LOCAL_TIMESTAMP,
    NULL,
    STRING,
    TIMESTAMP,
    Batch,
    Expression,
    UnknownType,
    Untyped,
    call,
    column_at,
)
from spark_dist.serving.sql.scope import Scope
from spark_dist.stages import Column, Field, Fitted, Kind, NeedsSpark, Operation, Params, Read
from spark_dist.stages.columns import Attributes, Scalars
from spark_dist.stages.edges import DECLARE_IT
from spark_dist.stages.steps import Source, Step
from spark_dist.utils.column_names import name_parts


class SqlStatement(Fitted):
    """A parsed statement, which finds its columns in the `scope`."""

    def __init__(self, statement: str, conf: Conf, scope: Scope) -> None:
        self._conf, self._scope = conf, scope
        try:
            self._select = parsing.parse(statement, conf)
        except RecursionError:
            raise NeedsSpark("its expressions are nested too deeply") from None
        self.aliases = [name for name, _ in self._select.computed]
        """The columns that it writes."""

    def keeps(self, name: str) -> bool:
        """Whether a column from before it is still there afterwards."""
        select, fold = self._select, self._scope.fold
        is_starred = select.has_star and fold(name) not in map(fold, select.dropped)
        return is_starred or fold(name) in map(fold, select.kept)

    def outputs(self, params: Params, read: Read) -> Iterator[tuple[str, Step]]:
        scope, fold = self._scope, self._scope.fold
        aliases: dict[str, Step] = {}
        spellings: dict[str, str] = {}
        listed = (*self._select.kept, *self._select.dropped)
        scope.add(name for name in listed if scope.has(name) is None)

        def resolve(name: str, kind: Kind) -> Source:
            """A column comes before an earlier alias of the same statement."""
            column, *nested = name_parts(name) or [name]
            alias = None if nested else aliases.get(fold(column))
            if (exists := scope.has(column)) is False:
                if not alias:
                    raise NeedsSpark(f"it reads '{name}', which an earlier statement dropped")
                return alias
            source = read(spellings.setdefault(fold(name), name), kind)
            if exists or not alias or isinstance(source, Step) or source.type is not None:
                scope.add([column])
                return source
            if not scope.knows_inputs:
                self._take_for_alias(name, column)
            return alias

        if (condition := self._select.condition) is not None:
            yield "", _Filter().of(self._step("WHERE", condition, resolve, BOOLEAN))
        for name, node in self._select.computed:
            step = self._step(f"column '{name}'", node, resolve, None)
            if not name:
                raise NeedsSpark(f"{parsing.text_of(node)} has no name. Give it one with AS.")
            aliases[fold(name)] = step
            yield name, step
        scope.select(self.keeps)

    def _take_for_alias(self, name: str, column: str) -> None:
        """A `*` would make two columns of the name, so it is an alias unless the rows show one."""
        if not self.keeps(column):
            raise NeedsSpark(
                f"'{name}' may be a column or an alias. If it is a column, declare its type in "
                "column_types (--type for spark-dist predict). If not, repeat its expression."
            )
        self._scope.taken_for_aliases.append(name)

    def _step(
        self,
        role: str,
        node: exp.Expr,
        resolve: Callable[[str, Kind], Source],
        kind: pa.DataType | None,
    ) -> Step:
        names = dict.fromkeys(map(parsing.column_name, node.find_all(exp.Column)))
        sources = {name: resolve(name, "scalar") for name in names}
        if isinstance(node, exp.Column):
            (source,) = sources.values()
            if source.kind in ("vector", "tokens"):
                return _Alias(source.kind).of(source)
        if kind is not None or not isinstance(node, exp.Column):
            self._refuse_special_strings(sources)
        types = {name: _type_of(source) for name, source in sources.items()}
        try:
            operation = _Evaluate(role, node, types, self._conf, kind)
        except RecursionError:
            raise NeedsSpark("its expressions are nested too deeply") from None
        except Unknown as why:
            raise SettingError(
                f"SQLTransformer: {role} is {parsing.text_of(node)}, and {why}"
            ) from None
        except UnknownType as unknown:
            raise SettingError(
                f"SQLTransformer: {role} is {parsing.text_of(node)}, which depends on the type of "
                f"column '{_origin(sources[unknown.args[0]]).name}'. The model's folder does not "
                "record it. Declare it in column_types (--type for spark-dist predict)."
            ) from None
        inputs = (sources[x] if as_ == "scalar" else resolve(x, as_) for x, as_ in operation.reads)
        return operation.of(*inputs)

    def _refuse_special_strings(self, sources: Mapping[str, Source]) -> None:
        for name, source in sources.items():
            while isinstance(source, Step) and _only_renames(source.operation):
                source = source.inputs[0]
            if isinstance(source, Field) and (kind := self._scope.special_string(source.name)):
                raise NeedsSpark(
                    f"it computes with '{name}', whose type is {kind}. Cast that column to a "
                    "plain string before the fit."
                )


def _only_renames(operation: Operation) -> bool:
    return isinstance(operation, _Evaluate) and operation.is_column


def _type_of(source: Source) -> pa.DataType | None:
    if source.kind != "scalar":
        return pa.list_(NULL)  # it stands for any type that no expression takes
    return source.type if isinstance(source, Field) else source.operation.array_type


def _origin(source: Source) -> Source:
    while isinstance(source, Step):
        source = source.inputs[0]
    return source


class _Evaluate(Operation[Scalars | Numbers]):
    """An expression of columns of these `types`. Its inputs are those that it `reads`."""

    def __init__(
        self,
        role: str,
        node: exp.Expr,
        types: Mapping[str, pa.DataType | None],
        conf: Conf,
        kind: pa.DataType | None,
    ) -> None:
        self._arguments = role, node, types, conf, kind
        self._role, self._node, self._types, self._conf = role, node, types, conf
        self.is_column = isinstance(node, exp.Column)
        self.reads: list[tuple[str, Kind]] = []
        result = Compiler(conf, self._column).compile(node)
        self._result = cast(conf, result, kind or result.type)

    def __reduce__(self) -> tuple[object, ...]:
        return _Evaluate, self._arguments

    @property
    def kind(self) -> Kind:
        return "scalar"

    @property
    def array_type(self) -> pa.DataType:
        return self._result.type

    def apply(self, *columns: Scalars | Numbers) -> Scalars:
        """Without inputs, the result is one row."""
        arrays = [
            one.array if isinstance(one, Scalars) else pa.array(one.values, mask=one.is_null)
            for one in columns
        ]
        try:
            return Scalars(self._result.evaluate(Batch(arrays, len(arrays[0]) if arrays else 1)))
        except RowError as error:
            text = parsing.text_of(self._node)
            raise DataError(f"SQLTransformer: {self._role} is {text}, and {error}") from None

    def _column(self, name: str) -> Expression:
        if (kind := self._types[name]) is None:
            return Untyped(name, partial(self._untyped, name))
        if not (is_scalar_type(kind) or kind == NULL):
            raise NeedsSpark(f"it computes with '{name}', which is a vector, an array or a struct")
        return self._as_shown(name, kind) if kind == TIMESTAMP else self._read(name, "scalar", kind)

    def _read(self, name: str, as_: Kind, kind: pa.DataType) -> Expression:
        if (name, as_) not in self.reads:
            self.reads.append((name, as_))
        return column_at(self.reads.index((name, as_)), kind)

    def _untyped(self, name: str, kind: pa.DataType | None) -> Expression:
        """Any number that such a type holds is exact as a double, whatever its own type was."""
        if kind is None:
            return self._read(name, "scalar", NULL)
        if kind == STRING or kind in TIMES:
            return self._as_shown(name, kind)
        if pa.types.is_decimal(kind) or (pa.types.is_integer(kind) and kind.bit_width > 32):
            raise UnknownType(name)
        doubles = self._read(name, "number", DOUBLE)
        if not pa.types.is_integer(kind):
            return cast(self._conf, doubles, kind)
        integers = cast(self._conf.with_ansi(is_trying=True), column_at(0, DOUBLE), kind)

        def kernel(values: pa.Array) -> pa.Array:
            result = integers.evaluate(Batch([values], len(values)))
            if result.null_count > values.null_count:  # a long and a double overflow differently
                raise RowError(f"column '{name}' overflows {name_of(kind)}. {DECLARE_IT}")
            return result

        return call(kernel, kind, doubles)

    def _as_shown(self, name: str, kind: pa.DataType) -> Expression:
        """A column whose rows show whether they are text, dates, local times or instants."""
        column = self._read(name, "scalar", kind)
        readings = {}
        for shown in (STRING, NULL, *(TIMES if kind != STRING else ())):
            value = Expression(shown, column.evaluate, is_safe=True)
            if shown == STRING and kind == LOCAL_TIMESTAMP:  # text may name its zone
                value = cast(self._conf, value, TIMESTAMP)
            readings[shown] = cast(self._conf, value, kind)

        def evaluate(batch: Batch) -> pa.Array:
            if (shown := column.evaluate(batch).type) not in readings:
                wanted = name_of(kind)
                raise RowError(f"column '{name}' holds {shown} in place of {wanted}. {DECLARE_IT}")
            return readings[shown].evaluate(batch)

        return Expression(kind, evaluate)


class _Filter(Operation[Scalars]):
    """Keeps the rows for which its input is true."""

    @property
    def drops_rows(self) -> bool:
        return True

    def valid_rows(self, *columns: Scalars) -> np.ndarray:
        return columns[0].array.fill_null(False).to_numpy(zero_copy_only=False)

    def apply(self, *columns: Scalars) -> Scalars:
        return columns[0]


@dataclass(frozen=True)
class _Alias(Operation[Column]):
    """A vector or an array of strings, under another name."""

    of_kind: Kind

    @property
    def kind(self) -> Kind:
        return self.of_kind

    def describe(self, *inputs: Attributes) -> Attributes:
        return inputs[0]

    def apply(self, *columns: Column) -> Column:
        return columns[0]
