"""Values and tables that several lakes have."""

from model import Lake, State, Table, decimal, fields, list_of, map_of, struct
from values import Json

PAIR = {"id": "int32", "note": "text"}
FIRST_DAY, LAST_DAY = -719162, 2932896  # 0001-01-01 and 9999-12-31
DAY = 86_400_000_000
MICROS = [FIRST_DAY * DAY, (LAST_DAY + 1) * DAY - 1, 0, -1, 1_709_210_096_789_012]
# From 1677-09-22 to one below the 64-bit limit: some engines reserve the very ends for infinity or NULL.
NANOS = [-9_223_286_400_000_000_000, 2**63 - 2, 0, -1, 1_709_210_096_789_012_345]
FLOAT32_MAX, FLOAT32_TINY, FLOAT32_TENTH = "3.4028234663852886e+38", "1.401298464324817e-45", "0.10000000149011612"
SPECIAL_FLOATS = ["nan", "inf", "-inf", "-0.0", "0.0"]
UUID = "00112233-4455-6677-8899-aabbccddeeff"
TEXTS = ["", " ", "it's", 'say "hi"', "a\\b", "line\nbreak\ttab", "nul\0nul", "Zoë 東京 🦆", "NULL", "é" * 40]
BITS = {"int8": 8, "int16": 16, "int32": 32, "int64": 64, "uint8": 8, "uint16": 16, "uint32": 32, "uint64": 64}


def limits(kind: str) -> list[int]:
    bits = BITS[kind]
    return [0, 2**bits - 1, 2 ** (bits - 1)] if kind.startswith("u") else [-(2 ** (bits - 1)), 2 ** (bits - 1) - 1, -1]


def decimals(precision: int, scale: int) -> tuple[Json, list[str]]:
    point = "." if scale else ""
    largest = ("9" * (precision - scale) or "0") + point + "9" * scale
    step = "0" + point + "1".rjust(scale, "0") if scale else "1"
    return decimal(precision, scale), [largest, f"-{largest}", f"-{step}", "0" + point + "0" * scale]


COMMON: dict[str, tuple[Json, list[Json]]] = {
    "a_boolean": ("boolean", [True, False]),
    **{f"an_{kind}": (kind, limits(kind)) for kind in ("int8", "int16", "int32", "int64", "uint8", "uint16")},
    "a_float32": ("float32", [*SPECIAL_FLOATS, FLOAT32_MAX, FLOAT32_TINY, FLOAT32_TENTH]),
    "a_float64": ("float64", [*SPECIAL_FLOATS, "1.7976931348623157e+308", "5e-324", "0.1"]),
    **{f"a_decimal_{p}_{s}": decimals(p, s) for p, s in ((1, 0), (9, 2), (18, 4), (19, 1), (38, 0), (38, 38))},
    "a_text": ("text", TEXTS),
    "a_binary": ("binary", ["", "00", "ff00fe", "ff" * 70]),
    "a_date": ("date", [FIRST_DAY, LAST_DAY, 0, -1, 19782, -141430]),
    "a_timestamp": ("timestamp", MICROS),
    "a_timestamp_tz": ("timestamp_tz", MICROS),
}

# Types that some routes refuse: the values, and a default as SQL and as a value.
RARE: dict[str, tuple[list[Json], str, Json]] = {
    "uint32": (limits("uint32"), "4294967295", 2**32 - 1),
    "uint64": (limits("uint64"), "18446744073709551615", 2**64 - 1),
    "time": ([0, DAY - 1, 45_296_000_001], "'01:02:03.000004'", 3_723_000_004),
    "uuid": ([UUID, "00000000-0000-0000-0000-000000000000", "ffffffff-ffff-ffff-ffff-ffffffffffff"], f"'{UUID}'", UUID),
    "json": (["null", '{"b": 1,  "a": [1.50, "é"]}', '"it\'s"', "12345678901234567890123"], "'{\"a\": 1}'", '{"a": 1}'),
    "timestamp_ns": (NANOS, "'1970-01-01 00:00:01.000000001'", 1_000_000_001),
    "timestamp_tz_ns": (NANOS, "'1970-01-01 01:00:01.000000001+01:00'", 1_000_000_001),
}


def from_columns(lake: Lake, name: str, columns: dict[str, tuple[Json, list[Json]]], clauses: str = "") -> Table:
    """A table with an `id` and these columns, each filled up with at least one NULL."""
    table = lake.create(name, {"id": "int32"} | {column: kind for column, (kind, _) in columns.items()}, clauses)
    count = max(len(values) for _, values in columns.values()) + 1
    padded = [values + [None] * (count - len(values)) for _, values in columns.values()]
    table.load(*zip(range(count), *padded, strict=True))
    return table


def nested_table(lake: Lake) -> Table:
    point = struct(x="int32", label="text")
    deep = struct(inner=struct(price=decimal(9, 2), day="date", raw="binary"), tags=map_of("text", list_of("float64")))
    full = {"inner": {"price": "-0.01", "day": -1, "raw": "00ff"}, "tags": [["a", ["nan", "-0.0", None]], ["b", []]]}
    one, blank = {"x": 1, "label": "é"}, {"x": None, "label": None}
    columns: dict[str, tuple[Json, list[Json]]] = {
        "a_struct": (point, [one, blank]),
        "a_list": (list_of("int64"), [[], [None], [3, None, 3, -(2**63)]]),
        "a_map": (map_of("text", "int32"), [[["b", 1], ["", None], ["a", 2]], []]),
        "lists": (list_of(list_of("text")), [[[], None, ["a", None]], [], [[]]]),
        "structs": (list_of(point), [[one, None, blank], []]),
        "by_number": (map_of("int32", point), [[], [[-1, one], [0, None], [1, blank]]]),
        "deep": (deep, [full, {"inner": None, "tags": None}, {"inner": None, "tags": [["c", None]]}]),
    }
    return from_columns(lake, "nested", columns)


def small_commits(lake: Lake, name: str) -> Table:
    """A table whose versions read prefixes of one data file, and of one delete file that does not ascend."""
    table = lake.create(name, PAIR)
    lake.flush()
    for first in (0, 2, 4):
        table.insert((first, "even"), (first + 1, "odd"))
    lake.flush()
    for row in (4, 0, 3):
        table.delete_ids(row)
    lake.flush()
    return table


def totals(sales: State) -> State:
    """The model of `TOTALS`."""
    notes = [row["note"] for row in sales.rows]
    rows = [
        {"note": n, "total": sum(row["id"] for row in sales.rows if row["note"] == n)} for n in dict.fromkeys(notes)
    ]
    return State(fields({"note": "text", "total": "int64"}), rows)


TOTALS = "SELECT note, sum(id) AS total FROM {} GROUP BY note"
