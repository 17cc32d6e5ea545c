"""The types and values of `cases.json`, and the comparison of Arrow data with them.

A type is written as in the specification, except that a field has only `name` and `type`. The README lists how
each type's values are written.
"""

import json
import uuid
from collections import Counter
from decimal import Decimal
from fractions import Fraction
from typing import Any

import pyarrow as pa

Json = Any

INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
TIMESTAMPS = ("timestamp", "timestamp_ns", "timestamp_tz", "timestamp_tz_ns")
TYPE_NAMES = (
    *("boolean", *INTEGERS, "float32", "float64", "decimal", "text", "json", "binary", "uuid"),
    *("date", "time", *TIMESTAMPS, "struct", "list", "map"),
)
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


class Mismatch(Exception):
    """A reader's result is not the expected one."""


def type_name(kind: Json) -> str:
    return kind if isinstance(kind, str) else str(next(iter(kind)))


def children(kind: Json) -> list[Json]:
    """The fields directly inside a type."""
    match kind:
        case {"struct": fields}:
            return list(fields)
        case {"list": element}:
            return [element]
        case {"map": {"key": key, "value": value}}:
            return [key, value]
    return []


def type_names(kind: Json) -> set[str]:
    """The names of a type and of all the types inside it."""
    return {type_name(kind)}.union(*(type_names(child["type"]) for child in children(kind)))


def exact(number: Fraction) -> int | str:
    """A whole number, or else text that equals no expected value."""
    return number.numerator if number.denominator == 1 else str(number)


def convert(value: pa.Scalar, kind: Json) -> Json:
    """An Arrow value of any physical type that can stand for `kind`, as `cases.json` would write it."""
    if not value.is_valid:
        return None
    if isinstance(value, pa.ExtensionScalar | pa.DictionaryScalar | pa.RunEndEncodedScalar):
        return convert(value.value, kind)
    name, physical = type_name(kind), value.type
    is_text = isinstance(value, pa.StringScalar)
    is_bytes = isinstance(value, pa.BinaryScalar) and not is_text
    is_number = pa.types.is_integer(physical) or pa.types.is_decimal(physical)

    if name == "boolean" and pa.types.is_boolean(physical) or name in ("text", "json") and is_text:
        return value.as_py()
    if name in INTEGERS and is_number:
        return exact(Fraction(value.as_py()))
    if name == "decimal" and is_number:
        scale = kind["decimal"]["scale"]
        unscaled = exact(Fraction(value.as_py()) * 10**scale)
        return format(Decimal(f"{unscaled}E-{scale}"), "f") if isinstance(unscaled, int) else str(value.as_py())
    if name in ("float32", "float64") and pa.types.is_floating(physical):
        return repr(float(value.as_py()))
    if name == "binary" and is_bytes:
        return value.as_py().hex()
    if name == "uuid" and is_text:
        return value.as_py().lower()
    if name == "uuid" and is_bytes and len(value.as_py()) == 16:
        return str(uuid.UUID(bytes=value.as_py()))
    if name == "date" and pa.types.is_date(physical):
        return exact(Fraction(value.value, 1 if pa.types.is_date32(physical) else 86_400_000))
    if name == "time" and pa.types.is_time(physical):
        return exact(Fraction(value.value * NANOSECONDS[physical.unit], 1000))
    if name in TIMESTAMPS and pa.types.is_timestamp(physical) and ("_tz" in name) == (physical.tz is not None):
        return exact(Fraction(value.value * NANOSECONDS[physical.unit], 1 if name.endswith("_ns") else 1000))

    parts = children(kind)
    if name == "struct" and pa.types.is_struct(physical):
        if [field.name for field in physical] == [part["name"] for part in parts]:
            return {part["name"]: convert(value[index], part["type"]) for index, part in enumerate(parts)}
    elif name == "list" and isinstance(value, pa.ListScalar):
        return [convert(element, parts[0]["type"]) for element in value.values]
    elif name == "map" and isinstance(value, pa.ListScalar):
        entries = value.values
        if pa.types.is_struct(entries.type) and entries.type.num_fields == 2 and not entries.null_count:
            pairs = [[convert(entry[0], parts[0]["type"]), convert(entry[1], parts[1]["type"])] for entry in entries]
            return sorted(pairs, key=json.dumps)
    raise Mismatch(f"{physical} cannot stand for {json.dumps(kind)}")


def normalize(value: Json, kind: Json) -> Json:
    """An expected value, with its maps and structs in the order that `convert` gives."""
    name, parts = type_name(kind), children(kind)
    if value is None or not parts:
        return value
    if name == "struct":
        return {part["name"]: normalize(value[part["name"]], part["type"]) for part in parts}
    if name == "list":
        return [normalize(element, parts[0]["type"]) for element in value]
    pairs = [[normalize(key, parts[0]["type"]), normalize(item, parts[1]["type"])] for key, item in value]
    return sorted(pairs, key=json.dumps)


def compare(table: pa.Table, columns: list[Json], rows: list[list[Json]]) -> None:
    """Raise `Mismatch` unless a table has these columns in this order, and these rows in any order."""
    names = [column["name"] for column in columns]
    if table.column_names != names:
        raise Mismatch(f"the columns are {table.column_names}, not {names}")
    if table.num_rows > len(rows) + 1000:
        raise Mismatch(f"there are {table.num_rows} rows, not {len(rows)}")
    converted = []
    for column, array in zip(columns, table.columns, strict=True):
        try:
            converted.append([convert(value, column["type"]) for value in array])
        except Mismatch as error:
            raise Mismatch(f"in the column {column['name']!r}, {error}") from None
    found = Counter(json.dumps(row) for row in zip(*converted, strict=True))
    wanted = Counter(
        json.dumps([normalize(value, column["type"]) for value, column in zip(row, columns, strict=True)])
        for row in rows
    )
    if found != wanted:
        lines = [f"the rows differ: {table.num_rows} came and {len(rows)} were expected, with the columns {names}"]
        for label, difference in (("missing", wanted - found), ("unexpected", found - wanted)):
            lines += [f"{label}: {row[:1000]}" for row in list(difference.elements())[:3]]
        raise Mismatch("\n".join(lines))
