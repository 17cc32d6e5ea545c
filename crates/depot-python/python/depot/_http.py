"""Requests to a service, and what a missing or broken answer means."""

from __future__ import annotations

import http.client
import json
import os
import random
import re
import socket
import ssl
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

import pyarrow as pa

from depot.errors import DepotError, InvalidError, UnavailableError, _of_kind

ARROW = "application/vnd.apache.arrow.stream"
WITH_ROWS = "application/vnd.depot.sql+arrow"
CONNECT_SECONDS = 30.0
BRIEF_SECONDS = 5.0
# The service closes a connection that has been idle for 30 s, and a write that crossed that would be in doubt.
IDLE_SECONDS = 10.0
MOST_IDLE = 16
# The longest pause before each new try of a request that was turned away.
BRIEF_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8)
PAUSES = (*BRIEF_PAUSES, *[2.0] * 8)
BROKEN = (OSError, http.client.HTTPException)


def encoded(text: str) -> str:
    return quote(text, safe="")


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    fields: Mapping[str, object] | None = None
    rows: Callable[[], Iterable[bytes]] | None = None
    """Gives an Arrow IPC stream anew at each call."""
    writes: bool = False
    """Whether it may matter that it ran."""
    is_brief: bool = False
    """Whether it is better given up than waited for."""


class Service:
    """One user's connections to a service. Threads may share it."""

    def __init__(self, url: str, token: str | None, user: str | None, branch: str | None) -> None:
        try:
            parts = urlsplit(url)
            self._host, self._port = (parts.hostname or "").encode("idna").decode(), parts.port
        except ValueError:
            self._host = ""
        # No message shows the URL until it is known to hold no secret.
        if re.search(r"[@?#]", url):
            raise _of_kind(
                "Invalid", "the URL of a service has no credentials or query", "give `token`, or DEPOT_TOKEN"
            )
        if not self._host or re.search(r"[\x00-\x20\x7f]", url):
            raise InvalidError("the URL of the service is not valid")
        self._token = (token or "").strip()
        if not re.fullmatch(r"[!-~]*", self._token):
            raise InvalidError("the token has a character that no token has")
        self.url, self._root = url.rstrip("/"), quote(parts.path.rstrip("/"), safe="/%") + "/api/v1"
        self._tls = ssl.create_default_context() if parts.scheme == "https" else None
        self._headers = {
            "Accept": ARROW,
            "Authorization": self._token and f"Bearer {self._token}",
            "Depot-As": encoded(user or ""),
            "Depot-Branch": encoded(branch or ""),
        }
        # It has no lock, because a finalizer may use it at any point.
        self._idle: deque[tuple[http.client.HTTPConnection, float, int]] = deque()
        self._is_closed = False

    def _connection(self, patience: float) -> http.client.HTTPConnection:
        with suppress(IndexError):
            while True:
                connection, since, process = self._idle.pop()
                if process == os.getpid() and time.monotonic() - since < IDLE_SECONDS and _is_quiet(connection.sock):
                    return connection
                connection.close()
        if self._tls:
            connection = http.client.HTTPSConnection(self._host, self._port or 443, timeout=patience, context=self._tls)
        else:
            connection = http.client.HTTPConnection(self._host, self._port or 80, timeout=patience)
        try:
            connection.connect()
            # An answer may take as long as the service allows, so only this notices a machine that is gone.
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in [("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 6)]:
                with suppress(AttributeError, OSError):
                    connection.sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        except OSError as error:
            connection.close()
            is_untrusted = isinstance(error, ssl.SSLCertVerificationError)
            hint = "SSL_CERT_FILE names a file of certificates to trust" if is_untrusted else None
            raise self.error("Unavailable", f"cannot reach {self.url}: {error}", hint) from None
        return connection

    def release(self, connection: http.client.HTTPConnection) -> None:
        """Takes back a connection whose answer has been read to its end."""
        if connection.sock and not self._is_closed and len(self._idle) < MOST_IDLE:
            self._idle.append((connection, time.monotonic(), os.getpid()))
        else:
            connection.close()

    def close(self) -> None:
        self._is_closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop()[0].close()

    def error(self, kind: str, message: str, hint: str | None = None) -> DepotError:
        """Whatever answers may quote the request, so the token is taken out."""
        if self._token:
            message, hint = (it and it.replace(self._token, "<token>") for it in (message, hint or ""))
        return _of_kind(kind, message, hint or None)

    def lost(self, request: Request, why: object) -> DepotError:
        hint = "it may have taken effect; repeat it under an idempotency key, or look" if request.writes else None
        kind = "UnknownOutcome" if request.writes else "Unavailable"
        return self.error(kind, f"lost the answer of {self.url}: {why}", hint)

    def failure(self, request: Request, told: Mapping[str, Any]) -> DepotError:
        kind, hint, message = told["kind"], told.get("hint"), ": ".join([told["message"], *told.get("causes", [])])
        if kind == "TimedOut":
            kind, hint = ("UnknownOutcome", hint) if request.writes else ("Unavailable", None)
        elif kind == "TooMany":
            kind = "Unavailable"
        elif kind == "TooLarge":
            kind = "Invalid"
        return self.error(kind, message, hint and hint.replace("--replace", "replace=True"))

    def _send(self, connection: http.client.HTTPConnection, request: Request) -> OSError | None:
        """Gives what kept a part of it from being sent. The service runs nothing until it has all."""
        line = b"" if request.fields is None else json.dumps(request.fields).encode() + b"\n"
        if request.rows:
            headers = {"Content-Type": WITH_ROWS, "Transfer-Encoding": "chunked"}
        else:
            headers = {"Content-Type": "application/json", "Content-Length": str(len(line))} if line else {}
        connection.putrequest(request.method, self._root + request.path)
        for name, value in {**self._headers, **headers}.items():
            if value:
                connection.putheader(name, value)

        def pieces(rows: Callable[[], Iterable[bytes]]) -> Iterable[bytes]:
            yield b"%x\r\n%b\r\n" % (len(line), line)
            yield from (b"%x\r\n%b\r\n" % (len(piece), piece) for piece in rows() if piece)
            yield b"0\r\n\r\n"

        try:
            connection.endheaders()
        except OSError as error:
            return error
        # An OSError of the rows' own is not the connection's.
        for piece in pieces(request.rows) if request.rows else [line] if line else []:
            try:
                connection.send(piece)
            except OSError as error:
                return error
        return None

    def _exchange(self, request: Request) -> Answer:
        connection = self._connection(BRIEF_SECONDS if request.is_brief else CONNECT_SECONDS)
        try:
            connection.sock.settimeout(BRIEF_SECONDS if request.is_brief else None)
            unsent = self._send(connection, request)
            try:
                # A service that refuses a request may answer and hang up before it has all of it.
                answer = Answer(self, request, connection, connection.getresponse())
            except BROKEN as error:
                if unsent:
                    raise self.error("Unavailable", f"{self.url} did not take the request: {unsent}") from None
                raise self.lost(request, error) from None
            answer.is_reusable = not unsent and (not request.rows or answer.status == 200)
            return answer
        except BaseException:
            # The service then stops the work.
            connection.close()
            raise

    def call(self, request: Request, notice: Callable[[str], None] = lambda _: None) -> Rows | dict[str, Any]:
        """Gives rows or an outcome. `notice` is told the header Depot-Transaction, which a failure may have too."""
        if self._is_closed:
            raise InvalidError("this lake is closed")
        pauses = iter(BRIEF_PAUSES if request.is_brief else PAUSES)
        while True:
            answer = self._exchange(request)
            if standing := answer.header("Depot-Transaction"):
                notice(standing)
            if answer.status == 200 and answer.header("Depot-Content") == "rows":
                return Rows(answer)
            body = answer.json()
            if answer.status == 200 and "message" in body and "rows" in body:
                return body
            if not (told := _failure_in(body)):
                foreign = f"{self.url} answered {answer.status}, and not as Depot does"
                # A proxy that gives up may have passed the request on.
                raise UnavailableError(foreign) if 300 <= answer.status < 500 else self.lost(request, foreign)
            if told["kind"] != "TooMany" or not (pause := next(pauses, 0)):
                raise self.failure(request, told)
            time.sleep(pause * (1 + random.SystemRandom().random()) / 2)

    def listen(self, request: Request) -> Answer:
        """Gives an answer that is server-sent events."""
        if self._is_closed:
            raise InvalidError("this lake is closed")
        answer = self._exchange(request)
        if answer.status == 200 and answer.header("Content-Type") == "text/event-stream":
            return answer
        if told := _failure_in(answer.json()):
            raise self.failure(request, told)
        raise UnavailableError(f"{self.url} answered {answer.status}, and not as Depot does")

    def late_failure(self, request: str) -> Mapping[str, Any] | None:
        """Why a result was cut short, if the service can say."""
        for pause in BRIEF_PAUSES:
            try:
                told = _failure_in(
                    self._exchange(Request("GET", f"/failures/{encoded(request)}", is_brief=True)).json()
                )
            except DepotError:
                break
            if not told or told["kind"] != "TooMany":
                return told if told and told["kind"] not in ("NotFound", "Unauthenticated") else None
            time.sleep(pause)
        return None


def _is_quiet(peer: socket.socket) -> bool:
    """Whether the other side has neither closed nor sent anything."""
    try:
        peer.setblocking(False)
        peer.recv(1)
    except OSError as error:
        return isinstance(error, BlockingIOError | ssl.SSLWantReadError)
    return False


def _failure_in(body: Mapping[str, Any]) -> Mapping[str, Any] | None:
    told = body.get("error")
    return told if isinstance(told, dict) and {"kind", "message"} <= told.keys() else None


def _hang_up(connection: http.client.HTTPConnection, response: http.client.HTTPResponse) -> None:
    response.close()
    connection.close()


class Answer:
    """A response, and as much of a file as Arrow needs. Dropping it before its end stops the service's work."""

    closed = False

    def __init__(
        self,
        service: Service,
        request: Request,
        connection: http.client.HTTPConnection,
        response: http.client.HTTPResponse,
    ) -> None:
        self.status, self.is_reusable = response.status, False
        self._service, self._request, self._connection, self._response = service, request, connection, response
        self.close = weakref.finalize(self, _hang_up, connection, response)
        self.close.atexit = False

    def header(self, name: str) -> str | None:
        return self._response.getheader(name)

    def read(self, size: int) -> bytes:
        """Arrow would take a stream that stops between two batches for a whole one. It reads nothing past the end."""
        data = self._response.read(size)
        if len(data) < size:
            raise ConnectionError("the rows stop before their end")
        return data

    def line(self) -> bytes:
        return self._response.readline()

    def rest(self) -> bytes:
        try:
            data = self._response.read()
            if self.is_reusable and self.close.detach():
                self._service.release(self._connection)
            return data
        finally:
            self.close()

    def json(self) -> dict[str, Any]:
        try:
            body = json.loads(self.rest())
        except BROKEN as error:
            raise self.cut_short(error) from None
        except ValueError:
            return {}
        return body if isinstance(body, dict) else {}

    def cut_short(self, error: Exception) -> DepotError:
        self.close()
        told = (name := self.header("Depot-Request")) and self._service.late_failure(name)
        return self._service.failure(self._request, told) if told else self._service.lost(self._request, error)


class Rows:
    """Stands in for `_native.Rows`."""

    def __init__(self, answer: Answer) -> None:
        self._answer, self._lock, self._has_ended = answer, threading.Lock(), False
        self._has_failed = False
        self._reader = self._guarded(lambda: pa.ipc.open_stream(answer))

    def _guarded(self, read: Callable[[], Any]) -> Any:
        if self._has_failed:
            raise InvalidError("this result was cut short; run the query again")
        try:
            return read()
        except StopIteration:
            return None
        except BaseException as error:
            self._has_failed = True
            self._answer.close()
            if isinstance(error, (*BROKEN, pa.ArrowInvalid)):
                raise self._answer.cut_short(error) from None
            raise

    def empty(self) -> pa.RecordBatch:
        schema = self._reader.schema
        return pa.RecordBatch.from_arrays([pa.nulls(0, kind) for kind in schema.types], schema=schema)

    def next(self) -> pa.RecordBatch | None:
        with self._lock:
            batch = None if self._has_ended else self._guarded(self._reader.read_next_batch)
            if batch is None and not self._has_ended:
                self._has_ended = True
                # The end marker has come, so the rows are whole whatever becomes of the connection.
                with suppress(*BROKEN):
                    self._answer.rest()
            return batch

    def rest(self) -> list[pa.RecordBatch]:
        batches = []
        while (batch := self.next()) is not None:
            batches.append(batch)
        return batches
