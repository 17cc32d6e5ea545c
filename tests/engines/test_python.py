"""The Python package, its manual and its notebook."""

import ast
import inspect
import json
import re
import signal
import subprocess
import sys
import threading
import uuid
from datetime import datetime, timezone
from xml.etree import ElementTree

import depot
import nbclient
import nbformat
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
from conftest import ROOT

ENDLESS = "generate_series(1, 9000000000000000000)"
NUMBERS = pa.schema({"n": pa.int64()})


@pytest.fixture
def lake(cli):
    with depot.open(cli.path) as lake:
        yield lake


def rows(result):
    return sorted((tuple(row.values()) for row in result.to_list()), key=repr)


def stream(batches):
    return pa.RecordBatchReader.from_batches(NUMBERS, (pa.record_batch({"n": it}, NUMBERS) for it in batches))


def python(*arguments, cwd=None):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, capture_output=True, text=True, timeout=300, check=False
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr


def test_open_and_close(tmp_path, monkeypatch):
    path = tmp_path / "lake"
    with pytest.raises(depot.NotFoundError):
        depot.open(path)
    with depot.open(path, create=True) as lake:
        lake.write("t", {"n": [1]})
        assert str(path) in repr(lake)
    assert len(list(path.glob("storage/log/*"))) == 2
    lake.close()
    for use in (lambda: lake.write("t", {"n": [2]}), lambda: lake.read("t"), lambda: lake.pin("t", "late")):
        with pytest.raises(depot.InvalidError, match="closed"):
            use()
    monkeypatch.setenv("DEPOT_LAKE", str(path))
    assert rows(depot.open(create=True).read("t")) == [(1,)]
    with depot.open(read_only=True) as lake, pytest.raises(depot.InvalidError):
        lake.write("t", {"n": [2]})


def test_exit_publishes_even_with_a_query_under_way(cli):
    script = f"""import depot, sys
lake = depot.open(sys.argv[1])
reader = lake.sql("FROM {ENDLESS}").to_reader()
reader.read_next_batch()
lake.write("t", dict(n=[1]))"""
    python("-c", script, cli.path)
    assert len(list((cli.path / "storage/log").iterdir())) == 2
    assert cli.rows("FROM t") == [(1,)]


def test_exit_after_a_write_that_left_its_producer_running(cli):
    script = """import depot, pyarrow as pa, signal, sys, os, time
signal.signal(signal.SIGINT, signal.default_int_handler)
def batches():
    os.kill(os.getpid(), signal.SIGINT)
    while True:
        for _ in range(500):
            time.sleep(0.001)
        yield pa.record_batch(dict(n=[1]))
try:
    depot.open(sys.argv[1]).write("t", pa.RecordBatchReader.from_batches(pa.schema(dict(n=pa.int64())), batches()))
except KeyboardInterrupt:
    pass"""
    python("-c", script, cli.path)
    assert cli.rows("FROM system.datasets") == []


def test_read_by_version_pin_and_time(lake):
    lake.write("t", {"n": [1], "s": ["a"]}, message="first")
    between = datetime.now(timezone.utc)
    assert lake.pin("t", "v1.0") == 1
    lake.write("t", {"n": [None], "s": ["b"]})
    for old in (lake.read("t", 1), lake.read("main.t@1"), lake.read("t", "v1.0"), lake.read("t", at=between)):
        assert rows(old) == [(1, "a")]
    assert [(it["version"], it["message"]) for it in lake.versions("t").to_list()] == [(1, "first"), (2, None)]
    result = lake.read("t", columns=["n"])
    assert set(result.to_pandas()["n"]) == set(result.to_polars()["n"]) == {1, None}
    assert pa.table(result) == result.to_arrow()
    assert len(lake.pins().to_list()) == len(lake.datasets().to_list()) == 1
    lake.unpin("t", "v1.0")
    with pytest.raises(depot.NotFoundError):
        lake.read("t", "v1.0")
    with pytest.raises(depot.InvalidError):
        lake.read("t", at=between.replace(tzinfo=None))


def test_write_every_source_in_every_mode(lake):
    table = pa.table({"n": [1, 2], "s": ["a", None]})
    lake.write("source", table)
    sources = {
        "table": lambda: table,
        "batch": lambda: table.to_batches()[0],
        "stream": table.to_reader,
        "dataset": lambda: pa.dataset.dataset(table),
        "pandas": table.to_pandas,
        "indexed": lambda: table.to_pandas().set_index("n"),
        "polars": lambda: pl.DataFrame(table),
        "lazy": lambda: pl.DataFrame(table).lazy(),
        "result": lambda: lake.read("source"),
    }
    for name, make in sources.items():
        for how, times in [({"mode": "create"}, 1), ({}, 2), ({"mode": "replace"}, 1), ({"key": "n"}, 1)]:
            lake.write(name, make(), **how)
            assert rows(lake.read(name, columns=["n", "s"])) == sorted([(1, "a"), (2, None)] * times), (name, how)
    assert lake.write("source", lake.read("source")).changes == (depot.Change("main.source", 2, 2, 0, 0),)
    lake.write("source", {"other": [1.5]}, "replace")
    assert lake.read("source").to_list() == [{"other": 1.5}]
    with pytest.raises(TypeError):
        lake.write("source", 3)


def test_upserts_and_awkward_names(lake):
    key, value = 'the "Key".x', "it's; --"
    lake.sql('CREATE SCHEMA "order"')
    lake.write("order.select", {key: [1, 2], value: ["a", "b"]}, key=key)
    commit = lake.write("order.select", {value.upper(): ["B", "C"], key: [2, 3]}, key=[key])
    assert commit.changes == (depot.Change("order.select", 2, 1, 1, 0),)
    for wrong in ({key: [4, 4]}, {key: [4, None]}, {value: ["x"]}, {key: [4], "unknown": [1]}):
        with pytest.raises(depot.InvalidError):
            lake.write("order.select", wrong, key=key)
    name = """x" as select 1; '--"""
    lake.write(name, {"n": [7]})
    assert rows(lake.read(name)) == lake.duckdb().sql('FROM "x"" as select 1; \'--"').fetchall() == [(7,)]
    assert len(lake.versions(name).to_list()) == 1
    assert rows(lake.read("order.select", columns=[key, value])) == [(1, "a"), (2, "B"), (3, "C")]


@pytest.mark.parametrize(
    "column",
    [
        pa.array([uuid.UUID(int=7).bytes, None], pa.uuid()),
        pa.array(['{"a": 1}', None], pa.json_()),
        pa.array([{"a": [1, None], "B c": {"d": "x"}}, None]),
        pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int64())),
        pa.array(["x", None]).dictionary_encode(),
    ],
    ids=["uuid", "json", "struct", "map", "dictionary"],
)
def test_types_come_back(lake, column):
    for how in ({}, {"mode": "replace"}, {"key": "n"}, {}):
        lake.write("t", {"n": [1, 2], "v": column}, **how)
    back = lake.sql("SELECT v FROM t ORDER BY n").to_arrow()["v"]
    assert back.to_pylist() == column.take([0, 0, 1, 1]).to_pylist()
    if isinstance(column.type, pa.BaseExtensionType):
        assert back.type.extension_name == column.type.extension_name


@pytest.mark.parametrize("how", [{}, {"key": "n"}])
def test_slices_and_long_tables_of_nested_columns(lake, how):
    inner = [{"a": n, "b": {"c": str(n)} if n % 3 else None} for n in range(70_000)]
    table = pa.table({"n": range(len(inner)), "s": inner, "l": [[it] for it in inner]})
    for name, data in [("slice", table.slice(7, 5)), ("long", table)]:
        for source in (data, data.to_reader()):
            lake.write(name, source, **how)
        assert lake.sql(f"SELECT DISTINCT * FROM {name} ORDER BY n").to_list() == data.to_pylist()


def test_a_dict_cannot_hold_two_columns_of_one_name(lake):
    lake.write("t", {"id": [1]})
    assert lake.read("t", columns="id").to_list() == [{"id": 1}]
    with pytest.raises(depot.InvalidError):
        lake.sql("SELECT a.id, b.id FROM t a, t b").to_list()


def test_idempotency_keys(lake):
    first, again = (lake.write("t", {"n": [1]}, idempotency_key="one") for _ in range(2))
    assert (first.repeated, again.repeated, again.id) == (False, True, first.id)
    for _ in range(2):
        lake.write("t", {"n": [2]}, key="n", idempotency_key="two")
        lake.sql("INSERT INTO t VALUES (3)", idempotency_key="three")
        with lake.transaction(idempotency_key="four") as transaction:
            transaction.write("t", {"n": [4]})
    assert not lake.write("t", {"n": [5]}).repeated
    assert rows(lake.read("t")) == [(1,), (2,), (3,), (4,), (5,)]


def test_a_failing_producer_changes_nothing(lake):
    def batches():
        yield range(5000)
        raise ZeroDivisionError

    lake.write("t", {"n": [1]})
    for name, how in [("new", {}), ("t", {}), ("t", {"mode": "replace"}), ("t", {"key": "n"})]:
        with pytest.raises(ZeroDivisionError):
            lake.write(name, stream(batches()), **how)
    assert rows(lake.sql("SELECT dataset, version FROM system.versions")) == [("main.t", 1)]


def test_an_endless_query_is_read_in_part(lake):
    result = lake.sql(f"FROM {ENDLESS}")
    assert "the first 20 rows" in repr(result)
    assert result.to_reader().read_next_batch()[0][0].as_py() == 1
    with pytest.raises(depot.InvalidError):
        result.to_arrow()


def test_a_stream_is_consumed_as_it_is_written(lake):
    held, before = [], pa.total_allocated_bytes()

    def batches():
        for _ in range(200):
            held.append(pa.total_allocated_bytes() - before)
            yield pa.repeat(1, 10_000)

    lake.sql("CREATE TABLE t (n BIGINT CHECK (n < 0))")
    with pytest.raises(depot.InvalidError):
        lake.write("t", stream(batches()))
    assert len(held) < 100
    assert lake.write("u", stream(batches())).changes[0].added == 2_000_000


def test_a_producer_may_read_the_lake(lake):
    lake.write("t", {"n": [1]})
    lake.write("u", stream(lake.read("t").to_arrow()["n"].to_pylist() for _ in range(2)))
    assert rows(lake.read("u")) == [(1,), (1,)]
    with pytest.raises(depot.InvalidError, match="before `write`"), lake.transaction() as transaction:
        transaction.write("u", stream(transaction.read("t").to_arrow()["n"].to_pylist() for _ in range(2)))


def test_transactions(lake):
    with lake.transaction(message="both") as transaction:
        assert transaction.write("t", {"n": [1]}) is None
        transaction.write("u", transaction.read("t"))
        transaction.derive("d", sql="SELECT * FROM u")
        assert rows(transaction.read("d")) == [(1,)]
        assert lake.datasets().to_list() == []
    assert len(rows(lake.sql("SELECT DISTINCT commit FROM system.versions WHERE message = 'both'"))) == 1
    with pytest.raises(depot.InvalidError):
        transaction.write("t", {"n": [9]})
    with pytest.raises(ZeroDivisionError), lake.transaction() as transaction:
        transaction.sql("DELETE FROM t")
        raise ZeroDivisionError
    with pytest.raises(depot.ConflictError), lake.transaction() as transaction:
        transaction.sql("UPDATE t SET n = 2")
        lake.sql("UPDATE t SET n = 3")
    with pytest.raises(depot.NotFoundError):
        lake.sql("BEGIN; DELETE FROM t; FROM absent")
    assert rows(lake.read("t")) == [(3,)]


def test_exception_kinds(lake, cli):
    lake.write("t", {"n": range(2000)})
    lake.derive("d", sql="SELECT 1 / n AS x FROM t")
    for kind, call in [
        (depot.NotFoundError, lambda: lake.read("absent")),
        (depot.NotFoundError, lambda: lake.read("t", 9)),
        (depot.AlreadyExistsError, lambda: lake.write("t", {"n": [1]}, "create")),
        (depot.InvalidError, lambda: lake.sql("SELEC")),
        (depot.InvalidError, lambda: lake.write("d", {"x": [1]})),
        (depot.ComputationError, lambda: lake.materialize("d")),
        (depot.ComputationError, lambda: lake.read("d").to_arrow()),
    ]:
        with pytest.raises(kind):
            call()
    lake.write("u", {"n": [1]})
    lake.write("u", {"n": [2]})
    lake.close()
    cli("retain", "u", "--last", "1")
    cli("gc", "--grace", "0s")
    for file in (cli.path / "storage/data").iterdir():
        file.unlink()
    with depot.open(cli.path) as reopened:
        with pytest.raises(depot.CollectedError):
            reopened.read("u", 1)
        with pytest.raises(depot.DamagedError):
            reopened.read("t").to_arrow()


def test_derived_datasets_and_display(lake, cli):
    lake.write("t", {"<b>": ["<script>&"]})
    lake.derive("d", sql="SELECT * FROM t")
    lake.derive("e", sql="SELECT * FROM d UNION ALL SELECT * FROM t", refs="strong")
    assert cli.states("e") == ["announced"]
    lineage = lake.lineage("e")
    assert sorted(lineage.edges) == [("main.d@1", "main.e@1"), ("main.t@1", "main.d@1"), ("main.t@1", "main.e@1")]
    assert sorted(lake.lineage("t", downstream=True).edges) == sorted(lineage.edges)
    for picture, names in [(lineage, ["main.t@1", "main.d@1", "main.e@1"]), (lake.lineage("t"), ["main.t@1"])]:
        assert [it.text for it in ElementTree.fromstring(picture._repr_svg_()).iterfind(".//{*}text")] == names
    assert lake.materialize("e") == [("main.d", 1), ("main.e", 1)]
    assert lake.materialize("e@1") == []
    with pytest.raises(depot.AlreadyExistsError):
        lake.derive("e", sql="SELECT * FROM d")
    lake.derive("e", sql="SELECT * FROM d", replace=True)
    page = ElementTree.fromstring(f"<p>{lake.read('e')._repr_html_()}</p>")
    assert list(page.itertext()) == ["<b>", "<script>&", "1 row"]


def test_threads_share_a_lake(lake):
    lake.write("t", {"n": [0]})
    threads = [threading.Thread(target=lake.write, args=("t", {"n": [n]})) for n in (1, 2, 3)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert rows(lake.read("t")) == [(0,), (1,), (2,), (3,)]


@pytest.mark.parametrize("start", ["", "CREATE TABLE never AS ", "BEGIN; CREATE TABLE never AS "])
def test_other_threads_run_during_a_query_and_ctrl_c_ends_it(cli, start):
    # With so long a switch interval, the thread can print only if the query gives up the GIL.
    script = f"""import depot, signal, sys, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
lake = depot.open(sys.argv[1])
lake.write("t", dict(n=[1]))
sys.setswitchinterval(1000)
try:
    threading.Timer(1, print, ["running"]).start()
    lake.sql("{start}SELECT max(value % 7) AS m FROM {ENDLESS}").to_arrow()
except KeyboardInterrupt:
    lake.write("t", dict(n=[2]))
    print(lake.read("t").to_arrow().num_rows, lake.datasets().to_arrow().num_rows)"""
    with subprocess.Popen([sys.executable, "-uc", script, cli.path], stdout=subprocess.PIPE, text=True) as child:
        watchdog = threading.Timer(40, child.kill)
        watchdog.start()
        try:
            assert child.stdout.readline() == "running\n"
            child.send_signal(signal.SIGINT)
            assert (child.stdout.read(), child.wait()) == ("2 1\n", 0)
        finally:
            watchdog.cancel()
            child.kill()
    assert len(cli.rows("FROM t")) == 2


def test_the_stub_matches_the_native_module():

    def public(it):
        return {name for name in vars(it) if not name.startswith("_") or name.startswith("__arrow")}

    stub = ast.parse((ROOT / "crates/depot-python/python/depot/_native.pyi").read_text())
    classes = {it.name: it.body for it in stub.body if isinstance(it, ast.ClassDef)}
    functions = {it.name: it.args.args for it in stub.body if isinstance(it, ast.FunctionDef)}
    assert {*classes, *functions} == public(depot._native)
    for name, arguments in functions.items():
        assert [it.arg for it in arguments] == list(inspect.signature(getattr(depot._native, name)).parameters)
    for name, methods in classes.items():
        real = getattr(depot._native, name)
        assert {it.name for it in methods} - {"__new__"} == public(real)
        for method in methods:
            declared = [it.arg for it in method.args.args]
            if method.name == "__new__":
                assert declared[1:] == list(inspect.signature(real).parameters)
            else:
                assert declared == list(inspect.signature(getattr(real, method.name)).parameters)


def test_the_manual(tmp_path):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/python.md").read_text(), re.DOTALL | re.MULTILINE)
    assert blocks
    python("-c", "\n".join(blocks), cwd=tmp_path)


def test_the_notebook(tmp_path, monkeypatch):
    # A kernel of this interpreter, whatever else is installed.
    kernel = tmp_path / "kernels/tour"
    kernel.mkdir(parents=True)
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (kernel / "kernel.json").write_text(json.dumps({"argv": command, "display_name": "tour", "language": "python"}))
    for name in ("JUPYTER_PATH", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    notebook = nbformat.read(ROOT / "docs/tour.ipynb", 4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    nbclient.execute(notebook, cwd=tmp_path, kernel_name="tour", timeout=300)
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("<table>" in it.get("text/html", "") for it in shown)
    assert any("<svg" in it.get("image/svg+xml", "") for it in shown)
