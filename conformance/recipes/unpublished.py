"""The lake `unpublished`."""

from model import Lake, add, rename, widen

from .samples import COMMON, PAIR, RARE, TOTALS, from_columns, nested_table, totals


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
