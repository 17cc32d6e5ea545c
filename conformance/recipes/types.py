"""The lake `types`."""

from model import Lake, add, list_of, struct

from .samples import COMMON, PAIR, RARE, from_columns, nested_table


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
