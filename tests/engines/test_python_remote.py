"""The Python package on a service's lake."""

import gc
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
import tracemalloc
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import depot
import polars as pl
import pyarrow as pa
import pytest
from conftest import Cli, free_port, missing
from depot import _http

NUMBERS = pa.schema({"n": pa.int64()})
END_MARKER = b"\xff\xff\xff\xff\0\0\0\0"


@contextmanager
def serving(cli, *options):
    command = ["depot", "--lake", cli.path, "serve", "--listen", "127.0.0.1:0", "--no-maintenance", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = server.stderr.readline()
            url = re.search(r"https?://\S+", line)
            assert url, line
            threading.Thread(target=server.stderr.read, daemon=True).start()
            yield url.group()
        finally:
            server.kill()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One lake for all tests, each of which has its own tables."""
    cli = Cli(tmp_path_factory.mktemp("remote") / "lake")
    cli("init")
    for user in ("ana", "zoë"):
        cli("user", "add", user)
    cli.tokens = {user: cli("token", "create", user).strip() for user in ("ana", "zoë", "operator")}
    return cli


@pytest.fixture(scope="module")
def url(shared):
    with serving(shared, "--max-rate", "10000") as url:
        yield url


@pytest.fixture
def token(shared, monkeypatch):
    monkeypatch.setenv("DEPOT_TOKEN", shared.tokens["ana"])
    return shared.tokens["ana"]


@pytest.fixture
def lake(url, token):
    with depot.open(url) as lake:
        yield lake


class Relay:
    """Stands between a client and the service. It can spoil the next answer, and hang up."""

    def __init__(self, url):
        self.target, self.listener = int(url.rpartition(":")[2]), socket.create_server(("127.0.0.1", 0))
        self.url, self.clients = f"http://127.0.0.1:{self.listener.getsockname()[1]}", []
        self.trigger = self.instead = None
        threading.Thread(target=self.accept, daemon=True).start()

    def spoil(self, trigger, instead=b""):
        """The next request with these bytes is run, and gets this in place of its answer."""
        self.trigger, self.instead = trigger, instead

    def accept(self):
        with suppress(OSError):
            while True:
                client, spoiled = self.listener.accept()[0], threading.Event()
                server = socket.create_connection(("127.0.0.1", self.target))
                self.clients.append(client)
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for way in (self.ask, self.answer):
                    threading.Thread(target=way, args=(client, server, spoiled), daemon=True).start()

    def ask(self, client, server, spoiled):
        with suppress(OSError):
            while data := client.recv(1 << 16):
                if self.trigger and self.trigger in data:
                    self.trigger = None
                    spoiled.set()
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def answer(self, client, server, spoiled):
        with client, server, suppress(OSError):
            while (data := server.recv(1 << 16)) and not spoiled.is_set():
                client.sendall(data)
            client.sendall(self.instead if spoiled.is_set() else b"")
            client.shutdown(socket.SHUT_RDWR)

    def hang_up(self):
        for client in self.clients:
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def relay(url, token):
    relay = Relay(url)
    with relay.listener:
        yield relay
        relay.listener.shutdown(socket.SHUT_RDWR)


def rows(result):
    return sorted((tuple(row.values()) for row in result.to_list()), key=repr)


def stream(batches):
    return pa.RecordBatchReader.from_batches(NUMBERS, (pa.record_batch({"n": it}, NUMBERS) for it in batches))


def story(lake):
    """Gives what each call gives, or the class and message of what it raises."""
    told = []

    def tell(call, *arguments, **options):
        try:
            result = call(*arguments, **options)
            if isinstance(result, depot.Result):
                result = result.commit or (result.schema, rows(result))
            if isinstance(result, depot.Commit):
                result = (result.repeated, result.changes)
            if isinstance(result, depot.Lineage):
                result = (result.root, result.to_arrow(), result._repr_svg_())
        except depot.DepotError as error:
            result = (type(error), re.sub(r"commit \d+", "commit", error.args[0]))
        told.append((call.__name__, str(arguments[:1]), result))

    table, odd = "ana.t", 'ana.é "1"/?#%2e'
    tell(lake.write, table, {"id": [1, 2], "Text": ["a", None]}, message="first")
    tell(lake.write, table, {"TEXT": ["b"], "id": [3]})
    tell(lake.write, table, {"id": [3, 4], "text": ["B", "c"]}, key="id")
    tell(lake.write, table, {"id": [5, 5]}, key="id")
    tell(lake.write, table, {"id": [1]}, "create")
    tell(lake.write, odd, pa.table({"n": pa.array([], pa.int64())}))
    tell(lake.read, odd)
    for _ in range(2):
        tell(lake.write, odd, stream([[1], [], [2]]), key="n", idempotency_key="once")
    tell(lake.write, odd, {"other": [1.5]}, "replace")
    tell(lake.pin, f"{table}@1", "a b&c=d")
    tell(lake.read, table, "a b&c=d")
    tell(lake.unpin, table, "a b&c=d")
    tell(lake.unpin, table, "a b&c=d")
    tell(lake.derive, "ana.d", sql="SELECT id FROM ana.t", refs="strong", max_staleness="10m")
    tell(lake.derive, "ana.d", sql="SELECT 1 FROM ana.t")
    tell(lake.derive, "ana.bad", sql="SELECT 1 / (id - 1) AS x FROM ana.d")
    tell(lake.lineage, "ana.bad")
    tell(lake.materialize, "ana.d")
    tell(lake.materialize, "ana.d")
    tell(lake.materialize, "ana.bad")
    tell(lake.lineage, table, downstream=True)
    tell(lake.lineage, odd)
    tell(lake.write, "ana.d", {"id": [1]})
    tell(lake.read, "ana.absent")
    tell(lake.sql, "SELEC")
    tell(lake.sql, "BEGIN; DELETE FROM ana.t; FROM ana.absent")
    with lake.transaction(message="all") as transaction:
        tell(transaction.write, "ana.u", transaction.read(table))
        tell(transaction.write, "ana.u", {"ID": [9]})
        tell(transaction.write, "ana.u", {"other": [9]}, "replace")
        for rule in ("DEFAULT 7", "PRIMARY KEY"):
            tell(transaction.sql, f"CREATE OR REPLACE TABLE ana.ruled (a BIGINT {rule}, b BIGINT)")
            tell(transaction.write, "ana.ruled", {"a": [1]}, "replace")
            tell(transaction.read, "ana.ruled")
        tell(transaction.derive, "ana.e", sql="SELECT * FROM ana.u")
        tell(transaction.write, "ana.e", {"other": [1]})
        tell(transaction.read, "ana.e")
        tell(lake.read, "ana.e")
        tell(transaction.commit)
    tell(transaction.read, table)
    for statement in ("UPDATE ana.t SET id = 7 WHERE id = 1", None):
        transaction = lake.transaction()
        tell(transaction.sql, statement) if statement else tell(transaction.write, table, {"id": [8]})
        tell(lake.sql, "UPDATE ana.t SET id = id + 10")
        tell(transaction.commit)
    tell(lake.read, table)
    told.append([(it["version"], it["message"], it["author"]) for it in lake.versions("ana.u").to_list()])
    return [*told, lake.datasets().schema, lake.pins().schema]


def test_calls_give_what_they_give_on_a_local_lake(lake, cli):
    cli("user", "add", "ana")
    with depot.open(cli.path, user="ana") as local:
        for there, here in zip(story(lake), story(local), strict=True):
            assert there == here


def test_opening(url, shared, token, monkeypatch):
    for option in ({"create": True}, {"read_only": True}, {"storage": "x"}, {"memory_limit": "1GB"}):
        with pytest.raises(depot.InvalidError, match=next(iter(option))):
            depot.open(url, **option)
    for kind, location, given in [
        (depot.UnauthenticatedError, url, "secret"),
        (depot.UnauthenticatedError, url, ""),
        (depot.InvalidError, url, "secret\nmore"),
        (depot.InvalidError, url.replace("//", "//ana:secret@"), None),
        (depot.InvalidError, f"{url}?token=secret", None),
        (depot.InvalidError, "http://127.0.0.1:secret", None),
        (depot.InvalidError, shared.path, "secret"),
    ]:
        with pytest.raises(kind) as raised:
            depot.open(location, token=given)
        assert "secret" not in str(raised.value)
    with pytest.raises(depot.UnavailableError, match="cannot reach"):
        depot.open(f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("DEPOT_LAKE", f"{url}/")
    with depot.open() as lake:
        assert repr(lake) == f"<depot.Lake at {url}>"
        with pytest.raises(depot.InvalidError, match=f"{url}/iceberg"):
            lake.duckdb()
    with pytest.raises(depot.InvalidError, match="closed"):
        lake.sql("SELECT 1")


def test_importing_loads_no_http():
    script = "import sys, depot; assert not {'http.client', 'ssl', 'depot._remote'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_users_and_branches(lake, url, shared):
    lake.write("ana.mine", {"n": [1]})
    with pytest.raises(depot.ForbiddenError):
        depot.open(url, user="zoë")
    with depot.open(url, token=shared.tokens["operator"], user="zoë") as other:
        with pytest.raises(depot.NotFoundError):
            other.read("ana.mine")
        shared("quota", "zoë", "--storage", "1B")
        with pytest.raises(depot.OverQuotaError):
            other.write("zoë.t", {"n": [1]})
    with pytest.raises(depot.NotFoundError):
        depot.open(url, token=shared.tokens["operator"], branch="été")
    shared("branch", "create", "été")
    with pytest.raises(depot.ForbiddenError):
        depot.open(url, branch="été")
    with depot.open(url, token=shared.tokens["operator"], branch="été") as branch:
        branch.write("ana.mine", {"n": [2]})
        assert (rows(branch.read("ana.mine")), rows(lake.read("ana.mine"))) == ([(1,), (2,)], [(1,)])


def test_a_transformation(lake):
    lake.write("ana.given", {"n": [1, 2]})
    with lake.transaction() as transaction:

        @transaction.transform("ana.first", inputs={"given": "ana.given"})
        def first(given):
            return given.read_all().slice(0, 1)

    assert rows(lake.read("ana.first")) == [(1,)]


def test_types_and_slices_come_back(lake):
    table = pa.table(
        {
            "uuid": pa.array([None, uuid.UUID(int=7).bytes], pa.uuid()),
            "struct": [None, {"a": [1, None], "B c": {"d": "x"}}],
            "map": pa.array([None, [("k", "v")]], pa.map_(pa.string(), pa.string_view())),
            "list": pa.array([["first"], ["longer than twelve bytes"]], pa.list_(pa.string_view())),
            "category": pa.array(["x", "y"]).dictionary_encode(),
        }
    ).slice(1)
    for how in ({}, {"mode": "replace"}):
        lake.write("ana.types", table, **how)
    assert lake.read("ana.types").to_list() == table.to_pylist()
    lake.write("ana.polars", pl.DataFrame({"s": ["a", None], "l": [["b"], []]}))
    assert rows(lake.read("ana.polars")) == [("a", ["b"]), (None, [])]


def test_streams_take_bounded_memory(lake):
    held, before = [], pa.total_allocated_bytes()

    def batches():
        for _ in range(40):
            held.append(pa.total_allocated_bytes() - before)
            yield pa.record_batch({"s": pa.repeat("x" * 1000, 800)})

    many = "FROM generate_series(1, 4000000)"
    tracemalloc.start()
    try:
        given = pa.RecordBatchReader.from_batches(pa.schema({"s": pa.string()}), batches())
        assert lake.write("ana.long", given).changes[0].added == 32_000
        assert sum(batch.num_rows for batch in lake.sql(many).to_reader()) == 4_000_000
        assert max(held) + tracemalloc.get_traced_memory()[1] < 12_000_000
    finally:
        tracemalloc.stop()


def test_a_producer_may_fail_or_use_the_lake(lake):
    def batches():
        yield range(300_000)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        lake.write("ana.made", stream(batches()))
    for _ in range(2):
        lake.write("ana.made", stream(rows(lake.sql("SELECT 1"))[0] for _ in range(2)), idempotency_key="made")
    assert rows(lake.read("ana.made")) == [(1,), (1,)]


def test_a_late_failure_is_explained(lake):
    result = lake.sql("SELECT 1 / (1500000 - value) FROM generate_series(1, 2000000)")
    with pytest.raises(depot.InvalidError, match="zero"):
        result.to_arrow()
    with pytest.raises(depot.InvalidError, match="cut short"):
        result.to_arrow()


def test_results_that_are_dropped_free_their_places(lake):
    for _ in range(34):
        assert "the first 20 rows" in repr(lake.sql("FROM generate_series(1, 9000000000000000000)"))


def test_rows_that_stop_between_batches_are_not_whole(relay):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, NUMBERS) as writer:
        for batch in stream([[1], [], [2]]):
            writer.write_batch(batch)
    start = b"HTTP/1.1 200 OK\r\nDepot-Content: rows\r\nDepot-Transaction: none\r\nConnection: close\r\n\r\n"
    whole = start + sink.getvalue().to_pybytes()
    with depot.open(relay.url) as lake:
        relay.spoil(b"SELECT", whole)
        assert lake.sql("SELECT 1").to_reader().read_all()["n"].to_pylist() == [1, 2]
        for cut in (len(END_MARKER), 20, len(whole)):
            relay.spoil(b"SELECT", whole[:-cut])
            with pytest.raises(depot.UnavailableError):
                lake.sql("SELECT 1").to_arrow()


def test_a_write_with_no_answer_is_not_sent_again(relay, token):
    echo = b'HTTP/1.1 504 x\r\n\r\n{"error": {"kind": "TimedOut", "message": "%b"}}' % token.encode()
    with depot.open(relay.url) as lake:
        lake.write("ana.doubt", {"n": [0]})
        for n, instead in enumerate([b"", b"HTTP/1.1 502 Bad Gateway\r\n\r\n<html>", echo], 1):
            relay.spoil(b"INSERT", instead)
            with pytest.raises(depot.UnknownOutcomeError) as raised:
                lake.write("ana.doubt", {"n": [n]})
            assert token not in str(raised.value)
        with pytest.raises(depot.UnknownOutcomeError, match="cannot go on"), lake.transaction() as transaction:
            relay.spoil(b"INSERT")
            with pytest.raises(depot.UnknownOutcomeError):
                transaction.write("ana.doubt", {"n": [9]})
        transaction.rollback()
        with pytest.raises(depot.UnknownOutcomeError), lake.transaction() as transaction:
            transaction.write("ana.doubt", {"n": [4]})
            relay.spoil(b"COMMIT")
        assert rows(lake.read("ana.doubt")) == [(0,), (1,), (2,), (3,), (4,)]


def test_a_connection_that_was_closed_while_idle_is_not_used(relay):
    with depot.open(relay.url) as lake, lake.transaction() as transaction:
        transaction.write("ana.idle", {"n": [1]})
        assert len(relay.clients) == 1
        relay.hang_up()
    assert len(relay.clients) == 2


def test_threads_share_a_lake(lake):
    lake.write("ana.threads", {"n": [0]})
    lake.sql("BEGIN")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: lake.write("ana.threads", {"n": [n]}), range(1, 9)))
    lake.sql("/* undo */ ROLLBACK")
    assert rows(lake.read("ana.threads")) == [(n,) for n in range(9)]


def test_open_transactions_are_given_back(url, token, monkeypatch):
    monkeypatch.setattr(_http, "PAUSES", (0.01,))
    with depot.open(url) as lake:
        kept = [lake.transaction() for _ in range(64)]
        with pytest.raises(depot.OverQuotaError, match="64 transactions"):
            lake.transaction()
        with suppress(depot.DepotError):
            lake.sql("CREATE TABLE IF NOT EXISTS ana.ran (n INT); INSERT INTO ana.ran VALUES (1); BEGIN")
        assert rows(lake.read("ana.ran")) == [(1,)]
        kept.pop()
        gc.collect()
        kept.append(lake.transaction())
    with depot.open(url) as lake:
        lake.transaction().rollback()


def test_limits(shared, token):
    with serving(shared, "--max-transaction", "500ms", "--max-body", "1MB") as url, depot.open(url) as lake:
        with pytest.raises(depot.InvalidError, match="limit"):
            lake.write("ana.limited", {"n": pa.repeat(1, 4_000_000)})
        lake.sql("BEGIN")
        time.sleep(0.6)
        for call in (lambda: lake.write("ana.limited", {"n": [1]}), lambda: lake.sql("COMMIT")) * 2:
            with pytest.raises(depot.LeaseLapsedError):
                call()
        lake.sql("ROLLBACK")
        assert lake.write("ana.limited", {"n": [1]}).changes[0].version == 1
    with serving(shared, "--max-rate", "4") as url, depot.open(url) as lake:
        for _ in range(7):
            lake.sql("SELECT 1")
        lake.write("ana.limited", stream([range(500_000)]))
        lake.sql("BEGIN; INSERT INTO ana.limited VALUES (1); COMMIT")
        assert rows(lake.sql("SELECT count(*) FROM ana.limited")) == [(500_002,)]
    endless = "SELECT max(value % 7) AS m FROM generate_series(1, 9000000000000000000)"
    with serving(shared, "--max-time", "500ms") as url, depot.open(url) as lake:
        for kind, start in [(depot.UnavailableError, ""), (depot.UnknownOutcomeError, "CREATE TABLE ana.never AS ")]:
            with pytest.raises(kind, match="limit"):
                lake.sql(start + endless)


def test_tls(shared, token, tmp_path, monkeypatch):
    if not shutil.which("openssl"):
        missing("openssl is not installed")
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=depot -addext"
    more = ["subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*make.split(), *more], check=True, capture_output=True)
    with serving(shared, "--tls-cert", certificate, "--tls-key", key, "--max-body", "1MB") as url:
        with pytest.raises(depot.UnavailableError, match="SSL_CERT_FILE"):
            depot.open(url)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        with depot.open(url) as lake:
            lake.write("ana.secure", {"n": [1]})
            with pytest.raises(depot.InvalidError, match="limit"):
                lake.write("ana.secure", {"n": pa.repeat(1, 4_000_000)})
            assert rows(lake.read("ana.secure")) == [(1,)]
