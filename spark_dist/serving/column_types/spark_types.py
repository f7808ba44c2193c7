"""Spark's data types as Arrow's, read from a schema's JSON or from a name such as `array<int>`."""

import re
from collections.abc import Iterator, Mapping

import pyarrow as pa

from spark_dist.utils.column_names import name_parts

VECTOR = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)
"""MLlib's vector, as Spark writes it to Parquet."""
OTHER = pa.null()
"""Stands for every type that no stage reads, such as a map or an interval."""

# The first name of each is the one that `DataFrame.dtypes` gives.
_NAMES = {
    pa.bool_(): ("boolean",),
    pa.int8(): ("tinyint", "byte"),
    pa.int16(): ("smallint", "short"),
    pa.int32(): ("int", "integer"),
    pa.int64(): ("bigint", "long"),
    pa.float32(): ("float", "real"),
    pa.float64(): ("double",),
    pa.string(): ("string", "char", "varchar"),
    pa.binary(): ("binary",),
    pa.date32(): ("date",),
    pa.timestamp("us", "UTC"): ("timestamp", "timestamp_ltz"),
    pa.timestamp("us"): ("timestamp_ntz",),
    VECTOR: ("vector", "vectorudt"),
    OTHER: ("void", "map", "interval", "variant", "time", "matrix", "udt", "geometry", "geography"),
}
_TYPES = {name: kind for kind, names in _NAMES.items() for name in names}
_DECIMAL = re.compile(r"(?:decimal|dec|numeric)(?:\s*\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\))?", re.I)
_NESTED = re.compile(r"(array|struct)\s*<(.*)>", re.I | re.S)
# `dtypes` does not quote a name, even one with spaces.
_FIELD = re.compile(r"(`(?:[^`]|``)*`|[^:<]+(?=:)|\S+)\s*:?(.+)", re.S)
_SPECIAL_STRING = re.compile(r"char\b.*|(string|varchar)\b.*\bcollate\s+(?!utf8_binary$).*", re.I)
_CHAR_KEY, _COLLATIONS_KEY = "__CHAR_VARCHAR_TYPE_STRING", "__COLLATIONS"
_Paths = Iterator[tuple[tuple[str, ...], str]]


def from_json(saved: str | Mapping) -> pa.DataType:
    """The type that `DataType.jsonValue` describes."""
    if isinstance(saved, str):
        try:
            return from_name(saved)
        except ValueError:  # of a later Spark
            return OTHER
    if saved["type"] == "struct":
        return pa.struct([(one["name"], from_json(one["type"])) for one in saved["fields"]])
    if saved["type"] == "array":
        return pa.list_(from_json(saved["elementType"]))
    return VECTOR if saved.get("pyClass", "").endswith(".VectorUDT") else OTHER


def from_name(name: str) -> pa.DataType:
    """The type that Spark SQL names so. Raises `ValueError` if there is none."""
    name = name.strip()
    if found := _DECIMAL.fullmatch(name):
        return pa.decimal128(int(found[1] or 10), int(found[2] or 0))
    if found := _NESTED.fullmatch(name):
        if found[1].lower() == "array":
            return pa.list_(from_name(found[2]))
        return pa.struct([(x, from_name(kind)) for x, kind in map(_field, _members(found[2]))])
    if (kind := _TYPES.get(re.split(r"[\s(<]", name.lower())[0])) is None:
        raise ValueError(f"{name!r} is not a Spark type")
    return kind


def special_strings_in_json(struct: Mapping, path: tuple[str, ...] = ()) -> _Paths:
    """The path and type of each field whose strings are collated, or padded as in `CHAR(n)`."""
    for field in struct["fields"]:
        own, kind, metadata = (*path, field["name"]), field["type"], field.get("metadata") or {}
        yield from special_strings_in_name(metadata.get(_CHAR_KEY, ""), own)
        if isinstance(kind, str):
            yield from special_strings_in_name(kind, own)
            for collation in metadata.get(_COLLATIONS_KEY, {}).values():  # as in icu.UNICODE
                yield from special_strings_in_name(
                    f"{kind} collate {collation.split('.')[-1]}", own
                )
        elif kind["type"] == "struct":
            yield from special_strings_in_json(kind, own)


def special_strings_in_name(name: str, path: tuple[str, ...]) -> _Paths:
    """The same for a column of the type that Spark SQL names so."""
    if _SPECIAL_STRING.fullmatch(name := name.strip()):
        yield path, name
    elif (found := _NESTED.fullmatch(name)) and found[1].lower() == "struct":
        for field, kind in map(_field, _members(found[2])):
            yield from special_strings_in_name(kind, (*path, field))


def name_of(kind: pa.DataType) -> str:
    """Spark's name of a type, for messages."""
    if kind in _NAMES:
        return _NAMES[kind][0]
    if pa.types.is_decimal(kind):
        return f"decimal({kind.precision},{kind.scale})"
    return f"array<{name_of(kind.value_type)}>" if pa.types.is_list(kind) else "struct"


def is_list_type(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_number_type(kind: pa.DataType) -> bool:
    tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal
    return any(test(kind) for test in tests) or pa.types.is_null(kind)


def is_scalar_type(kind: pa.DataType) -> bool:
    """Whether a `SQLTransformer` that is served can compute with it."""
    is_number = is_number_type(kind) and kind != OTHER
    return is_number or kind == pa.string() or pa.types.is_temporal(kind)


def is_string_type(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _members(text: str) -> list[str]:
    """The text's parts between the commas that are in no brackets or quotes."""
    members, depth = [""], 0
    for token in re.findall(r"`[^`]*`|.", text, re.S):
        depth += (token in "<(") - (token in ">)")
        if token == "," and not depth:
            members.append("")
        else:
            members[-1] += token
    return [one.strip() for one in members if one.strip()]


def _field(text: str) -> tuple[str, str]:
    """Its name, and that of its type."""
    if not (found := _FIELD.fullmatch(text)):
        raise ValueError(f"{text!r} is not a field of a struct")
    name = found[1].strip()
    return name_parts(name)[0] if name.startswith("`") else name, found[2]


def storage_of(kind: pa.DataType) -> str | int:
    """The `Storage` of numbers of this type."""
    if pa.types.is_decimal(kind):
        return kind.scale
    if pa.types.is_integer(kind):
        return "integer"
    return "float" if pa.types.is_float32(kind) else "double"
