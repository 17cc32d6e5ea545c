"""The lake `changes`."""

from model import Lake, State, decimal, drop, fields, only_sql, rename, widen
from values import Json

from .samples import MICROS, PAIR, from_columns, small_commits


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

        # No encoding shrinks distinct floats, so these fill more than one block.
        table = lake.create("blocks", {"id": "int64", "plain": "float64"}, "WITH (compression = 'none')")
        rows = [(row, repr(float(row))) for row in range(10000)]
        table.insert_query("SELECT value, CAST(value AS DOUBLE) AS plain FROM range(10000)", rows)
        table.delete("id % 2500 <> 2499", lambda row: row["id"] % 2500 != 2499)
        table.expect(None)

        # Only the last version is modelled. Its rows are on both sides of the end of the first row group.
        kept = (0, 524_287, 524_288, 524_299)
        lake.sql("CREATE TABLE row_groups AS SELECT value / 512 AS high, value % 512 AS low FROM range(524300)")
        lake.sql(f"DELETE FROM row_groups WHERE high * 512 + low NOT IN {kept}")
        left = [{"high": row // 512, "low": row % 512} for row in kept]
        lake.expect("main.row_groups", None, State(fields({"high": "int64", "low": "int64"}), left))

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
