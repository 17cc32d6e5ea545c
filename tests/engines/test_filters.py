"""A filter gives the same rows on every DuckDB route as in Depot, where pruning is most likely to go wrong."""

import pytest
from clients import attach_iceberg, duck, served

UUID = "'00000000-0000-0000-0000-000000000001'"
OLD = "('1960-03-05 01:30:00'), ('2020-12-31 23:30:00')"
# The table's layout and rows, what is then done to it, a filter, and whether DuckDB gets it right through Iceberg.
CASES = {
    "uuid": ("(c UUID) PARTITIONED BY (bucket(5, c))", f"({UUID})", "", f"c = {UUID}", True),
    "old_day": ("(c TIMESTAMP) PARTITIONED BY (day(c))", OLD, "", "c = '1960-03-05 01:30:00'", True),
    "old_month": ("(c TIMESTAMP) PARTITIONED BY (month(c))", OLD, "", "c < '1960-03-06'", True),
    "long_text": ("(c VARCHAR)", "(repeat('z', 999) || 'b'), ('a')", "", "c > repeat('z', 999) || 'a'", True),
    "wide_integer": ("(c INT)", "(1), (-7)", "ALTER TABLE t ALTER c TYPE BIGINT", "c < 3000000000 AND c > 0", True),
    "wide_float": ("(c REAL)", "(0.1)", "ALTER TABLE t ALTER c TYPE DOUBLE", "c > CAST(0.1 AS DOUBLE)", False),
    "nan": ("(c DOUBLE)", "(1.0), (CAST('NaN' AS DOUBLE))", "", "c > 5", False),
}


@pytest.mark.parametrize("case", CASES)
def test_filter(cli, tmp_path, case):
    layout, rows, change, condition, is_for_iceberg = CASES[case]
    cli("config", "inline_rows", "0")
    cli("sql", f"CREATE TABLE t {layout}; INSERT INTO t VALUES {rows}; {change}")
    count = "SELECT count(*) FROM {} WHERE " + condition
    assert cli.rows(count.format("t")) == [(1,)]
    cli("publish", "delta", "t", tmp_path / "out")
    connection = duck("delta")
    connection.execute(cli("duckdb-sql"))
    for table in ("t", f"delta_scan('{tmp_path}/out')"):
        assert connection.sql(count.format(table)).fetchall() == [(1,)], table
    if is_for_iceberg:
        with served(cli.path) as url:
            assert attach_iceberg(url).sql(count.format("lake.main.t")).fetchall() == [(1,)]
