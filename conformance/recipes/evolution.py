"""The lake `evolution`."""

from collections.abc import Callable

from model import Lake, State, Table, add, decimal, drop, fields, list_of, map_of, only_sql, rename, struct, widen
from values import Json

from .samples import (
    BITS,
    COMMON,
    FLOAT32_TENTH,
    MICROS,
    PAIR,
    RARE,
    decimals,
    from_columns,
    limits,
)


def evolution(lake: Lake) -> None:
    """Renamed, dropped and added fields, defaults, and widened types."""
    table = lake.create("renames", {"id": "int32", "left": "text", "right": "text"})
    table.insert((1, "l1", "r1"), (2, "l2", "r2"))
    table.alter(rename("left", "spare"), rename("right", "left"), rename("spare", "right"))
    table.insert((3, "l3", "r3"))
    table.alter(drop("left"))
    table.alter(add("left", "text"))
    table.insert((4, "l4", "new"))
    table.delete_ids(1)
    table.alter(rename("right", "file_row_number"))
    table.expect_all(2)

    table = lake.create("all_replaced", {"old": "int32"})
    table.insert((1,), (2,))
    table.alter(add("new", "int32", "DEFAULT 5", 5), drop("old"))
    table.expect(None)
    table = lake.create("replaced", PAIR)
    table.insert((1, "2"))
    table.state = State(fields({"note": "int64", "id": "text"}), [{"note": 3, "id": "four"}])
    table.commit("CREATE OR REPLACE TABLE replaced AS SELECT 3 AS note, 'four' AS id")
    table.expect_all(2)

    pair = struct(a="int32", b="int32")
    for name, kind, path, wrap in (
        ("struct", struct(inner=pair, other="text"), "c.inner", lambda item: {"inner": item, "other": "x"}),
        ("list", list_of(pair), "c.element", lambda item: [item, None, item]),
        ("map", map_of("text", pair), "c.value", lambda item: [["k", item], ["none", None]]),
    ):
        nested_evolution(lake.create(f"in_{name}", {"id": "int32", "c": kind}), path, wrap)

    table = from_columns(lake, "struct_replaced", {"s": (struct(old="int32"), [{"old": 1}, {"old": None}])})
    table.alter(add("s.new", "int32", "DEFAULT 5", 5), drop("s.old"))
    table.expect(None)

    defaults(lake)
    widenings(lake)


def nested_evolution(table: Table, path: str, wrap: Callable[[Json], Json]) -> None:
    empty = [] if isinstance(wrap(None), list) else wrap(None)
    table.load((1, wrap({"a": 1, "b": 2})), (2, wrap({"a": None, "b": None})), (3, empty), (4, None))
    table.alter(rename(f"{path}.a", "spare"), rename(f"{path}.b", "a"), rename(f"{path}.spare", "b"))
    table.alter(drop(f"{path}.a"), add(f"{path}.a", "int32"))
    table.alter(widen(f"{path}.b", "int64"))
    table.alter(add(f"{path}.filled", "text", "DEFAULT 'it''s'", "it's"))
    table.load((5, wrap({"b": 2**40, "a": 6, "filled": None})))
    table.alter(rename("c", "d"))
    table.expect_all(2)


def defaults(lake: Lake) -> None:
    added: list[tuple[Json, str, Json]] = [
        ("boolean", "true", True),
        ("int8", "-128", -128),
        ("int64", "9223372036854775807", 2**63 - 1),
        ("uint16", "65535", 65535),
        ("float32", "0.1", FLOAT32_TENTH),
        ("float64", "1e-7", "1e-07"),
        (decimal(9, 2), "-14.20", "-14.20"),
        (decimal(38, 10), "1234567890123456789012345678.0123456789", "1234567890123456789012345678.0123456789"),
        ("text", "'it''s \"é\" \\'", 'it\'s "é" \\'),
        ("text", "''", ""),
        ("binary", "X'00ff27'", "00ff27"),
        ("date", "'1969-12-31'", -1),
        ("timestamp", "'2024-02-29 12:34:56.789012'", MICROS[4]),
        ("timestamp_tz", "'2024-02-29 14:34:56.789012+02:00'", MICROS[4]),
    ]
    table = lake.create("defaults", {"id": "int32"})
    table.insert((1,), (2,))
    table.alter(*(add(f"d{at}", kind, f"DEFAULT {sql}", value) for at, (kind, sql, value) in enumerate(added)))
    table.insert((3, *[None] * len(added)))
    table.alter(only_sql("ALTER d1 SET DEFAULT 9"), widen("d4", "float64"), widen("d6", decimal(20, 2)))
    table.insert_query("(id) VALUES (4)", [(4, True, 9, *(value for _, _, value in added[2:]))])
    table.versions[6].rows[-1]["d4"] = table.state.rows[-1]["d4"] = "0.1"  # The write default is SQL, run as a DOUBLE.
    table.alter(add("required", "int32", "NOT NULL DEFAULT 7", 7))
    table.alter(
        add("a_list", list_of("int32")), add("a_struct", struct(x="text")), add("a_map", map_of("text", "text"))
    )
    table.expect_all(2)

    table = lake.create("float_defaults", {"id": "int32"})
    table.insert((1,))
    special = {"nan": "NaN", "inf": "inf", "-inf": "-inf", "-0.0": "-0.0"}.items()
    table.alter(
        *(
            add(f"d{at}", "float64", f"DEFAULT CAST('{sql}' AS DOUBLE)", value)
            for at, (value, sql) in enumerate(special)
        )
    )
    table.expect(None)


def widenings(lake: Lake) -> None:
    """Every pair of integer types of which the second holds the first, grouped by the rare types that they involve."""
    groups: dict[str, list[tuple[str, str]]] = {}
    for old, old_bits in BITS.items():
        for new, new_bits in BITS.items():
            if old_bits < new_bits and (old.startswith("u") or not new.startswith("u")):
                group = f"to_{new}" if new in RARE else f"from_{old}" if old in RARE else "integers"
                groups.setdefault(group, []).append((old, new))
    for group, pairs in groups.items():
        table = from_columns(lake, f"widen_{group}", {f"{old}_to_{new}": (old, limits(old)) for old, new in pairs})
        table.alter(*(widen(f"{old}_to_{new}", new) for old, new in pairs))
        table.load(*((10 + at, *(limits(new)[at] for _, new in pairs)) for at in (0, 1)))
        table.expect(2, 3, None)

    steps = ((4, 9), (9, 18), (9, 38), (18, 19), (19, 38))
    columns = {"ratio": COMMON["a_float32"]} | {f"p{old}_to_{new}": decimals(old, 2) for old, new in steps}
    table = from_columns(lake, "widen_fractions", columns)
    table.alter(widen("ratio", "float64"), *(widen(f"p{old}_to_{new}", decimal(new, 2)) for old, new in steps))
    table.load((10, "0.1", *(decimals(new, 2)[1][1] for _, new in steps)))
    table.expect(2, 3, None)

    columns = {"l": (list_of("float32"), [[FLOAT32_TENTH, None]]), "m": (map_of("int16", "uint8"), [[[-1, 255]]])}
    table = from_columns(lake, "widen_parts", columns)
    table.alter(widen("l.element", "float64"), widen("m.key", "int64"), widen("m.value", "int16"))
    table.load((10, ["0.1"], [[2**40, -300]]))
    table.expect(3, None)
