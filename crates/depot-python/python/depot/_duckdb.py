"""DuckDB on a lake. Before each query, the datasets that it names become views of their present files."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from depot import _native
from depot._names import split, tables
from depot._sql import identifier, literal

if TYPE_CHECKING:
    import duckdb

T = TypeVar("T")

# The comment on our views starts so. Unlike anything kept here, it follows a rollback and lasts in a database file.
MARK = "Made by Depot: "
PRESENT = """
    SELECT schema_name, view_name, sql, comment, temporary FROM duckdb_views()
    WHERE NOT internal AND database_name IN (current_database(), 'temp')
    UNION ALL
    SELECT schema_name, table_name, NULL, NULL, temporary FROM duckdb_tables()
    WHERE database_name IN (current_database(), 'temp')
    ORDER BY temporary"""


def _as_caller(call: Callable[[], T]) -> T:
    """Calls among the variables of whoever called `sql` or `execute`, where DuckDB looks for data frames."""
    frame = sys._getframe(3)
    outcome: T = eval("__depot_call()", frame.f_globals, {**frame.f_locals, "__depot_call": call})
    return outcome


class DuckDB:
    """Has the `sql` and `execute` of a DuckDB connection. `connection` is the plain one, for all else."""

    def __init__(self, lake: Callable[[], _native.Lake], connection: duckdb.DuckDBPyConnection | None) -> None:
        import duckdb

        self.connection = connection or duckdb.connect()
        self._lake = lake

    def _refresh(self, statement: str) -> None:
        # Without this, the ROLLBACK of a failed transaction could not run.
        if not (named := tables(statement)):
            return
        database, current = self.connection.execute("SELECT current_database(), current_schema()").fetchall()[0]
        rows = self.connection.execute(PRESENT).fetchall()
        present = {(schema.lower(), name.lower()): (sql, comment or "") for schema, name, sql, comment, _ in rows}
        waiting, seen, wanted = [(parts, current) for parts in named], set(), {}
        while waiting:
            parts, schema = waiting.pop()
            *outer, name = parts[1:] if len(parts) > 1 and parts[0].lower() == database.lower() else parts
            key = ((outer[0] if outer else schema).lower(), name.lower())
            if len(outer) > 1 or key in seen:
                continue
            seen.add(key)
            sql, comment = present.get(key, (None, MARK))
            if comment.startswith(MARK):
                wanted[f"{key[0]}.{name}"] = key
            elif sql:
                # A view of the caller's own may read datasets, in its schema or the current one.
                waiting += [(parts, it) for parts in tables(sql) for it in {key[0], current}]
        queries = self._lake().duckdb_queries(list(wanted))
        for name, key in wanted.items():
            view = ".".join(map(identifier, (database, *key)))
            if query := queries.get(name):
                comment = MARK + hashlib.sha256(query.encode()).hexdigest()
                if key not in present or present[key][1] != comment:
                    self.connection.execute(
                        f"CREATE SCHEMA IF NOT EXISTS {identifier(database)}.{identifier(key[0])};"
                        f"CREATE OR REPLACE VIEW {view} AS {query}; COMMENT ON VIEW {view} IS {literal(comment)}"
                    )
            elif key in present:
                self.connection.execute(f"DROP VIEW {view}")

    def _run(self, text: str, last: Callable[[str], Callable[[], T]]) -> T:
        # One statement may change what a name in the next one means.
        *first, statement = split(text) or [text]
        if first:
            # As in DuckDB, nothing runs if there is a syntax error anywhere.
            self.connection.extract_statements(text)
        for earlier in first:
            self._refresh(earlier)
            _as_caller(partial(self.connection.execute, earlier))
        self._refresh(statement)
        return _as_caller(last(statement))

    def sql(self, query: str, **options: Any) -> duckdb.DuckDBPyRelation:
        """As DuckDB's own. The relation is lazy, so take its rows before the next query if they must be of now."""
        return self._run(query, lambda statement: partial(self.connection.sql, statement, **options))

    def execute(self, query: str, parameters: object = None) -> duckdb.DuckDBPyConnection:
        return self._run(query, lambda statement: partial(self.connection.execute, statement, parameters))
