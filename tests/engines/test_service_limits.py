"""The service as a boundary: what a request cannot reach or use up, and how it starts and stops."""

import http.client
import json
import re
import select
import shutil
import socket
import ssl
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pyarrow
import pytest
from conftest import missing
from service import QUIET, answer_on, certificate, eventually, new_lake, operator_token, serving

ENDLESS = "SELECT count(*) FROM range(1000000000000000) WHERE value % 1000003 = 1000004 - value"
WITH_ROWS = {"Content-Type": "application/vnd.depot.sql+arrow"}


def inhabited(folder, *flags):
    cli = new_lake(folder)
    with serving(cli, "--no-maintenance", *flags) as server:
        operator = server.caller(operator_token(cli))
        ann = operator.add_user("ann")
        yield SimpleNamespace(cli=cli, server=server, operator=operator, ann=ann)


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    yield from inhabited(tmp_path_factory.mktemp("limits"), "--max-body", "100kB", "--memory-limit", "30MB", *QUIET[1:])


@pytest.fixture(scope="module")
def hasty(tmp_path_factory):
    yield from inhabited(tmp_path_factory.mktemp("hasty"), "--max-time", "2s", "--max-transaction", "2s")


def gauge(lake, name):
    return int(re.search(rf"^{name} (\d+)$", lake.operator.ask("GET", "/metrics").text, re.MULTILINE).group(1))


def stream_of(table, **options):
    sink = pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_stream(sink, table.schema, options=pyarrow.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    "statement",
    [
        "COPY (SELECT 1 AS n) TO '{folder}/out.csv'",
        "COPY (SELECT 1 AS n) TO '{url}/out.csv'",
        "EXPLAIN ANALYZE COPY (SELECT 1 AS n) TO '{folder}/out.csv'",
        "PREPARE p AS COPY (SELECT 1 AS n) TO '{folder}/out.csv'; EXECUTE p",
        "BEGIN; COPY (SELECT 1 AS n) TO '{folder}/out.csv'",
        "CREATE EXTERNAL TABLE x STORED AS CSV LOCATION '{folder}/in.csv'; SELECT * FROM x",
        "CREATE EXTERNAL TABLE x STORED AS CSV LOCATION '{url}/in.csv'",
        "EXPLAIN ANALYZE CREATE EXTERNAL TABLE x STORED AS CSV LOCATION '{folder}/in.csv'",
        "SELECT * FROM '{folder}/in.csv'",
        "SELECT * FROM 'file://{folder}/in.csv'",
        "SELECT * FROM '{url}/in.csv'",
        "SELECT * FROM read_csv('{folder}/in.csv')",
        "CREATE TABLE ann.taken AS SELECT * FROM '{folder}/in.csv'",
        "CREATE MATERIALIZED VIEW ann.taken AS SELECT * FROM '{folder}/in.csv'",
        "SET datafusion.execution.batch_size = 1",
        "SET datafusion.runtime.memory_limit = '100G'",
        "EXPLAIN ANALYZE SET datafusion.runtime.temp_directory = '{folder}/spill'",
        "RESET datafusion.runtime.memory_limit",
        "SHOW ALL",
        "SHOW datafusion.runtime.temp_directory",
        "SELECT * FROM information_schema.df_settings",
        "SELECT * FROM caller.information_schema.df_settings",
        "CREATE TABLE ann.taken AS SELECT * FROM information_schema.df_settings",
        "CREATE MATERIALIZED VIEW ann.taken AS SELECT * FROM information_schema.df_settings",
    ],
)
def test_sql_reaches_no_file_url_or_setting(lake, tmp_path, statement):
    (tmp_path / "in.csv").write_text("word\naardvark\n")
    with socket.create_server(("127.0.0.1", 0)) as stand_in:
        text = statement.format(folder=tmp_path, url=f"http://127.0.0.1:{stand_in.getsockname()[1]}")
        for answer in (lake.ann.sql(text), lake.operator.sql(text)):
            assert answer.status in (400, 403, 404) and "aardvark" not in answer.text, answer.text
        assert select.select([stand_in], [], [], 0)[0] == []
    assert [it.name for it in tmp_path.iterdir()] == ["in.csv"]


def test_a_users_script_sees_nothing_of_the_lake(cli, monkeypatch):
    if not shutil.which("bwrap"):
        missing("bubblewrap is not installed")
    monkeypatch.delenv("DEPOT_UNSANDBOXED_PYTHON", raising=False)
    seen = f"os.path.exists({str(cli.path)!r})"
    script = f"import os, pyarrow\ndef transform():\n    return pyarrow.table({{'seen': [{seen}]}})\n"
    with serving(cli, *QUIET) as server:
        ann = server.caller(operator_token(cli)).add_user("ann")
        ann.api("PUT", "/datasets/ann.script", {"python": script}).ok()
        assert ann.rows("SELECT * FROM ann.script") == [(False,)]


def test_a_user_is_not_told_where_the_lake_is(lake):
    lake.ann.sql("CREATE TABLE ann.placed AS SELECT value AS n FROM range(5000)").ok()
    queries = ["SELECT * FROM files('ann.placed')", "SELECT * FROM system.files", "SELECT * FROM system.settings"]
    queries += [f"EXPLAIN {how} SELECT * FROM ann.placed" for how in ["", "VERBOSE", "ANALYZE"]]
    for query in queries:
        assert str(lake.cli.path).strip("/") not in str(lake.ann.sql(query).ok()), query
    failed = lake.ann.api("POST", "/datasets/ann.bad/files", b"no parquet", file="a.parquet")
    assert failed.status == 400 and "a.parquet" in failed.text and str(lake.server.scratch) not in failed.text


@pytest.mark.parametrize("name", ["../up.csv", "a/../../up.csv", "{folder}/up.csv", "..", ".", "", "a/", "a\\b", "a\0"])
def test_an_upload_stays_in_its_folder(lake, tmp_path, name):
    answer = lake.ann.api("POST", "/datasets/ann.climbed/files", b"n\n1\n", file=name.format(folder=tmp_path))
    assert answer.error == (400, "Invalid")
    assert [*tmp_path.iterdir(), *lake.server.scratch.rglob("up.csv")] == []


def test_the_files_of_an_upload_must_add_up(lake):
    def upload(files, sizes):
        return lake.ann.api("POST", "/datasets/ann.parts/files", b"n\n1\nn\n2\n", file=files, size=sizes)

    for sizes in [[], [4], [4, 3], [4, 5], [4, -1], [4, "x"]]:
        assert upload(["a.csv", "b.csv"], sizes).error == (400, "Invalid"), sizes
    assert upload(["a.csv", "a.csv"], [4, 4]).error == (400, "Invalid")
    upload(["*.csv", "in/b[1].csv"], [4, 4]).ok()
    assert lake.ann.rows("SELECT n FROM ann.parts ORDER BY n") == [(1,), (2,)]


def test_an_upload_is_read_as_told(lake):
    def upload(read):
        return lake.ann.api(
            "POST", "/datasets/ann.told/files", b'zip;said\n7;"a"\n', file="a.csv", read=json.dumps(read)
        )

    for wrong in [
        {"types": [["zip", "NOTHING"]]},
        {"types": "zip"},
        {"separator": "ab"},
        {"separator": '"'},
        {"no_such_key": 1},
        [],
    ]:
        assert upload(wrong).error == (400, "Invalid"), wrong
    upload({"separator": ";", "quote": "", "types": [["zip", "VARCHAR"]]}).ok()
    assert lake.ann.rows("SELECT zip, said FROM ann.told") == [("7", '"a"')]


def test_the_size_of_a_body(lake):
    path, rows = "/api/v1/datasets/ann.sized/files?file=a.csv", b"n\n" + b"1\n" * 49_999
    assert lake.ann.ask("POST", path, headers={"Content-Length": "100001"}).error == (413, "TooLarge")
    assert lake.ann.ask("POST", path, iter([rows, b"1"])).error == (413, "TooLarge")
    assert lake.ann.ask("POST", "/api/v1/sql", iter([b" " * 100_001])).error == (413, "TooLarge")
    assert lake.ann.ask("POST", path, iter([rows])).ok()["rows"][0]["added"] == 49_999


def test_an_upload_that_breaks_off_stores_nothing(lake):
    path = "/api/v1/datasets/ann.broken/files?file=broken.csv"
    connection = lake.ann.send("POST", path, b"n\n1\n", {"Content-Length": "100"})
    eventually(lambda: list(lake.server.scratch.rglob("broken.csv")))
    connection.close()
    eventually(lambda: not list(lake.server.scratch.rglob("broken.csv")))
    assert lake.ann.api("GET", "/datasets/ann.broken").status == 404


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"\xff", b"[" * 50_000, b'{"sql": 1}', b'{"sql": "SELECT 1", "x": 1}', b'{"sql": "SELECT \'"}']
    + [b'{"sql": "SELECT 1", "limit": -1}', b'{"sql": "SELECT * FROM ann.\\"\\u0000\\""}'],
    ids=range(10),
)
def test_malformed_json(lake, body):
    assert lake.ann.ask("POST", "/api/v1/sql", body).status in (400, 404)


@pytest.mark.parametrize(
    "text",
    [
        "SELECT " + "(" * 9000 + "1" + ")" * 9000,
        "SELECT 1" + "+1" * 40_000 + " FROM nowhere",
        "SELECT 1" + "::INT" * 15_000 + " FROM nowhere",
        "SELECT NULL::INT" + "[]" * 400_000,
        "SELECT * FROM nowhere" + " UNION SELECT 1" * 6000,
        "SELECT * FROM range(1)" + ", range(1)" * 6000,
        "WITH t0 AS (SELECT 1)" + "".join(f", t{it + 1} AS (FROM t{it})" for it in range(6000)) + " FROM t6000",
    ],
    ids=["brackets", "sum", "casts", "type", "union", "commas", "chain"],
)
def test_deep_sql_does_not_end_the_service(cli, text):
    with serving(cli, *QUIET) as server:
        assert server.caller().sql(text).status in (400, 404)


def test_queries_that_never_pause_still_get_their_timeouts(cli):
    slow = "SELECT count(*) FROM range(8000) WHERE levenshtein(repeat('a', 3000) || value, repeat('b', 3000)) > 0"
    with serving(cli, *QUIET, "--max-time", "1s") as server:
        caller = server.caller()
        sent = [caller.send("POST", "/api/v1/sql", {"sql": slow}) for _ in range(2)]
        assert [answer_on(it).error for it in sent] == [(504, "TimedOut")] * 2
        assert caller.ask("GET", "/health").status == 200


def test_rows_in_arrow(lake):
    def ask(rows):
        return lake.ann.ask("POST", "/api/v1/sql", b'{"sql": "SELECT * FROM caller.given.rows"}\n' + rows, WITH_ROWS)

    table = pyarrow.table({"word": ["aardvark", None, "zebra"]})
    whole = stream_of(table)
    assert ask(whole).ok() == table.to_pylist()
    damaged = [b"", b"junk" * 9, whole[:-8], whole[:-20], whole[:12], stream_of(table, compression="zstd")]
    damaged += [b"\xff" * 8 + whole[8:], whole.replace(b"aardvark", b"\xff" * 8)]
    assert [ask(it).status for it in damaged] == [400] * 6 + [413, 400]
    for place in range(0, len(whole), 4):
        answer = ask(whole[:place] + b"\x7f" + whole[place + 1 :])
        assert answer.status in (200, 400, 413), (place, answer.text)


def test_the_memory_of_a_query(lake):
    answer = lake.ann.sql("SELECT cardinality(array_agg(value)) FROM range(20000000)")
    assert answer.status >= 400 and "memory" in answer.text.lower()
    eventually(lambda: gauge(lake, "depot_query_memory_bytes") == 0)
    assert lake.ann.rows("SELECT cardinality(array_agg(value)) FROM range(200)") == [(200,)]


def test_a_late_failure_breaks_the_result(lake):
    query = "SELECT repeat('x', 100) AS pad, 1 / (value - 50000) AS n FROM range(60000)"
    connection = lake.ann.send("POST", "/api/v1/sql", {"sql": query}, {"Accept": "text/csv"})
    response = connection.getresponse()
    assert response.status == 200
    with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
        response.read()
    connection.close()
    path = f"/failures/{response.headers['Depot-Request']}"
    assert "zero" in lake.ann.api("GET", path).text
    assert lake.operator.api("GET", path).error == (404, "NotFound")
    assert lake.ann.sql("SELECT 1 / (value - 5) FROM range(9)").status == 400


def test_a_query_ends_when_its_client_leaves(lake):
    connection = lake.ann.send("POST", "/api/v1/sql", {"sql": ENDLESS})
    eventually(lambda: gauge(lake, "depot_requests_running") == 1)
    connection.close()
    eventually(lambda: gauge(lake, "depot_requests_running") == 0)


def test_the_time_of_a_request_and_of_a_transaction(hasty):
    ann, transaction = hasty.ann, hasty.ann.begin()
    ann.sql("CREATE TABLE ann.late AS SELECT 1 AS n", transaction=transaction).ok()
    stalled = ann.send("POST", "/api/v1/datasets/ann.late/files?file=a.csv", b"n\n", {"Content-Length": "9"})
    unread = ann.send("POST", "/api/v1/sql", {"sql": "SELECT repeat('x', 500) FROM range(1000000000000)"})
    assert ann.sql(ENDLESS).error == answer_on(stalled).error == (504, "TimedOut")
    eventually(lambda: gauge(hasty, "depot_requests_running") == gauge(hasty, "depot_transactions_open") == 0)
    unread.close()
    assert ann.sql("COMMIT", transaction=transaction).error[1] == "LeaseLapsed"
    assert ann.sql("ROLLBACK", transaction=transaction).headers["Depot-Transaction"] == "none"
    assert ann.api("GET", "/datasets/ann.late").status == 404


def test_the_rate_is_each_users_own(cli):
    cli("user", "add", "ann")
    with serving(cli, "--no-maintenance", "--max-rate", "2") as server:
        operator = server.caller(operator_token(cli))
        ann = operator.new_token(user="ann")[1]
        assert [ann.api("GET", "/me").status for _ in range(4)] == [200] * 4
        refused = eventually(lambda: next((it for it in [ann.api("GET", "/me")] if it.status != 200), None))
        assert (refused.error, refused.headers["Retry-After"]) == ((429, "TooMany"), "1")
        assert operator.api("GET", "/me").status == 200
        eventually(lambda: ann.api("GET", "/me").status == 200)


def test_a_lake_with_no_accounts_is_open_to_this_machine_only(cli):
    with serving(cli, *QUIET) as server:
        anyone, port = server.caller(), server.url.rsplit(":", 1)[1]
        local = [{}, {"Host": f"localhost:{port}"}, {"Origin": server.url, "Sec-Fetch-Site": "same-origin"}]
        foreign = [{"Host": it} for it in ["lake.example", "localhost.example", "127.0.0.1.example"]]
        foreign += [{"Origin": it} for it in ["http://lake.example", "null", "http://127.0.0.1:1"]]
        foreign += [{"Sec-Fetch-Site": "cross-site"}, {"X-Forwarded-For": "x"}, {"Forwarded": "for=x"}]
        for headers in [*local, *foreign, {"Authorization": "Bearer x"}]:
            answer = anyone.ask("POST", "/api/v1/sql", {"sql": "SELECT 1"}, headers)
            assert answer.status == (200 if headers in local else 401), headers
        cli("user", "add", "ann")
        assert anyone.sql("SELECT 1").error == (401, "Unauthenticated")


def test_revoking_the_last_token_does_not_open_the_service(cli):
    with serving(cli, *QUIET) as server:
        token, operator = server.caller().new_token()
        operator.api("DELETE", f"/tokens/{token}").ok()
        assert server.caller().sql("SELECT 1").error == (401, "Unauthenticated")


def test_only_the_operator_uses_a_branch(lake):
    lake.cli("branch", "create", "trial")
    request = ("POST", "/api/v1/sql", {"sql": "CREATE TABLE ann.branched (n INT)"}, {"Depot-Branch": "trial"})
    assert lake.ann.ask(*request).error == (403, "Forbidden")
    assert (lake.operator.ask(*request).status, lake.operator.api("GET", "/datasets/ann.branched").status) == (200, 404)


def test_it_does_not_listen_beyond_loopback_with_no_accounts(cli):
    command = ["depot", "--lake", cli.path, "serve", "--listen", "0.0.0.0:0"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=20, check=False)
    assert done.returncode == 1 and "depot token create" in done.stderr and "serving" not in done.stderr


def test_tls(cli, tmp_path):
    authority, chain, key = certificate(tmp_path)
    with pytest.raises(RuntimeError, match="cannot use the certificate"):
        cli("serve", "--listen", "127.0.0.1:0", "--tls-cert", chain, "--tls-key", tmp_path / "authority.key")
    with serving(cli, *QUIET, "--tls-cert", chain, "--tls-key", key) as server:
        assert server.url.startswith("https://")
        with pytest.raises(ssl.SSLCertVerificationError):
            server.caller(tls=ssl.create_default_context()).sql("SELECT 1")
        with pytest.raises((OSError, http.client.HTTPException)):
            server.caller().sql("SELECT 1")
        assert server.caller(tls=ssl.create_default_context(cafile=authority)).rows("SELECT 1") == [(1,)]


def test_health_and_metrics(lake):
    assert lake.server.caller().ask("GET", "/health").ok() == {"status": "ok"}
    for number in range(3):
        lake.ann.api("GET", f"/datasets/ann.unheard{number}/sources")
        lake.ann.ask("GET", f"/unheard{number}")
    text = lake.operator.ask("GET", "/metrics").text
    assert 'depot_requests_total{route="/api/v1/datasets/{name}/sources",status="404"} 3\n' in text
    assert "unheard" not in text and gauge(lake, "depot_head_commit") > 0
    assert all(re.fullmatch(r"# .*|\w+(\{.*\})? [\d.]+", line) for line in text.splitlines())


def test_a_stop_lets_a_request_finish_and_waits_for_no_idle_client(cli):
    with serving(cli, *QUIET) as server:
        anyone, silent = server.caller(), server.caller().connect()
        silent.connect()
        anyone.sql("CREATE TABLE undone (n INT)", transaction=anyone.begin()).ok()
        upload = anyone.send("POST", "/api/v1/datasets/t/files?file=a.csv", b"n\n", {"Content-Length": "4"})
        eventually(lambda: list(server.scratch.rglob("a.csv")))
        server.process.terminate()
        eventually(lambda: "stopping" in server.log.read_text())
        upload.send(b"7\n")
        assert answer_on(upload).status == 200
        assert server.process.wait(10) == 0
        silent.close()
    assert [it["dataset"] for it in cli.json("ls")] == ["main.t"] and cli.rows("SELECT * FROM t") == [(7,)]


def test_a_stop_waits_no_longer_than_it_is_told(cli):
    with serving(cli, *QUIET, "--drain", "1s") as server:
        connection = server.caller().send("POST", "/api/v1/sql", {"sql": ENDLESS})
        eventually(lambda: "depot_requests_running 1" in server.caller().ask("GET", "/metrics").text)
        started = time.monotonic()
        server.process.terminate()
        assert server.process.wait(10) == 0 and time.monotonic() - started >= 1
        with pytest.raises(ConnectionError):
            answer_on(connection)


def test_maintenance_schedules_and_a_worker_are_built_in(cli):
    cli("config", "grace", "0s")
    cli("sql", "CREATE TABLE gone AS SELECT value AS n FROM range(5000)")
    files = list(Path(cli.path).joinpath("storage").rglob("*.parquet"))
    cli("sql", "DROP TABLE gone")
    assert files and all(it.exists() for it in files)
    with serving(cli, "--maintain-every", "1s") as server:
        ann = server.caller(operator_token(cli)).add_user("ann")
        ann.sql("CREATE TABLE ann.t AS SELECT 1 AS n; CREATE MATERIALIZED VIEW ann.queued AS SELECT n FROM ann.t").ok()
        ann.api("PUT", "/datasets/ann.fresh", {"sql": "SELECT n + 1 AS n FROM ann.t", "max_staleness": "1s"}).ok()
        assert ann.api("POST", "/datasets/ann.queued/materialize", {"queue": True}).ok()["notes"] == []
        eventually(lambda: {it["state"] for it in ann.api("GET", "/datasets").ok()} == {"materialized"})
        eventually(lambda: not any(it.exists() for it in files))
        assert "ERROR" not in server.log.read_text()
