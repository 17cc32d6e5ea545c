#!/usr/bin/env python3
"""A million files in a PostgreSQL catalog: its size, and what planning and commits cost beside a near-empty lake.

It starts PostgreSQL on loopback, with the default settings, and uses the `depot` on PATH and the Python package.

Depot writes the tables that are queried or written to: one with a tenth of the files, and 17 typical ones, each from
one insert. Writing all the files would take too long, so the other tables are copies of a typical table's catalog
rows, made in SQL under new ids, row ids and keys. Their objects are not in storage, so that lake would fail `check`.

The small lake has only the 17 typical tables. The big table is compared with itself before the copies were added.
"""

import argparse
import os
import socket
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import depot
from compare.proxy import SPAWN
from compare.servers import DISK, Postgres, isolate, output, postgres

WRITERS, DELAY = (1, 4, 16), 0.002
COLUMNS = "id BIGINT, day INT, placed TIMESTAMP, customer BIGINT, country TEXT, note TEXT, amount DOUBLE, paid BOOLEAN"
VALUES = "v, v / {}, to_timestamp(v), v * 7919 % 1000, 'c' || (v % 20), md5(v::text), v * 0.37, v % 2 = 0"
# The first table is dataset 1 with schema 2, and its files have the ids and row ids that follow.
COPY = """
CREATE TEMP TABLE copies AS SELECT 'main.copy_' || n AS name, next_id - 1 + n * ({files} + 2) AS shift,
    next_row_id + n * {rows} AS row_shift FROM depot_lake, generate_series(0, {copies} - 1) n;
CREATE FUNCTION pg_temp.moved(record text, field text, old bigint, shift bigint) RETURNS text
    RETURN replace(record, '"' || field || '":' || old::text || ',', '"' || field || '":' || (old + shift)::text || ',');
CREATE TEMP TABLE originals AS SELECT f.*, (record::json ->> 'first_row_id')::bigint AS first_row
    FROM depot_files f JOIN depot_entries ON file = id WHERE dataset = 1 ORDER BY id;
INSERT INTO depot_bindings SELECT branch, c.name, from_commit, to_commit, 1 + shift,
    replace(replace(record, b.name, c.name), '"dataset":1', '"dataset":' || 1 + shift)
    FROM copies c, depot_bindings b WHERE dataset = 1;
INSERT INTO depot_datasets SELECT 1 + shift, NULL, layout,
    replace(pg_temp.moved(record, 'id', 1, shift), 'main.typical', name) FROM copies, depot_datasets WHERE id = 1;
INSERT INTO depot_schemas SELECT 2 + shift, 1 + shift,
    replace(record, '"dataset":1,"id":2,', format('"dataset":%s,"id":%s,', 1 + shift, 2 + shift))
    FROM copies, depot_schemas WHERE id = 2;
INSERT INTO depot_versions SELECT 1 + shift, number, branch, created_commit, created_time,
    pg_temp.moved(pg_temp.moved(record, 'dataset', 1, shift), 'schema', 2, shift)
    FROM copies, depot_versions WHERE dataset = 1;
INSERT INTO depot_segments SELECT overlay(object_key PLACING lpad(to_hex(shift), 16, '0') FROM 6), 1 + shift, place,
    puts, removals FROM copies, depot_segments WHERE scope = 1 AND released_time IS NULL;
INSERT INTO depot_entries SELECT file + shift, 1 + shift, branch, from_version, to_version, row_limit
    FROM copies, LATERAL (SELECT * FROM depot_entries WHERE dataset = 1) e ORDER BY 1;
INSERT INTO depot_files SELECT id + shift, key, created_commit, 0, NULL, NULL, 0, replace(pg_temp.moved(pg_temp.moved(
    pg_temp.moved(record, 'id', id, shift), 'schema', 2, shift), 'first_row_id', first_row, row_shift), object_key, key)
    FROM copies, LATERAL (SELECT *, overlay(object_key PLACING left(md5(shift::text), 16) FROM 6) AS key
    FROM originals OFFSET 0) f;
UPDATE depot_lake SET next_id = next_id + {copies} * ({files} + 2), next_row_id = next_row_id + {copies} * {rows}
"""
SIZES = """SELECT relname, n_live_tup, pg_table_size(relid), pg_indexes_size(relid) FROM pg_stat_user_tables
    ORDER BY pg_total_relation_size(relid) DESC"""


def psql(server: Postgres, database: str, *statements: str) -> str:
    return output(server.programs / "psql", "-XAtq", server.url(database), *(f"-c{it}" for it in statements)).strip()


def line(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells: str) -> None:
    print()
    line(*cells)
    line("---", *["---:"] * (len(cells) - 1))


def write_table(lake: depot.Lake, name: str, files: int) -> None:
    """A file for each day, and an insert for each thousand days."""
    lake.sql(f"CREATE TABLE {name} ({COLUMNS}) PARTITIONED BY (day)")
    for first in range(0, files, 1000):
        numbers = f"range({first * 20}, {min(first + 1000, files) * 20}) AS numbers (v)"
        lake.sql(f"INSERT INTO {name} SELECT {VALUES.format(20)} FROM {numbers}")


def build(server: Postgres, folder: Path, files: int, datasets: int) -> None:
    """Makes the lakes `small` and `large`, and `alone`, which is `large` before the copies and must only be read."""
    typical = -((files // 10 - files) // (datasets - 1))
    tables = {"typical": typical} | {f"written_{number}": typical for number in range(max(WRITERS))}
    for database, sizes in ("small", tables), ("large", tables | {"big": files // 10}):
        server.execute(f"CREATE DATABASE {database}")
        started, url = time.monotonic(), server.url(database)
        output("depot", "--lake", url, "init", "--storage", folder / database)
        output("depot", "--lake", url, "config", "inline_rows", "0")
        with depot.open(url) as lake:
            for name, size in sizes.items():
                write_table(lake, name, size)
        output("depot", "--lake", url, "config", "inline_rows", "1000")
        print(
            f"- Depot wrote the {database} lake's {sum(sizes.values()):,} files in {time.monotonic() - started:.1f} s."
        )
    server.copy("large", "alone")
    started, copies = time.monotonic(), datasets - len(tables) - 1
    psql(server, "large", COPY.format(files=typical, rows=typical * 20, copies=copies))
    for database in "small", "alone", "large":
        psql(server, database, "VACUUM ANALYZE", "CHECKPOINT")
    print(f"- SQL added {copies:,} tables of {typical} files to the large one in {time.monotonic() - started:.1f} s.")


def report_size(server: Postgres) -> None:
    files = int(psql(server, "large", "SELECT count(*) FROM depot_files"))
    rows = [row.split("|") for row in psql(server, "large", SIZES).splitlines()]
    sizes = {f"`{name}`": list(map(int, numbers)) for name, *numbers in rows}
    total = [sum(column) for column in zip(*sizes.values(), strict=True)]
    heading("Catalog table", "Rows", "Data, MB", "Indexes, MB", "Both, MB", "Bytes a file")
    for name, (count, data, indexes) in [*list(sizes.items())[:7], (f"All {len(sizes)}", total)]:
        megabytes = (f"{it / 1e6:,.1f}" for it in (data, indexes, data + indexes))
        line(name, f"{count:,}", *megabytes, f"{(data + indexes) / files:,.0f}")


def timed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return (time.perf_counter() - started) * 1000


def plan(table: str, url: str) -> list[float]:
    def explain(day: int) -> None:
        text = str(lake.sql(f"EXPLAIN SELECT sum(amount) FROM {table} WHERE day = {day} AND customer > 9").to_list())
        assert text.count("data/") == 1, text

    with depot.open(url) as lake:
        return [timed(partial(explain, 0)), statistics.median(timed(partial(explain, day)) for day in range(1, 4))]


def open_lake(url: str) -> list[float]:
    lakes: list[depot.Lake] = []
    took = timed(lambda: lakes.append(depot.open(url)))
    lakes[0].close()
    return [took]


def report_reads(server: Postgres, seconds: float) -> None:
    def compare(names: list[str], base: str, measure: Callable[[str], list[float]]) -> None:
        """The lakes take turns, so that a busy moment slows both."""
        rounds: list[list[float]] = []
        end = time.monotonic() + seconds
        while len(rounds) < 3 or time.monotonic() < end and len(rounds) < 31:
            rounds.append(measure(server.url(base)) + measure(server.url("large")))
        medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
        for name, small, large in zip(names, medians, medians[len(names) :], strict=False):
            line(name, f"{small:,.1f}", f"{large:,.1f}", f"{large / small:.2f}")

    heading("Median, ms", "Without the copies", "Large lake", "Ratio")
    for table, base in ("typical", "small"), ("big", "alone"):
        compare([f"Plan, {table} table, {state}" for state in ("cold", "warm")], base, partial(plan, table))
    compare(["Open"], "small", open_lake)
    compare(["`depot ls`"], "small", lambda url: [timed(lambda: output("depot", "--lake", url, "ls"))])


@contextmanager
def delayed(server: Postgres) -> Iterator[Postgres]:
    """The server behind a relay that holds each answer back for DELAY. Pipelined answers wait side by side."""

    def send(target: socket.socket, data: bytes, due: float) -> None:
        time.sleep(max(0, due - time.monotonic()))
        target.sendall(data)

    def relay(source: socket.socket, target: socket.socket, delay: float) -> None:
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError), ThreadPoolExecutor(1) as sender:
            while data := source.recv(1 << 16):
                sender.submit(send, target, data, time.monotonic() + delay) if delay else target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def accept() -> None:
        with suppress(OSError):
            while True:
                client, back = listener.accept()[0], socket.create_connection(("127.0.0.1", server.port))
                for way in (client, back, 0), (back, client, DELAY):
                    threading.Thread(target=relay, args=way, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield replace(server, port=listener.getsockname()[1])


def insert(url: str, start: threading.Barrier, seconds: float, number: int) -> float:
    """Commits one row at a time, and gives how many a second."""
    with depot.open(url) as lake:
        row = lake.sql(f"SELECT * FROM written_{number} WHERE day = 0 LIMIT 1").to_arrow()
        lake.write(f"written_{number}", row)
        start.wait(120)
        started, commits = time.monotonic(), 0
        while (elapsed := time.monotonic() - started) < seconds:
            commits += lake.write(f"written_{number}", row) is not None
        start.wait(120)
        return commits / elapsed


def report_commits(server: Postgres, seconds: float) -> None:
    def sync_page() -> None:
        os.pwrite(file.fileno(), bytes(8192), 0)
        getattr(os, "fdatasync", os.fsync)(file.fileno())

    with tempfile.TemporaryFile(dir=DISK) as file:
        syncs = [timed(sync_page) for _ in range(200)]
    print(f"\nWriting and syncing 8 kB on the catalog's disk takes {statistics.median(syncs):.2f} ms.")
    heading("Commits a second", "Writers", "Small lake", "Large lake", "Ratio")
    with SPAWN.Manager() as manager, ProcessPoolExecutor(max(WRITERS), SPAWN) as pool, delayed(server) as distant:
        ways = [("Default", server, "on"), ("`synchronous_commit = off`", server, "off")]
        for name, way, sync in [*ways, (f"{DELAY * 1000:g} ms more a round trip", distant, "on")]:
            server.execute(f"ALTER ROLE depot SET synchronous_commit = {sync}")
            for writers in WRITERS:
                small, large = (
                    sum(pool.map(partial(insert, way.url(it), manager.Barrier(writers), seconds), range(writers)))
                    for it in ("small", "large")
                )
                line(name, writers, f"{small:,.0f}", f"{large:,.0f}", f"{large / small:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=1_000_000)
    parser.add_argument("--datasets", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=3, help="how long each measurement goes on")
    parser.add_argument("--storage", default=DISK, help="a folder for the files, such as /dev/shm")
    options = parser.parse_args()
    if options.datasets < 20 or options.files < 5 * options.datasets or options.seconds <= 0:
        parser.error("it needs at least 20 datasets, 5 files for each, and some seconds")
    isolate()
    with tempfile.TemporaryDirectory(dir=options.storage) as folder, postgres(Path(DISK)) as server:
        build(server, Path(folder).resolve(), options.files, options.datasets)
        report_size(server)
        report_reads(server, options.seconds)
        report_commits(server, options.seconds)


if __name__ == "__main__":
    main()
