"""Runs the examples of the manual as they are written, but for their addresses, and compares the output that is shown.

A page starts from an empty lake, unless it makes its own. One that assumes more, or does not show what its examples
give, has a function here with its name.
"""

import gzip
import json
import os
import re
import shutil
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from clients import duck
from confluent_kafka import Producer
from conftest import free_port, missing
from deltalake import DeltaTable, write_deltalake
from manual import MANUAL, Reader, blocks, read, runnable
from pyarrow.fs import S3FileSystem
from service import certificate, eventually, new_database
from test_recipes import RECIPES

# Each has a page, a pattern for a block's language and the start of its code, and what runs it or why nothing does.
ELSEWHERE = [
    ("docs/tutorial.md", "", "test_tutorial.py"),
    ("docs/engines.md", r"(sh|sql|python)\n", "test_recipes.py"),
    ("docs/python.md", r"python\n", "test_python.py"),
    ("docs/python.md", r"py\n", "test_python_decorator.py"),
    ("README.md", r"rust\b", "tests/src/manual.rs"),
    ("docs/rust.md", r"rust\b", "tests/src/manual.rs"),
    ("docs/raw.md", r"rust\b", "tests/src/manual.rs"),
]
NOT_RUN = [
    ("README.md", r"sh\ncargo ", "It builds or installs Depot."),
    ("docs/install.md", "", "It installs software."),
    ("docs/python.md", r"sh\npip install ", "It builds and installs the package."),
    ("docs/development.md", r"sh\n", "It runs the tests themselves, the benchmarks or the compiler."),
    ("docs/guarantees.md", r"sh\ncargo build --release", "It needs a release build, and runs 10,000 simulations."),
    ("docs/performance.md", r"sh\nbenches/run ", "It takes most of an hour."),
    ("docs/engines.md", r"console\n\$ cargo build --release", "It needs a release build, and DuckDB's shell."),
    ("docs/engines.md", r"console\n\$ depot serve\n$", "It never ends. test_recipes.py starts it on a free port."),
    ("docs/engines.md", r"properties\nspark\.", "It needs Spark."),
    ("docs/maintenance.md", r"crontab\n|ini\n", "It needs cron or systemd."),
    ("docs/maintenance.md", r"sh\nkubectl |yaml\n", "It needs Kubernetes."),
]
SCENES = {}


def matches(entry, page, block):
    return entry[0] == page and re.match(entry[1], f"{block.language}\n{block.code}")


def unlisted(page):
    return [it for it in blocks(read(page)) if not any(matches(entry, page, it) for entry in ELSEWHERE + NOT_RUN)]


def scene(function):
    """It is given the reader, and a function that gives fixtures. The blocks that it leaves are run after it."""
    SCENES[f"docs/{function.__name__.replace('_', '-')}.md"] = function
    return function


def sales(page):
    """Two versions of `sales` and of `totals`, whose first is pinned."""
    page.run(
        "depot sql",
        """CREATE TABLE sales (region TEXT, amount INT) AS VALUES ('north', 10);
           CREATE MATERIALIZED VIEW totals AS SELECT region, sum(amount) AS total FROM sales GROUP BY region;
           INSERT INTO sales VALUES ('south', 5)""",
    )
    page.run("depot pin totals@1 --label report")


def serve(page):
    """The reader goes on as the operator, through a service."""
    token = page.run("depot token create 2> /dev/null").strip()
    page.start(page.local("depot serve"))
    page.run(page.local(f"export DEPOT_LAKE=http://127.0.0.1:8181 DEPOT_TOKEN={token}"))
    return token


def psql(url):
    return f"psql -XAtq -v ON_ERROR_STOP=1 {url}"


@scene
def commands(page, _):
    assert "inline_rows" in page.follow()
    assert re.search(r"^grace +2h ", page.run("depot config"), re.MULTILINE)


@scene
def concepts(page, _):
    sales(page)
    page.run("depot retain sales --last 1")


@scene
def discovery(page, _):
    output = page.follow()
    assert "neighbours" in output and "suggest" in output


@scene
def export(page, fixture):
    s3 = fixture("s3")
    sales(page)
    page.run("""depot sql "INSERT INTO sales VALUES ('north', 7), ('east', 1)" """)
    page.run("mkdir photos; printf 1 > photos/a.jpg; printf 2 > photos/b.jpg; depot ingest photos --into photos --raw")
    page.addresses["s3://reports/"] = "s3://lakes/reports/"
    assert '{"region":"north","total":10}\n' in page.follow()
    keys = {"access_key": s3["AWS_ACCESS_KEY_ID"], "secret_key": s3["AWS_SECRET_ACCESS_KEY"]}
    bucket = S3FileSystem(endpoint_override=s3["AWS_ENDPOINT"], region=s3["AWS_REGION"], **keys)
    with bucket.open_input_file("lakes/reports/sales.csv.gz") as file:
        assert gzip.decompress(file.read()) == b"region,amount\nnorth,10\nsouth,5\nnorth,7\neast,1\n"
    page.run("diff -r photos photos-back; depot ingest sales.xlsx --into workbook")
    assert page.rows("SELECT sum(amount) FROM workbook") == [(23,)]


@scene
def follow(page, _):
    assert "[{'id': 1, 'units': 30, '_change': 'delete', '_version': 2}]\n" in page.follow()


@scene
def import_export(page, _):
    rows = pa.table({"id": [1, 2]})
    write_deltalake(page.folder / "events-delta", rows)
    pq.write_to_dataset(rows, page.folder / "logs")
    with duck("sqlite_scanner", "ducklake") as connection:
        connection.execute(f"""
            ATTACH 'ducklake:sqlite:{page.folder}/catalog.sqlite' AS lake (DATA_PATH '{page.folder}/ducklake/');
            CREATE SCHEMA lake.sales; CREATE TABLE lake.sales.orders AS SELECT 3 AS id""")
    page.follow()
    assert page.rows("SELECT sum(logs.id), max(orders.id) FROM logs, orders") == [(3, 3)]
    assert DeltaTable(page.folder / "events-out").to_pyarrow_table().to_pydict() == rows.to_pydict()


@scene
def maintenance(page, _):
    # A running `maintain` would do the work that the transcripts show.
    page.blocks.sort(key=lambda it: "depot maintain " in it.code and it.language == "sh")


@scene
def operations(page, fixture):
    server = fixture("postgres_with_tls")
    first, second = new_database(server), new_database(server)
    page.addresses["postgres://depot@127.0.0.1:5432/lake"] = first
    page.sql = psql(first)
    page.run(page.sql, "CREATE ROLE reader LOGIN")
    page.follow(until="Read-only access")
    page.run('depot sql "CREATE TABLE t AS SELECT 1"')
    page.follow(until="From SQLite to PostgreSQL")
    reader = f"depot --lake {first.replace('depot@', 'reader@')} --format csv sql"
    assert page.run(reader, "SELECT count(*) AS n FROM t") == "n\n1\n"
    assert "read-only" in page.attempt(reader, "DROP TABLE t")[1]

    page.run("unset DEPOT_LAKE; depot init")
    sales(page)
    page.addresses["postgres://depot@127.0.0.1:5432/lake"] = second
    page.follow()
    page.run("rm lake/catalog.*")
    assert page.rows("SELECT * FROM totals@report") == [("north", 10)]


@scene
def pipelines(page, _):
    page.follow()
    for name in ["overall", "totals"]:
        eventually(lambda name=name: "materialized" in page.run(f"depot versions {name}"))


@scene
def products(page, _):
    page.follow()
    assert page.rows("SELECT * FROM large") == [("north", 250)]


@scene
def provenance(page, _):
    page.follow()
    events = map(json.loads, (page.folder / "events.jsonl").read_text().splitlines())
    assert [it["eventType"] for it in events] == ["START", "COMPLETE"]


@scene
def python(page, _):
    page.run("depot user add ana")
    page.addresses["https://lake.example.org:8181"] = page.local("http://127.0.0.1:8181")
    page.addresses['token="..."'] = f'token="{serve(page)}"'


@scene
def scale(page, fixture):
    if not shutil.which("depot-cluster"):
        missing("depot-cluster is not built")
    fixture("s3")
    lake, scheduler = new_database(fixture("postgres")), f"127.0.0.1:{free_port()}"
    page.run(f"export DEPOT_LAKE={lake}; depot init --storage s3://lakes/scale; depot config inline_rows 0")
    page.run(
        "depot sql",
        """CREATE TABLE orders AS SELECT 'north' AS region, value AS amount FROM range(10);
           INSERT INTO orders VALUES ('north', 55);
           CREATE MATERIALIZED VIEW daily_sales AS SELECT sum(amount) FROM orders""",
    )
    page.run(psql(lake), "CREATE ROLE executor LOGIN; GRANT SELECT ON ALL TABLES IN SCHEMA public TO executor")
    page.run(f"export TMPDIR={page.folder}")
    page.addresses |= {
        "10.0.0.1:50050": scheduler,
        "10.0.0.2:50051": "127.0.0.1:0",
        "postgres://reader@db/lake": lake.replace("depot@", "executor@"),
        "postgres://depot@db/lake": lake,
    }
    page.follow(until="Using it")
    eventually(lambda: page.attempt(f"curl -f http://{scheduler}/readyz")[0] == 0)
    output = page.follow()
    assert re.search(r"north +100\n", output) and "Compacted main.orders" in output and "Note" not in output


@scene
def service(page, _):
    assert re.search(r"^ *15$", page.follow(until="TLS"), re.MULTILINE)
    authority, chain, key = certificate(page.folder)
    chain.rename(page.folder / "chain.pem")
    key.rename(page.folder / "key.pem")
    secure = page.addresses["0.0.0.0:8443"] = f"127.0.0.1:{free_port()}"
    page.run("ANN=$DEPOT_LAKE; unset DEPOT_LAKE")
    page.follow(until="HTTP API")
    assert "ann.sales" in page.run(f"SSL_CERT_FILE={authority} depot --lake https://{secure} ls")
    page.run("export DEPOT_LAKE=$ANN")
    assert "total\n30\n" in page.follow(until="Flight SQL")
    assert pq.read_table(page.folder / "sales.parquet")["amount"].to_pylist() == [10, 5]
    assert page.rows("SELECT * FROM ann.total") == [(20,)]
    assert "total: [[6]]" in page.follow(until="Iceberg")
    assert "amount: [[10,10]]" in page.follow().replace("],[", ",")


@scene
def sql(page, _):
    output = page.follow()
    assert pq.read_table(page.folder / "daily.parquet").num_rows == 1
    assert page.rows("SELECT id, price FROM shop.orders ORDER BY id") == [(1, 8.5), (3, 4)]
    assert re.search(r"11\n *22\n(?s:.*)1 +3\n *2 +6\n", output)


@scene
def streams(page, _):
    kafka = Producer({"test.mock.num.brokers": 1, "log_level": 3})
    [broker] = kafka.list_topics(timeout=60).brokers.values()
    page.addresses["kafka.example.org:9092"] = f"{broker.host}:{broker.port}"

    def produce(*counts, message=b'{"sensor": 1, "degrees": 20.5}'):
        for partition, count in enumerate(counts):
            for _ in range(count):
                kafka.produce("readings", message, partition=partition)
        assert kafka.flush(60) == 0

    produce(411, 398, 405, 420)
    produce(1, message=b"too hot")
    page.follow(until="Dead letters")
    eventually(lambda: page.rows("SELECT count(*) FROM readings") == [(1634,)])
    assert page.rows("SELECT * FROM climate") == [(1, 20.5)]
    assert re.search("411 +too hot", page.follow(until="Kafka"))
    page.stop()

    # The mock has neither SASL nor TLS, so the settings are only stored.
    page.follow(until="Lag and back-pressure")
    page.run(
        "depot stream alter readings --kafka={security.protocol,sasl.{mechanism,username,password},ssl.ca.location}="
    )
    produce(7, 0, 2)
    page.follow(until="Pushing")

    serve(page)
    (page.folder / "clicks.jsonl").write_text('{"page": "/about", "ms": 12}\n')
    page.follow()
    eventually(lambda: page.rows("SELECT ms FROM clicks ORDER BY ms") == [(12,), (31,)])


@scene
def transformations(page, _):
    if not shutil.which("bwrap"):
        missing("bubblewrap is not installed")


@scene
def web(page, _):
    token = re.search(r"^depot_\S+", page.follow(), re.MULTILINE)[0]
    assert "<html" in page.run(page.local("curl -fsS http://127.0.0.1:8181/"))
    assert "climate.series" in page.run(page.local(f"DEPOT_TOKEN={token} depot --lake http://127.0.0.1:8181 ls"))


@pytest.fixture
def postgres_with_tls(postgres, tmp_path):
    """Its authority is `root.crt`."""
    admin, query = Reader([], tmp_path), psql(f"{postgres}/postgres")
    data = Path(admin.run(query, "SHOW data_directory").strip())
    authority, chain, key = certificate(tmp_path)
    authority.rename(tmp_path / "root.crt")
    for file, name in [(chain, "server.crt"), (key, "server.key")]:
        shutil.chown(shutil.copy(file, data / name), data.stat().st_uid)

    def switch(ssl):
        admin.run(query, f"ALTER SYSTEM SET ssl = {ssl}; SELECT pg_reload_conf()")
        eventually(lambda: admin.run(query, "SHOW ssl").strip() == ssl)

    switch("on")
    yield postgres
    switch("off")


@pytest.mark.parametrize("page", [it for it in MANUAL if unlisted(it)])
def test_examples(page, tmp_path, monkeypatch, request):
    for name in ["LAKE", "BRANCH", "USER", "TOKEN", "LOG", "CLUSTER"]:
        monkeypatch.delenv(f"DEPOT_{name}", raising=False)
    # The examples run in another folder, where relative entries would find nothing.
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(os.path.abspath, sys.path)))
    reader = Reader(filter(runnable, unlisted(page)), tmp_path)
    assert reader.blocks
    try:
        if not any(re.search(r"^(\$ )?depot (init|demo)", it.code, re.MULTILINE) for it in reader.blocks):
            reader.run("depot init")
        if page in SCENES:
            SCENES[page](reader, request.getfixturevalue)
        reader.follow()
        reader.stop()
    finally:
        reader.kill()


def test_each_block_is_run_or_has_a_reason():
    assert [f"{page}:{it.line}" for page in MANUAL for it in unlisted(page) if not runnable(it)] == []
    for page in MANUAL:
        fences = re.findall(r"^[ >]*(?:```|~~~)", read(page), re.MULTILINE)
        assert len(fences) == 2 * len(list(blocks(read(page)))), f"{page} has a fence that is not understood"
    unused = [it for it in ELSEWHERE + NOT_RUN if not any(matches(it, it[0], block) for block in blocks(read(it[0])))]
    assert unused == []
    assert set(SCENES) <= set(MANUAL)
    recipes = [it for it in blocks(read("docs/engines.md")) if it.language in ("sh", "sql", "python")]
    assert {it.heading for it in recipes[1:]} == set(RECIPES)
