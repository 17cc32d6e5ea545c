"""Each way into a lake that Depot offers, behind the runner's protocol: routes.py ROUTE LAKE.

`depot` must be on PATH and importable. DEPOT_EXTENSION is the file of the DuckDB extension.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from clients import attach_iceberg, duck, run, served
from protocol import serve

Read = Callable[[str, int | None], pa.Table]
resources = ExitStack()


def named(dataset: str, version: int | None) -> str:
    return dataset if version is None else f"{dataset}@{version}"


def quoted(name: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in name.split(".", 1))


def python(lake: str) -> Read:
    import depot

    handle = resources.enter_context(depot.open(lake))
    return lambda dataset, version: handle.read(dataset, version).to_arrow()


def python_duckdb(lake: str) -> Read:
    import depot

    connection = resources.enter_context(depot.open(lake)).duckdb(duck())
    return lambda *which: connection.sql(f"FROM {quoted(named(*which))}").to_arrow_table()


def duckdb_sql(lake: str) -> Read:
    connection = duck()

    def read(dataset: str, version: int | None) -> pa.Table:
        connection.execute(run(lake, "duckdb-sql", named(dataset, version)))
        return connection.sql(f"FROM {quoted(named(dataset, version))}").to_arrow_table()

    return read


def duckdb_extension(lake: str) -> Read:
    connection = duck(unsigned=True)
    connection.load_extension(os.environ["DEPOT_EXTENSION"])
    connection.execute("CALL depot_attach(?)", [lake])
    return lambda *which: connection.sql('FROM "' + named(*which).replace('"', '""') + '"').to_arrow_table()


def iceberg_tables(lake: str) -> Callable[[str, int | None], tuple[Any, int | None]]:
    """An old version is read from the table's history if it is there, and else under its own name."""
    from pyiceberg.catalog.rest import RestCatalog
    from pyiceberg.exceptions import NoSuchTableError, RESTError

    catalog = RestCatalog("depot", uri=resources.enter_context(served(lake)))

    def load(dataset: str, version: int | None) -> tuple[Any, int | None]:
        own = catalog.load_table(tuple(named(dataset, version).split(".", 1)))
        try:
            newest = catalog.load_table(tuple(dataset.split(".", 1))) if version else own
        except (NoSuchTableError, RESTError):
            return own, None
        return (newest, version) if version and newest.snapshot_by_id(version) else (own, None)

    return load


def pyiceberg(lake: str) -> Read:
    load = iceberg_tables(lake)

    def read(dataset: str, version: int | None) -> pa.Table:
        table, snapshot = load(dataset, version)
        return table.scan(snapshot_id=snapshot).to_arrow()

    return read


def polars_iceberg(lake: str) -> Read:
    import polars

    load = iceberg_tables(lake)

    def read(dataset: str, version: int | None) -> pa.Table:
        table, snapshot = load(dataset, version)
        return polars.scan_iceberg(table, snapshot_id=snapshot).collect().to_arrow()

    return read


def duckdb_iceberg(lake: str) -> Read:
    connection = attach_iceberg(resources.enter_context(served(lake)))
    return lambda *which: connection.sql(f"FROM lake.{quoted(named(*which))}").to_arrow_table()


def delta(lake: str, scan: Callable[[Path], pa.Table]) -> Read:
    """The versions of a dataset go to one Delta table, so each is published on top of another."""
    folder = Path(resources.enter_context(tempfile.TemporaryDirectory()))

    def read(dataset: str, version: int | None) -> pa.Table:
        run(lake, "publish", "delta", named(dataset, version), folder / dataset.encode().hex())
        return scan(folder / dataset.encode().hex())

    return read


def deltalake(lake: str) -> Read:
    from deltalake import DeltaTable

    return delta(lake, lambda path: DeltaTable(path).to_pyarrow_table())


def polars_delta(lake: str) -> Read:
    import polars

    return delta(lake, lambda path: polars.read_delta(str(path)).to_arrow())


def duckdb_delta(lake: str) -> Read:
    connection = duck("delta")
    return delta(lake, lambda path: connection.execute("FROM delta_scan(?)", [str(path)]).to_arrow_table())


if __name__ == "__main__":
    with resources:
        serve(globals()[sys.argv[1]](sys.argv[2]))
