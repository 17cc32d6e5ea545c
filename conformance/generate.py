"""Write the golden lakes that do not exist yet, with the `depot` program. One that exists is never touched."""

import argparse
import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from model import Lake, State, Table, add, decimal, drop, fields, list_of, map_of, only_sql, rename, struct, widen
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


def types(lake: Lake) -> None:
    """Every type with its extreme values, every compression, and awkward names."""
    from_columns(lake, "common", COMMON).expect(1, None)
    nested_table(lake).expect(1, None)
    for kind, (values, sql, value) in RARE.items():
        table = from_columns(lake, f"only_{kind}", {"rare_value": (kind, values)})
        table.alter(add("rare_default", kind, f"DEFAULT {sql}", value))
        table.expect(2, None)
    for kind in ("uint64", "uuid"):
        from_columns(lake, f"inner_{kind}", {"rare_list": (list_of(kind), [RARE[kind][0], []])}).expect(None)

    for codec in ("none", "snappy", "lz4", "gzip"):
        table = lake.create(f"codec_{codec}", PAIR, f"WITH (compression = '{codec}', bloom_filters = 'note')")
        table.insert((1, codec * 10), (2, None))
        table.expect(None)
    lake.create("empty", PAIR).expect_all()

    names = ["file_row_number", "filename", "file_index", "rowid", "position", "select", "MixedCase", "a.b", "a b"]
    names += ['say "hi"', "it's", "x); DROP TABLE t; --", "größe 🦆", "a,b;{c}=(d)", "back\\slash", "1"]
    table = lake.create("awkward", {"id": "int32"} | dict.fromkeys(names, "int64"))
    table.insert(*([row, *range(100 * row, 100 * row + len(names))] for row in (1, 2, 3)))
    table.delete_ids(2)
    table.expect(2, None)
    inner = {"a.b": "int32", 'it\'s "x"': "text", "Upper Case": "int32"}
    row = {"a.b": 1, 'it\'s "x"': "'; --", "Upper Case": 2}
    from_columns(lake, "awkward_fields", {"s.t": (struct(**inner), [row])}).expect(None)

    lake.sql('CREATE SCHEMA shop; CREATE SCHEMA "my shop\'s"')
    for number, name in enumerate(("main.items", "shop.items", 'my shop\'s.größe "1"; --')):
        table = lake.create(name, PAIR)
        table.insert((number, name))
        table.expect(None)
    lake.expect_refusal("shop.empty", None, "the dataset is in another namespace")
    lake.expect_refusal("main.items", 3, "the version never existed")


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


def changes(lake: Lake) -> None:
    """Deletes, updates, row limits, compaction and partitioning."""
    table = lake.create("deletes", PAIR)
    table.insert(*((row, f"row {row}") for row in range(8)))
    for ids in ((0, 7), (3,), (5,)):
        lake.flush()
        table.delete_ids(*ids)
    table.expect_all()

    table = lake.create("updates", PAIR)
    table.insert((1, "a"), (2, "b"), (3, "c"), (4, "twin"), (4, "twin"))
    lake.flush()
    table.update([2, 3], note="once")
    table.update([2], note=None)
    table.state.rows = [row for row in table.state.rows if row["id"] != 1] + [{"id": 5, "note": "merged"}]
    table.commit(
        "MERGE INTO updates u USING (VALUES (1, 'x'), (5, 'merged')) s(id, note) ON u.id = s.id "
        "WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT *"
    )
    table.delete("id > 0", lambda row: True)
    table.insert((6, "after"))
    table.state.rows = [{"id": 7, "note": "overwritten"}]
    table.commit("INSERT OVERWRITE updates VALUES (7, 'overwritten')")
    table.expect_all(2)

    small_commits(lake, "grown").expect_all()

    with lake.without_inlining():
        table = lake.create("compacted", PAIR)
        for first in (0, 2, 4):
            table.insert((first, "even"), (first + 1, "odd"))
        for row in (4, 0, 3):
            table.delete_ids(row)
        table.update([1], note="changed")
        lake.run("compact", "compacted")
        table.delete_ids(5)
        table.expect_all()

        table = lake.create("blocks", {"id": "int64"}, "WITH (compression = 'none')")
        table.insert_query("SELECT value FROM range(7500)", [(row,) for row in range(7500)])
        table.delete("id % 2500 <> 2499", lambda row: row["id"] % 2500 != 2499)
        table.expect(None)

        # Only the last version is modelled. Its rows are on both sides of the end of the first row group.
        kept = (0, 524_287, 524_288, 524_299)
        lake.sql("CREATE TABLE row_groups AS SELECT value / 512 AS high, value % 512 AS low FROM range(524300)")
        lake.sql(f"DELETE FROM row_groups WHERE high * 512 + low NOT IN {kept}")
        rows = [{"high": row // 512, "low": row % 512} for row in kept]
        lake.expect("main.row_groups", None, State(fields({"high": "int64", "low": "int64"}), rows))

        partitions(lake)

    for kind, test in (("data", "IS NULL"), ("delete", "IS NOT NULL")):
        for name in ("main.grown", "main.compacted"):
            if not lake.query(
                "SELECT 1 FROM depot_entries e JOIN depot_files f ON f.id = e.file "
                f"JOIN depot_bindings b ON b.dataset = e.dataset WHERE b.name = '{name}' "
                f"AND f.record ->> '$.target' {test} AND e.row_limit < f.record ->> '$.stats.rows'"
            ):
                raise RuntimeError(f"no {kind} file of {name} has a row limit; try again on a less busy machine")


def partitions(lake: Lake) -> None:
    columns: dict[str, tuple[Json, list[Json]]] = {
        "number": ("int64", [-11, 34]),
        "city": ("text", ["a/b=c é'", "東京都"]),
        "born": ("date", [-1, 19782]),
        "seen": ("timestamp", [-1, MICROS[4]]),
        "zoned": ("timestamp_tz", [-1, MICROS[4]]),
        "price": (decimal(9, 2), ["-0.01", "14.20"]),
        "raw": ("binary", ["00ff10", ""]),
        "flag": ("boolean", [True, False]),
        "ratio": ("float64", ["nan", "-0.0", "0.0"]),
    }
    for name, levels in {
        "identity": dict.fromkeys(["number", "city", "born", "seen", "zoned", "price", "raw", "flag"], "{}"),
        "float": {"ratio": "{}"},
        "calendar": {"born": "year({})", "seen": "month({})", "zoned": "day({})"},
        "hour": {"seen": "hour({})"},
        "bucket": dict.fromkeys(["number", "city", "price", "born", "seen", "raw"], "bucket(5, {})"),
        "truncate": dict.fromkeys(["number", "city", "price", "raw"], "truncate(2, {})"),
    }.items():
        clause = f"PARTITIONED BY ({', '.join(level.format(column) for column, level in levels.items())})"
        from_columns(lake, f"by_{name}", {column: columns[column] for column in levels}, clause).expect(None)

    table = lake.create("repartitioned", PAIR)
    table.insert((1, "a"), (2, "b"))
    table.alter(only_sql("SET PARTITIONED BY (note)"))
    table.insert((3, "a"), (4, "b"), (5, "b"))
    table.alter(only_sql("SET PARTITIONED BY (truncate(10, id))"), only_sql("SET SORTED BY (id DESC)"))
    table.insert((6, "a"), (7, "c"), (16, "c"))
    table.update([4], note="a")
    table.alter(rename("note", "label"), widen("id", "int64"))
    table.alter(drop("label"))
    table.expect_all(2)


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


def totals(sales: State) -> State:
    """The model of `TOTALS`."""
    notes = [row["note"] for row in sales.rows]
    rows = [
        {"note": n, "total": sum(row["id"] for row in sales.rows if row["note"] == n)} for n in dict.fromkeys(notes)
    ]
    return State(fields({"note": "text", "total": "int64"}), rows)


TOTALS = "SELECT note, sum(id) AS total FROM {} GROUP BY note"


def history(lake: Lake) -> None:
    """Clones, restores, erasure, pins, collection, renamed and dropped tables, derived datasets and branches."""
    source = small_commits(lake, "source")
    clone = source.clone("cloned", 3)
    clone.insert((10, "clone"))
    clone.delete_ids(1)
    source.alter(drop("note"))
    source.restore(5)
    source.insert((11, "restored"))
    source.expect_all(7)
    clone.expect_all()

    table = small_commits(lake, "erased")
    table.update([1], note="moved")
    clone = table.clone("erased_clone", 5)
    lake.run("erase", "erased", "--where", "note = 'moved' OR id = 0")
    for each in (table, clone):
        each.forget(lambda row: row["id"] in (0, 1))
        each.expect_all()

    table = lake.create("pinned", PAIR)
    for row in (1, 2, 3):
        table.insert((row, "row"))
    table.delete_ids(1)
    lake.run("pin", "pinned@3", "--label", "it's kept")
    lake.run("retain", "pinned", "--last", "1")
    table.expect(3, 5, None)
    for version in (2, 4):
        lake.expect_refusal(table.name, version, "the version has been collected")

    table = lake.create("old_name", PAIR)
    table.insert((1, "renamed"))
    lake.sql("ALTER TABLE old_name RENAME TO new_name")
    table.name = "main.new_name"
    table.expect(2, None)
    lake.expect_refusal("main.old_name", None, "the table has been renamed")
    for name in ("dropped", "reused"):
        lake.create(name, PAIR).insert((1, "dropped"))
        lake.sql(f"DROP TABLE {name}")
    lake.expect_refusal("main.dropped", None, "the table has been dropped")
    table = lake.create("reused", {"other": "int64"})
    table.insert((2,))
    table.expect(2, None)
    lake.run("gc", "--grace", "0s")

    derived(lake)
    branches(lake)


def derived(lake: Lake) -> None:
    sales = lake.create("sales", PAIR)
    sales.insert((3, "Oslo"), (5, "Lima"))
    lake.run("derive", "totals", "--sql", TOTALS.format("sales"))
    lake.run("derive", "largest", "--sql", "SELECT max(total) AS best FROM totals")
    lake.run("derive", "nothing", "--sql", "SELECT id, note FROM sales WHERE id < 0")
    lake.run("materialize", "totals")
    sales.insert((4, "Oslo"), (1, None))
    sales.delete_ids(5)
    lake.run("materialize", "totals")
    lake.run("materialize", "nothing")
    lake.run("evict", "totals@1")
    # After this change of its input, the newest version of `totals` has no schema until it is computed.
    sales.alter(widen("id", "int64"))

    lake.expect("main.totals", 3, totals(sales.versions[4]))
    lake.expect("main.nothing", 3, State(fields(PAIR), []))
    lake.expect("main.largest", 2, State(fields({"best": "int64"}), [{"best": 7}]), ["compute"])
    for version, of_sales in ((1, 2), (2, 3), (None, 5)):
        lake.expect("main.totals", version, totals(sales.versions[of_sales]), ["compute"])
    lake.run("derive", "failing", "--sql", "SELECT 1 / (id - 3) AS quotient FROM sales")
    lake.expect_refusal("main.failing", None, "the version is not stored, and computing it divides by zero")


def branches(lake: Lake) -> None:
    table = lake.create("branched", PAIR)
    table.insert((1, "a"), (2, "b"))
    lake.run("branch", "create", "merged")
    lake.run("--branch", "merged", "sql", "DELETE FROM branched WHERE id = 1")
    lake.sql("INSERT INTO branched VALUES (3, 'main')")
    lake.run("branch", "merge", "merged")
    lake.run("branch", "create", "live")
    lake.run("--branch", "live", "sql", "INSERT INTO branched VALUES (4, 'live'); CREATE TABLE on_branch (id INT)")
    notes = {1: "a", 2: "b", 3: "main", 4: "live"}
    for version, ids in ((2, [1, 2]), (4, [1, 2, 3]), (5, [2, 3]), (None, [2, 3]), (6, [2, 3, 4])):
        state = State(fields(PAIR), [{"id": row, "note": notes[row]} for row in ids])
        lake.expect(table.name, version, state, ["branches"] if version == 6 else [])
    lake.expect_refusal("main.on_branch", None, "the table exists only on a branch")


def unpublished(lake: Lake) -> None:
    """The last commits are inlined in the catalog, and storage knows nothing of them."""
    tables = [from_columns(lake, "common", COMMON), nested_table(lake)]
    tables += [from_columns(lake, f"only_{kind}", {"rare_value": (kind, RARE[kind][0])}) for kind in RARE]
    events = lake.create("events", PAIR)
    events.insert((1, "published"), (2, "published"), (3, "published"))
    lake.run("derive", "totals", "--sql", TOTALS.format("events"))

    for table in tables:
        table.insert_query(f"SELECT * FROM {table.quoted}", [list(row.values()) for row in table.state.rows])
        table.expect(None, needs=["catalog"])
    events.insert((4, "inlined"), (5, "inlined"))
    events.insert((6, "a text that is too long for a view's prefix"), (7, None))
    for row in (6, 4, 2):
        events.delete_ids(row)
    events.update([1, 5], note="changed")
    events.alter(rename("note", "label"), widen("id", "int64"), add("extra", "int32", "DEFAULT 7", 7))
    events.insert((2**40, "wide", None))
    fresh = lake.create("fresh", PAIR)
    fresh.insert((1, "only in the catalog"))
    lake.commit_and_die()

    events.expect(2)
    events.expect(*range(3, 10), None, needs=["catalog"])
    fresh.expect(1, None, needs=["catalog"])
    lake.expect("main.totals", 7, totals(events.versions[8]), ["catalog", "compute"])


LAKES: list[Callable[[Lake], None]] = [types, changes, evolution, history, unpublished]


def format_cases(about: str, cases: list[Json]) -> str:
    """JSON with a line for each row, so that it can be read."""

    def text(value: Json) -> str:
        return json.dumps(value, ensure_ascii=False)

    def one(case: Json) -> str:
        if "rows" not in case:
            return text(case)
        head = text({key: case[key] for key in ("dataset", "version", "needs")}).removesuffix("}")
        rows = ",".join(f"\n  {text(row)}" for row in case["rows"])
        return f'{head},\n "columns": {text(case["columns"])},\n "rows": [{rows}]}}'

    return f'{{"about": {text(about)}, "cases": [\n' + ",\n".join(map(one, cases)) + "\n]}\n"


def write(build: Callable[[Lake], None], depot: Path, destination: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        lake = Lake(depot, Path(scratch) / "lake")
        build(lake)
        lake.flush()
        lake.query("PRAGMA wal_checkpoint(TRUNCATE)")
        for companion in lake.folder.glob("catalog.*"):
            if companion.name != "catalog.sqlite":
                companion.unlink()
        (lake.folder / "cases.json").write_text(format_cases(build.__doc__ or "", lake.cases), encoding="utf-8")
        for path in lake.folder.rglob("*"):
            if path.is_file() and scratch.encode() in path.read_bytes():
                raise RuntimeError(f"{path} holds an absolute path")
        shutil.copytree(lake.folder, destination)
    print(f"{destination.name}: {len(lake.cases)} cases")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("depot", type=Path, help="the depot program")
    parser.add_argument("--into", type=Path, default=Path(__file__).parent / "lakes", help="the folder of lakes")
    arguments = parser.parse_args()
    for build in LAKES:
        if not (destination := arguments.into / build.__name__).exists():
            write(build, arguments.depot, destination)


if __name__ == "__main__":
    main()
