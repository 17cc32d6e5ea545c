"""A service's lake, with the methods of the native module's `Lake` and `Session`."""

from __future__ import annotations

import io
import os
import re
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from depot._feed import Feed
from depot._http import Request, Rows, Service, encoded
from depot._input import BATCH_ROWS
from depot._native import is_rollback
from depot._sql import dataset, literal
from depot.errors import DepotError, InvalidError, NotFoundError, UnknownOutcomeError, _of_kind

if TYPE_CHECKING:
    from depot._native import _Commit

# Below what the service takes in one batch, even if each bit is a value.
BATCH_BYTES = 4 << 20
PIECE_BYTES = 1 << 20
# Text that certainly writes nothing. Any other is taken to write.
HARMLESS = re.compile(r"\s*(select|from|values|describe|show|begin)\b[^;]*(;\s*)?", re.IGNORECASE)


def _without_views(field: pa.Field) -> pa.Field:
    """Each slice of a view would be sent with all the text of the whole."""
    kind, types = field.type, pa.types
    if types.is_string_view(kind) or types.is_binary_view(kind):
        return field.with_type(pa.large_string() if types.is_string_view(kind) else pa.large_binary())
    if types.is_struct(kind):
        return field.with_type(pa.struct([_without_views(it) for it in kind]))
    if types.is_map(kind):
        key, item = _without_views(kind.key_field), _without_views(kind.item_field)
        return field.with_type(pa.map_(key, item, kind.keys_sorted))
    if types.is_large_list(kind):
        return field.with_type(pa.large_list(_without_views(kind.value_field)))
    if types.is_list(kind) or types.is_fixed_size_list(kind):
        return field.with_type(pa.list_(_without_views(kind.value_field), getattr(kind, "list_size", -1)))
    return field


def _parts(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    # Not `nbytes`, which counts a dictionary, though that is sent apart.
    if batch.num_rows > 1 and pa.ipc.get_record_batch_size(batch) > BATCH_BYTES:
        yield from _parts(batch.slice(0, batch.num_rows // 2))
        yield from _parts(batch.slice(batch.num_rows // 2))
    else:
        yield batch


def _stream(rows: Callable[[], pa.RecordBatchReader]) -> Iterator[bytes]:
    """Rows as Arrow IPC. If they fail, the end marker is not given."""
    reader, sink = rows(), io.BytesIO()
    schema = pa.schema([_without_views(it) for it in reader.schema], reader.schema.metadata)
    with pa.ipc.new_stream(sink, schema, options=pa.ipc.IpcWriteOptions()) as writer:
        for batch in reader:
            for start in range(0, batch.num_rows, BATCH_ROWS):
                some = batch.slice(start, BATCH_ROWS)
                pairs = zip(some.columns, schema.types, strict=True)
                columns = [column if column.type == kind else column.cast(kind) for column, kind in pairs]
                for part in _parts(pa.RecordBatch.from_arrays(columns, schema=schema)):
                    writer.write_batch(part)
                    if sink.tell() >= PIECE_BYTES:
                        yield sink.getvalue()
                        sink.seek(0)
                        sink.truncate()
    yield sink.getvalue()


def _commit(outcome: dict[str, Any]) -> _Commit | None:
    if not (commit := outcome.get("commit")):
        return None
    changes = [(it["dataset"], it["version"], it["added"], it["changed"], it["removed"]) for it in commit["datasets"]]
    return commit["id"], commit["repeated"], changes


def _outcome(answer: Rows | dict[str, Any]) -> dict[str, Any]:
    if isinstance(answer, Rows):
        raise DepotError("the service gave rows where an outcome was due")
    return answer


def _batch(answer: Rows | dict[str, Any] | None) -> pa.RecordBatch:
    """All the rows of a listing."""
    if not isinstance(answer, Rows):
        raise DepotError("the service gave no rows where some were due")
    table = pa.Table.from_batches([answer.empty(), *answer.rest()])
    return pa.RecordBatch.from_arrays([it.combine_chunks() for it in table.columns], schema=table.schema)


def _path(name: str, rest: str = "") -> str:
    if not name:
        raise InvalidError("the name of a dataset cannot be empty")
    return f"/datasets/{encoded(name)}{rest}"


class Lake:
    def __init__(self, url: str, token: str | None, user: str | None, branch: str | None) -> None:
        self.service = Service(url, token, user, branch)
        self.transactions: dict[str, tuple[weakref.ref[Session], int]] = {}
        """Those that are open, each with its session and its process."""
        try:
            self.service.call(Request("GET", "/me"))
        except BaseException:
            self.service.close()
            raise

    def location(self) -> str:
        return self.service.url

    def roll_back(self, transaction: str) -> None:
        """It cannot fail: nobody will commit the transaction now, and the service ends it when its time is up."""
        self.transactions.pop(transaction, None)
        with suppress(DepotError):
            self.service.call(Request("POST", "/sql", {"sql": "ROLLBACK", "transaction": transaction}, is_brief=True))

    def _sweep(self, is_all: bool) -> None:
        for transaction, (session, process) in self.transactions.copy().items():
            if process == os.getpid() and (is_all or session() is None):
                self.roll_back(transaction)

    def session(self) -> Session:
        self._sweep(is_all=False)
        return Session(self)

    def materialize(self, name: str) -> list[tuple[str, int]]:
        outcome = _outcome(self.service.call(Request("POST", _path(name, "/materialize"), {})))
        return [(it["dataset"], it["version"]) for it in outcome["rows"]]

    def pin(self, name: str, label: str, weak: bool) -> int:
        request = Request("POST", _path(name, "/pins"), {"label": label, "weak": weak}, writes=True)
        return int(_outcome(self.service.call(request))["rows"][0]["version"])

    def follow(self, name: str, after: str | None, flags: tuple[bool, bool, bool]) -> Feed:
        chosen = [flag for flag, is_set in zip(("changes_only", "once", "restate"), flags, strict=True) if is_set]
        return Feed(self.service, _path(name, "/changes?" + "&".join(["arrow", *chosen])), after)

    def unpin(self, name: str, label: str) -> None:
        self.service.call(Request("DELETE", _path(name, f"/pins?label={encoded(label)}"), writes=True))

    def lineage(self, name: str, downstream: bool) -> tuple[str, dict[str, bool], pa.RecordBatch]:
        graph = _outcome(self.service.call(Request("GET", _path(name, "/graph"))))
        names = {it["id"]: f"{it['dataset']}@{it['version']}" for it in graph["nodes"]}
        stored = {names[it["id"]] for it in graph["nodes"] if it["state"] == "materialized"}
        root = names[graph["root"]]
        edges = _batch(self.service.call(Request("GET", _path(root, "/lineage" + "?downstream" * bool(downstream)))))
        ends = [("dataset", "version"), ("input", "input_version")]
        versions = [root, *(f"{edge[name]}@{edge[number]}" for edge in edges.to_pylist() for name, number in ends)]
        return root, {it: it in stored for it in versions}, edges

    def close(self) -> None:
        try:
            self._sweep(is_all=True)
        finally:
            self.service.close()


class Session:
    """The service keeps nothing between requests but an open transaction."""

    def __init__(self, lake: Lake) -> None:
        self._lake, self._lock = lake, threading.RLock()
        self._options: dict[str, str | None] = {}
        self._transaction: str | None = None
        self._is_in_doubt = False
        """A statement of the transaction has had no answer, so nobody knows what a COMMIT would commit."""

    def set_commit_options(self, message: str | None, key: str | None) -> None:
        with self._lock:
            self._options = {"message": message, "idempotency_key": key}

    def in_transaction(self) -> bool:
        with self._lock:
            return self._transaction is not None

    def _stand(self, standing: str) -> None:
        before, self._transaction = self._transaction, None if standing == "none" else standing
        self._lake.transactions.pop(before or "", None)
        if self._transaction:
            self._lake.transactions[self._transaction] = (weakref.ref(self), os.getpid())

    def _call(self, method: str, path: str, fields: dict[str, object], **how: Any) -> Rows | dict[str, Any]:
        with self._lock:
            if self._is_in_doubt:
                message = "this transaction cannot go on, because the outcome of one of its statements is unknown"
                raise _of_kind("UnknownOutcome", message, "end it with ROLLBACK")
            more = {"transaction": self._transaction} if self._transaction else self._options
            request, standings = Request(method, path, {**fields, **more}, **how), []

            def notice(standing: str) -> None:
                standings.append(standing)
                self._stand(standing)

            try:
                answer = self._lake.service.call(request, notice)
                # Or else the writes after a BEGIN would each commit.
                if path == "/sql" and not standings:
                    raise UnknownOutcomeError("the answer lacks the header Depot-Transaction; a proxy must pass it on")
                return answer
            except BaseException as error:
                is_known = isinstance(error, DepotError) and type(error) not in (DepotError, UnknownOutcomeError)
                self._is_in_doubt = request.writes and not is_known and self._transaction is not None
                raise

    def execute(
        self, text: str, input: tuple[object, Callable[[], object]] | None = None
    ) -> tuple[Rows | None, _Commit | None]:
        with self._lock:
            if (transaction := self._transaction) and is_rollback(text):
                self._transaction, self._is_in_doubt = None, False
                self._lake.roll_back(transaction)
                return None, None
            answer = self._call(
                "POST",
                "/sql",
                {"sql": text},
                rows=partial(_stream, input[1]) if input else None,
                writes=not HARMLESS.fullmatch(text),
            )
        return (answer, None) if isinstance(answer, Rows) else (None, _commit(answer))

    def derive(
        self,
        name: str,
        source: str,
        script: tuple[list[str], bool] | None,
        replace: bool,
        policy: tuple[bool | None, str | None, bool | None],
    ) -> _Commit | None:
        what = {"python": source, "inputs": script[0], "volatile": script[1]} if script else {"sql": source}
        refs = None if policy[0] is None else "strong" if policy[0] else "weak"
        fields = {**what, "replace": replace, "refs": refs, "max_staleness": policy[1], "virtual": policy[2]}
        return _commit(_outcome(self._call("PUT", _path(name), fields, writes=True)))

    def shape(self, name: str, needs_rules: bool) -> tuple[list[str], bool] | None:
        """In a transaction, rules take a listing of the whole lake. So unless they are needed, they are assumed."""
        with self._lock:
            try:
                if not self._transaction:
                    shown = _outcome(self._lake.service.call(Request("GET", _path(name))))
                    return [it["name"] for it in shown["fields"]], shown["rows"][0]["has_rules"]
                # Neither that route nor `details()` sees what the transaction has done.
                columns = _batch(self.execute(f"DESCRIBE {dataset(name)}")[0]).to_pydict()
            except NotFoundError:
                return None
            if not needs_rules or any(it is not None for it in columns["column_default"]):
                return columns["column_name"], True
            full = literal(name if "." in name else f"main.{name}")
            query = f"SELECT has_rules FROM system.details WHERE dataset = lower({full})"
            found = _batch(self.execute(query)[0]).to_pylist()
            return columns["column_name"], not found or found[0]["has_rules"]
