"""An open lake."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import TracebackType
from typing import TYPE_CHECKING

import pyarrow as pa

from depot import _native
from depot._discover import Discovery
from depot._duckdb import DuckDB
from depot._follow import Follower
from depot._lineage import Lineage
from depot._result import Result
from depot._sql import literal
from depot._statements import Transaction
from depot.errors import InvalidError, _of_kind

if TYPE_CHECKING:
    import duckdb
    from typing_extensions import Self

    from depot import _remote
    from depot._statements import Session


def open(
    location: str | os.PathLike[str] | None = None,
    *,
    token: str | None = None,
    create: bool = False,
    user: str | None = None,
    branch: str | None = None,
    read_only: bool = False,
    storage: str | os.PathLike[str] | None = None,
    storage_options: Mapping[str, str] | None = None,
    memory_limit: str | None = None,
) -> Lake:
    """Opens the lake in a folder, or at a postgres:// or http(s):// URL. The default is DEPOT_LAKE, or else ./lake.

    With `create`, one is made if there is none; `storage` then says where its files go. `token` is for a service, and
    its default is DEPOT_TOKEN.
    """
    how = {
        "create": create,
        "user": user,
        "branch": branch,
        "read_only": read_only,
        "storage": os.fspath(storage) if storage else None,
        "storage_options": dict(storage_options or {}),
        "memory_limit": memory_limit,
    }
    place = os.fspath(location or os.environ.get("DEPOT_LAKE", "lake"))
    if not place.lower().startswith(("http://", "https://")):
        if token is not None:
            raise InvalidError("`token` goes only with the http:// or https:// URL of a service")
        return Lake(_native.Lake(place, how))
    if refused := [name for name, value in how.items() if value and name not in ("user", "branch")]:
        raise InvalidError(f"`{refused[0]}` does not go with the URL of a service, whose operator decides that")
    # HTTP and TLS are slow to import.
    from depot import _remote

    return Lake(_remote.Lake(place, os.environ.get("DEPOT_TOKEN") if token is None else token, user, branch))


def _close(native: _native.Lake | _remote.Lake, process: int) -> None:
    if process == os.getpid():
        native.close()


class Lake(Discovery):
    """A handle on a lake, from `depot.open`. Threads may share it; each has its own settings and BEGIN."""

    def __init__(self, native: _native.Lake | _remote.Lake) -> None:
        self._handle, self._is_remote = native, not isinstance(native, _native.Lake)
        self._own = threading.local()
        self._closer = weakref.finalize(self, _close, native, os.getpid())

    def _opened(self) -> _native.Lake | _remote.Lake:
        if not self._closer.alive:
            raise InvalidError("this lake is closed")
        return self._handle

    def _local(self) -> _native.Lake:
        if not isinstance(native := self._opened(), _native.Lake):
            hint = f"attach its Iceberg catalog, {native.location()}/iceberg, with your token"
            raise _of_kind("Invalid", "DuckDB cannot read the files of a service's lake directly", hint)
        return native

    @contextmanager
    def _session(self, message: str | None = None, key: str | None = None) -> Iterator[Session]:
        native = self._opened()
        if not hasattr(self._own, "session"):
            self._own.session = native.session()
        session: Session = self._own.session
        was_open = session.in_transaction()
        if not was_open:
            session.set_commit_options(message, key)
        elif message is not None or key is not None:
            raise InvalidError("a message or an idempotency key is for the whole transaction; give it with BEGIN")
        try:
            yield session
        except BaseException:
            # After Ctrl-C in a script, later writes must not join its transaction and be lost with it.
            if not was_open and session.in_transaction():
                session.execute("ROLLBACK")
            raise

    def transaction(self, *, message: str | None = None, idempotency_key: str | None = None) -> Transaction:
        """Begins a transaction over any number of datasets. Use it in a `with` statement."""
        session = self._opened().session()
        session.set_commit_options(message, idempotency_key)
        return Transaction(session, self)

    def materialize(self, name: str) -> list[tuple[str, int]]:
        """Computes a version, such as `d` or `d@3`, and those that it needs. Gives the ones that were not stored."""
        return self._opened().materialize(name)

    def follow(
        self,
        name: str,
        *,
        after: str | int | None = None,
        changes_only: bool = False,
        once: bool = False,
        restate: bool = False,
    ) -> Follower:
        """Gives a dataset's rows, and then each commit's changes as they come.

        `after` is a cursor or a version to go on from. `changes_only` leaves out the rows that it has now, `once` ends
        at the newest version, and `restate` gives all rows again after any redefinition.
        """
        cursor = None if after is None else str(after)
        return Follower(self._opened().follow(name, cursor, (changes_only, once, restate)), self)

    def pin(self, name: str, label: str, *, weak: bool = False) -> int:
        """Holds a version, such as `d` or `d@3`, under a label, and gives its number."""
        return self._opened().pin(name, label, weak)

    def unpin(self, name: str, label: str) -> None:
        self._opened().unpin(name, label)

    def _listing(self, table: str) -> Result:
        result = self.sql(f"SELECT * FROM {table}")
        result.to_arrow()
        return result

    def datasets(self) -> Result:
        return self._listing("system.datasets")

    def pins(self) -> Result:
        return self._listing("system.pins")

    def versions(self, name: str) -> Result:
        """The versions of a dataset that have not been collected, oldest first."""
        return self._listing(f"versions({literal(name)})")

    def lineage(self, name: str, *, downstream: bool = False) -> Lineage:
        """What a version is made from, or what is made from it."""
        root, stored, edges = self._opened().lineage(name, downstream)
        return Lineage(root, stored, pa.table(pa.record_batch(edges)))

    def duckdb(self, connection: duckdb.DuckDBPyConnection | None = None) -> DuckDB:
        """A DuckDB connection, new or yours, in which each query finds the datasets that it names."""
        if self._is_remote:
            self._local()
        return DuckDB(self._local, connection)

    def close(self) -> None:
        """Publishes this handle's commits and gives up its lease. That also happens when nothing uses it any more."""
        self._closer()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<depot.Lake at {self._handle.location()}>"
