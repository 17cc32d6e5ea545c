"""The lake `history`."""

from model import Lake, State, drop, fields, widen

from .samples import PAIR, TOTALS, small_commits, totals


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
