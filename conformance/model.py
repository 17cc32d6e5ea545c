"""Drives the `depot` program, and keeps beside it a model of what each version should hold.

Every change is given twice: as SQL for Depot, and as Python for the model. Nothing that Depot prints or stores goes
into the expected rows. Values are written as in `cases.json`.
"""

import copy
import json
import os
import sqlite3
import subprocess
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from reader import PLAIN_TYPES
from values import Json, children, type_name

Row = dict[str, Json]

SQL_TYPES = {
    "int8": "TINYINT",
    "int16": "SMALLINT",
    "int32": "INT",
    "int64": "BIGINT",
    "uint8": "TINYINT UNSIGNED",
    "uint16": "SMALLINT UNSIGNED",
    "uint32": "INT UNSIGNED",
    "uint64": "BIGINT UNSIGNED",
    "float32": "REAL",
    "float64": "DOUBLE",
    "binary": "BYTEA",
    "timestamp_ns": "TIMESTAMP(9)",
    "timestamp_tz": "TIMESTAMPTZ",
    "timestamp_tz_ns": "TIMESTAMPTZ(9)",
}


def fields(types: dict[str, Json]) -> list[Json]:
    return [{"name": name, "type": kind} for name, kind in types.items()]


def decimal(precision: int, scale: int) -> Json:
    return {"decimal": {"precision": precision, "scale": scale}}


def struct(**types: Json) -> Json:
    return {"struct": fields(types)}


def list_of(element: Json) -> Json:
    return {"list": {"name": "element", "type": element}}


def map_of(key: Json, value: Json) -> Json:
    return {"map": {"key": {"name": "key", "type": key}, "value": {"name": "value", "type": value}}}


def quote(*path: str) -> str:
    return ".".join('"' + name.replace('"', '""') + '"' for name in path)


def literal(value: int | str | None) -> str:
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return "NULL" if value is None else str(value)


def sql_type(kind: Json) -> str:
    name, parts = type_name(kind), children(kind)
    if name == "decimal":
        return "DECIMAL({precision}, {scale})".format(**kind["decimal"])
    if name == "struct":
        return f"STRUCT<{sql_fields(parts)}>"
    if name == "list":
        return f"{sql_type(parts[0]['type'])}[]"
    if name == "map":
        return f"MAP({sql_type(parts[0]['type'])}, {sql_type(parts[1]['type'])})"
    return SQL_TYPES.get(name, name.upper())


def sql_fields(parts: list[Json]) -> str:
    return ", ".join(f"{quote(part['name'])} {sql_type(part['type'])}" for part in parts)


def arrow_type(kind: Json) -> pa.DataType:
    """The type in which `depot ingest` is given a value. A UUID goes as text."""
    name, parts = type_name(kind), [(part["name"], arrow_type(part["type"])) for part in children(kind)]
    if name == "decimal":
        return pa.decimal128(kind["decimal"]["precision"], kind["decimal"]["scale"])
    if name == "struct":
        return pa.struct(parts)
    if name == "list":
        return pa.list_(parts[0][1])
    if name == "map":
        return pa.map_(parts[0][1], parts[1][1])
    return pa.string() if name == "uuid" else PLAIN_TYPES[name]


def python_value(value: Json, kind: Json) -> Json:
    """A value as pyarrow takes it for `arrow_type(kind)`."""
    name, parts = type_name(kind), children(kind)
    if value is None:
        return None
    if name == "struct":
        return {part["name"]: python_value(value[part["name"]], part["type"]) for part in parts}
    if name == "list":
        return [python_value(element, parts[0]["type"]) for element in value]
    if name == "map":
        return [(python_value(key, parts[0]["type"]), python_value(item, parts[1]["type"])) for key, item in value]
    parsers: dict[str, Callable[[str], Json]] = {
        "float32": float,
        "float64": float,
        "decimal": Decimal,
        "binary": bytes.fromhex,
        "uuid": lambda text: str(uuid.UUID(text)),
    }
    return parsers[name](value) if name in parsers else value


@dataclass
class State:
    """The columns and rows of one version."""

    columns: list[Json]
    rows: list[Row]

    def parent_of(self, path: Sequence[str]) -> tuple[list[Json], list[Json]]:
        """The siblings of the field at `path`, and all the values that are not NULL of the type that holds them."""
        kind: Json = {"struct": self.columns}
        values: list[Json] = list(self.rows)
        for step in path[:-1]:
            if type_name(kind) == "struct":
                values = [value[step] for value in values]
            elif type_name(kind) == "list":
                values = [element for value in values for element in value]
            else:
                values = [pair[step == "value"] for value in values for pair in value]
            values = [value for value in values if value is not None]
            kind = named(children(kind), step)["type"]
        return (kind["struct"] if type_name(kind) == "struct" else children(kind)), values


def named(parts: list[Json], name: str) -> Json:
    return next(part for part in parts if part["name"] == name)


def unshared(value: Json) -> Json:
    """A copy in which no list or dictionary occurs twice, so that each can be changed in place."""
    return json.loads(json.dumps(value))


Action = tuple[str, Callable[[State], None]]


def rename(dotted: str, new: str) -> Action:
    path = dotted.split(".")

    def apply(state: State) -> None:
        siblings, holders = state.parent_of(path)
        named(siblings, path[-1])["name"] = new
        for holder in holders:
            holder[new] = holder.pop(path[-1])

    return f"RENAME COLUMN {quote(*path)} TO {quote(new)}", apply


def add(dotted: str, kind: Json, clause: str = "", value: Json = None) -> Action:
    path = dotted.split(".")

    def apply(state: State) -> None:
        siblings, holders = state.parent_of(path)
        siblings.append({"name": path[-1], "type": unshared(kind)})
        for holder in holders:
            holder[path[-1]] = value

    return f"ADD COLUMN {quote(*path)} {sql_type(kind)} {clause}", apply


def drop(dotted: str) -> Action:
    path = dotted.split(".")

    def apply(state: State) -> None:
        siblings, holders = state.parent_of(path)
        siblings.remove(named(siblings, path[-1]))
        for holder in holders:
            del holder[path[-1]]

    return f"DROP COLUMN {quote(*path)}", apply


def widen(dotted: str, kind: Json) -> Action:
    path = dotted.split(".")

    def apply(state: State) -> None:
        named(state.parent_of(path)[0], path[-1])["type"] = kind

    return f"ALTER COLUMN {quote(*path)} TYPE {sql_type(kind)}", apply


def only_sql(sql: str) -> Action:
    """An action that changes no column's name, type or values."""
    return sql, lambda state: None


class Lake:
    """A lake that is being written, and its cases. Statements wait, so that one process runs many."""

    def __init__(self, depot: Path, folder: Path) -> None:
        self.program = [str(depot.resolve()), "--lake", str(folder)]
        self.environment = {key: value for key, value in os.environ.items() if not key.startswith("DEPOT_")}
        self.environment["DEPOT_PYTHON"] = sys.executable
        self.folder = folder
        self.statements: list[str] = []
        self.cases: list[Json] = []
        self.cases_file = "cases.json"
        self.run("init")

    def sql(self, statement: str) -> None:
        self.statements.append(statement)

    def flush(self) -> None:
        """Run the statements that wait, and publish them."""
        script, self.statements = ";\n".join(self.statements), []
        if script:
            self.run("sql", script)

    def run(self, *arguments: str) -> None:
        self.flush()
        done = subprocess.run(
            [*self.program, *arguments],
            cwd=self.folder.parent,
            env=self.environment,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            raise RuntimeError(f"depot {' '.join(arguments)}\n{done.stdout}{done.stderr}")

    def file(self, name: str, text: str) -> str:
        """Write a file that commands can take by this name."""
        path = self.folder.parent / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode())
        return name

    @contextmanager
    def without_inlining(self) -> Iterator[None]:
        self.run("config", "inline_rows", "0")
        yield
        self.run("config", "inline_rows", "1000")

    def commit_and_die(self) -> None:
        """Run each statement that waits in a process of its own, and kill that before it publishes."""
        statements, self.statements = self.statements, []
        [(published,)] = self.query("SELECT published FROM depot_lake")
        for statement in statements:
            command = [*self.program, "sql", f"{statement}; SELECT max(value % 7) FROM range(1000000000000)"]
            with subprocess.Popen(
                command, env=self.environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            ) as process:
                assert process.stdout
                line = process.stdout.readline()
                process.kill()
            if not line.startswith("Made"):
                raise RuntimeError(f"{statement}\n{line}")
        if self.query("SELECT published FROM depot_lake") != [(published,)]:
            raise RuntimeError("a process published before it was killed; try again on a less busy machine")

    def query(self, sql: str) -> list[Json]:
        with closing(sqlite3.connect(self.folder / "catalog.sqlite")) as catalog, catalog:
            return catalog.execute(sql).fetchall()

    def create(self, name: str, types: dict[str, Json], clauses: str = "") -> "Table":
        table = Table(self, name, State(unshared(fields(types)), []))
        table.commit(f"CREATE TABLE {table.quoted} ({sql_fields(table.state.columns)}) {clauses}")
        return table

    def expect(self, dataset: str, version: int | None, state: State, needs: Sequence[str] = ()) -> None:
        rows = [[row[column["name"]] for column in state.columns] for row in state.rows]
        case = {"dataset": dataset, "version": version, "needs": list(needs), "columns": state.columns, "rows": rows}
        self.cases.append(unshared(case))

    def expect_refusal(self, dataset: str, version: int | None, why: str, needs: Sequence[str] = ()) -> None:
        self.cases.append({"dataset": dataset, "version": version, "needs": list(needs), "refuse": why})


class Table:
    """A table, and the state of each of its versions. Each method that changes it makes one version."""

    def __init__(self, lake: Lake, name: str, state: State) -> None:
        self.lake = lake
        self.name = name if "." in name else f"main.{name}"
        self.state = state
        self.versions: dict[int, State] = {}

    @property
    def quoted(self) -> str:
        return quote(*self.name.split("."))

    def commit(self, sql: str | None) -> None:
        """Take `state` as the next version, which `sql` makes."""
        if sql:
            self.lake.sql(sql)
        self.versions[len(self.versions) + 1] = copy.deepcopy(self.state)

    def _append(self, rows: Sequence[Sequence[Json]]) -> None:
        names = [column["name"] for column in self.state.columns]
        self.state.rows += [dict(zip(names, unshared(row), strict=True)) for row in rows]

    def insert(self, *rows: Sequence[int | str | None]) -> None:
        """Add rows of integers and text, by SQL."""
        self._append(rows)
        values = ", ".join(f"({', '.join(map(literal, row))})" for row in rows)
        self.commit(f"INSERT INTO {self.quoted} VALUES {values}")

    def insert_query(self, query: str, rows: Sequence[Sequence[Json]]) -> None:
        self._append(rows)
        self.commit(f"INSERT INTO {self.quoted} {query}")

    def load(self, *rows: Sequence[Json]) -> None:
        """Add rows of any type, through a Parquet file."""
        arrays = {
            column["name"]: pa.array(
                [python_value(row[at], column["type"]) for row in rows], arrow_type(column["type"])
            )
            for at, column in enumerate(self.state.columns)
        }
        source = self.lake.folder.with_name("rows.parquet")
        pq.write_table(pa.table(arrays), source)
        self.lake.run("ingest", str(source), "--into", self.name, "--append")
        self._append(rows)
        self.commit(None)

    def delete(self, where: str, test: Callable[[Row], bool]) -> None:
        self.state.rows = [row for row in self.state.rows if not test(row)]
        self.commit(f"DELETE FROM {self.quoted} WHERE {where}")

    def delete_ids(self, *ids: int) -> None:
        self.delete(f"id IN ({', '.join(map(str, ids))})", lambda row: row["id"] in ids)

    def update(self, ids: Sequence[int], **values: int | str | None) -> None:
        for row in self.state.rows:
            if row["id"] in ids:
                row.update(values)
        assignments = ", ".join(f"{quote(name)} = {literal(value)}" for name, value in values.items())
        self.commit(f"UPDATE {self.quoted} SET {assignments} WHERE id IN ({', '.join(map(str, ids))})")

    def alter(self, *actions: Action) -> None:
        for _, apply in actions:
            apply(self.state)
        self.commit(f"ALTER TABLE {self.quoted} {', '.join(sql for sql, _ in actions)}")

    def restore(self, version: int) -> None:
        self.state = copy.deepcopy(self.versions[version])
        self.commit(f"RESTORE TABLE {self.quoted} TO VERSION {version}")

    def clone(self, name: str, version: int) -> "Table":
        table = Table(self.lake, name, copy.deepcopy(self.versions[version]))
        table.commit(f"CREATE TABLE {table.quoted} CLONE {self.quoted} AT (VERSION => {version})")
        return table

    def forget(self, test: Callable[[Row], bool]) -> None:
        """Take rows out of every version of the model, as an erasure does."""
        for state in (self.state, *self.versions.values()):
            state.rows = [row for row in state.rows if not test(row)]

    def expect(self, *versions: int | None, needs: Sequence[str] = ()) -> None:
        """Add a case for each of these versions, where None is the newest."""
        for version in versions:
            self.lake.expect(self.name, version, self.state if version is None else self.versions[version], needs)

    def expect_all(self, first: int = 1) -> None:
        self.expect(*range(first, len(self.versions) + 1), None)
