"""What users stored with a release opens whole in this one. conformance/recipes/ says how each lake was written."""

import json
import shutil

import depot
import pytest
from confluent_kafka import Producer
from conftest import ROOT, Cli, missing
from model import quote
from recipes.workplace import BLUEPRINT, SCRIPT, TOKEN, TOKEN_ID
from service import serving
from values import Mismatch, compare

LAKES = ROOT / "conformance/lakes"
NAMES = sorted(path.name for path in LAKES.iterdir() if path.is_dir())
ZERO_ONE_TWO = "ae4b3280e56e2faf83f414a6e3dabe9d5fbe18976544c05fed121accb85b53fc"
EMPTY = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"


def opened(name, folder):
    cli = Cli(shutil.copytree(LAKES / name, folder / "lake"))
    cli("migrate")
    return cli


def recovered(source, folder):
    """A lake that has nothing of `source` but its storage."""
    cli = Cli(shutil.copytree(source / "storage", folder / "recovered/storage").parent)
    cli("recover")
    return cli


def cases_of(name):
    [path] = (LAKES / name).glob("*.json")
    return json.loads(path.read_bytes())["cases"]


def assert_holds(cli, cases):
    assert cases
    cli("check", "--deep")
    with depot.open(cli.path) as lake:
        for case in cases:
            if "refuse" in case:
                with pytest.raises(depot.DepotError):
                    lake.read(case["dataset"], case["version"]).to_arrow()
                continue
            try:
                compare(lake.read(case["dataset"], case["version"]).to_arrow(), case["columns"], case["rows"])
            except Mismatch as mismatch:
                pytest.fail(f"{case['dataset']}@{case['version']}: {mismatch}")


def only(rows, *keys):
    """A later release may print more keys."""
    return [tuple(row[key] for key in keys) for row in rows]


def assert_shows(cli, name, **expected):
    [shown] = cli.json("show", name)
    assert {key: shown[key] for key in expected} == expected


@pytest.mark.parametrize("name", NAMES)
def test_it_opens_and_can_be_written_refreshed_compacted_and_collected(name, tmp_path):
    if name == "workplace" and not shutil.which("bwrap"):
        missing("bubblewrap is not installed")
    cli, cases = opened(name, tmp_path), cases_of(name)
    assert_holds(cli, cases)

    # Each table gets all its rows a second time, unless a key forbids it or its old versions would be collected.
    cases = [case for case in cases if "rows" in case]
    newest = {case["dataset"]: case for case in cases if case["version"] is None}
    details = [row for row in cli.json("sql", "SELECT * FROM system.details") if row["dataset"] in newest]
    derived = [row["dataset"] for row in details if row["kind"] == "derived"]
    tables = {
        row["dataset"]: (quote(*row["dataset"].split(".")), row["version"])
        for row in details
        if (row["kind"], row["retention"], row["constraints"]) == ("table", "all", [])
    }
    cli("sql", ";".join(f"INSERT INTO {table} SELECT * FROM {table}" for table, _ in tables.values()))
    for dataset in derived:
        cli("materialize", dataset)
    cli("compact")
    assert_holds(cli, [newest[table] | {"rows": newest[table]["rows"] * 2} for table in tables])

    cli("sql", ";".join(f"RESTORE TABLE {table} TO VERSION {version}" for table, version in tables.values()))
    for dataset in derived:
        cli("materialize", dataset)
    cli("gc", "--grace", "0s")
    assert_holds(cli, cases)
    assert_holds(recovered(cli.path, tmp_path), list(newest.values()))


@pytest.mark.parametrize("name", NAMES)
def test_its_storage_alone_gives_all_that_was_published(name, tmp_path):
    assert_holds(recovered(LAKES / name, tmp_path), [it for it in cases_of(name) if "catalog" not in it["needs"]])


@pytest.fixture(scope="module", params=["opened", "recovered"])
def workplace(request, tmp_path_factory):
    """The tests that share it change nothing that another of them reads."""
    folder = tmp_path_factory.mktemp(request.param)
    return opened("workplace", folder) if request.param == "opened" else recovered(LAKES / "workplace", folder)


def test_settings(workplace):
    settings = dict(only(workplace.json("config"), "key", "value"))
    expected = dict.fromkeys(["audit_lifetime", "evict_after", "key_lifetime"], "36500d")
    assert settings.items() >= (expected | {"audit": "on", "charge": "split"}).items()


def test_owners_and_sharing(workplace):
    assert only(workplace.json("user", "ls"), "user", "organizations") == [("ann", ["acme"]), ("bob", ["acme"])]
    assert only(workplace.json("org", "ls"), "organization", "admins", "members") == [("acme", ["ann"], ["bob"])]
    assert ("bob", 10**10, 7200) in only(workplace.json("usage"), "owner", "storage_quota", "compute_quota")
    assert workplace.rows("SELECT dataset, grantee, access FROM system.shares ORDER BY 1, 2") == [
        ("acme.open", None, "read"),
        ("ann.offered", "bob", "offered"),
        ("ann.shared", "acme", "read"),
        ("ann.shared", "bob", "write"),
    ]
    assert_shows(workplace, "acme.open", owner="acme", access="public", licence="CC-BY-4.0")
    assert only(workplace.json("--as", "bob", "ls"), "dataset") == [("acme.open",), ("ann.offered",), ("ann.shared",)]
    assert only(workplace.json("pins"), "dataset", "version", "label", "strength", "holder") == [
        ("ann.shared", 1, "cited", "strong", "bob"),
        ("main.totals", 1, "draft", "weak", "operator"),
    ]


def test_rules_and_policies(workplace):
    assert_shows(
        workplace,
        "orders",
        comment="One row for each order",
        columns=["id INT NOT NULL", "code VARCHAR", "quantity INT NOT NULL DEFAULT 1 COMMENT 'In boxes'"],
        partitioned_by=["bucket(2, id)"],
        sorted_by=["code DESC"],
        compression="zstd(3)",
        bloom_filters=["code"],
        compaction="manual",
        retention="last 5, and for 36500d",
    )
    for row, rule in (("1, 'z', 1", "orders_pkey"), ("9, 'a', 1", "orders_code_key"), ("9, 'z', 0", "positive")):
        with pytest.raises(RuntimeError, match=rule):
            workplace("sql", f"INSERT INTO orders VALUES ({row})")


def test_a_used_idempotency_key_still_stops_its_request(workplace):
    workplace("sql", "INSERT INTO orders VALUES (9, 'z', 1)", "--idempotency-key", "first orders")
    versions = only(workplace.json("versions", "orders"), "version", "rows", "operation", "message")
    assert versions == [(1, 0, "create", None), (2, 2, "insert", "By telephone")]


def test_a_table_remembers_its_source_and_how_to_read_the_next(workplace, tmp_path):
    digest = "1b015d29e95bc3b862b682901bdb1763d43f1dfe7d5d223a441fb0ad0132b766"
    assert only(workplace.json("sources", "visits"), "file", "bytes", "sha256") == [("visits.csv", 24, digest)]
    (tmp_path / "next.csv").write_text("day;guests\n03/04/2024;9\n")
    workplace("ingest", tmp_path / "next.csv", "--into", "visits", "--append")
    assert workplace.rows("SELECT * FROM visits ORDER BY day") == [("2024-01-02", 7), ("2024-04-03", 9)]


def test_raw_datasets(workplace, tmp_path):
    assert workplace.rows("SELECT product, price FROM prices") == [("tea", 1.5), ("jam", None)]
    sources = [("a.bin", ZERO_ONE_TWO), ("empty.bin", EMPTY), ("twin.bin", ZERO_ONE_TWO)]
    assert only(workplace.json("sources", "blobs"), "file", "sha256") == sources
    (tmp_path / "new.bin").write_bytes(b"\3")
    workplace("ingest", tmp_path / "new.bin", "--into", "blobs", "--raw", "--append")
    workplace("export", "blobs", tmp_path / "out")
    files = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert files == {"a.bin": b"\0\1\2", "empty.bin": b"", "twin.bin": b"\0\1\2", "new.bin": b"\3"}


def test_streams(workplace, tmp_path):
    streams = workplace.json("stream", "ls")
    assert only(streams, "dataset", "brokers", "topic", "message_format", "expire_after", "paused") == [
        ("main.clicks", None, None, "json", "36500d", False),
        ("main.readings", "kafka.invalid:9092", "readings", "csv", None, True),
    ]
    assert only(streams, "window_messages", "window_size", "window_time")[0] == (500, 1_000_000, "2s")
    (tmp_path / "more").write_text('{"page": "/next", "ms": 5, "other": 2}\n[\n')
    workplace("stream", "push", "clicks", tmp_path / "more")
    assert workplace.rows("SELECT page, ms FROM clicks ORDER BY 1") == [("/", 31), ("/next", 5)]
    dead = workplace.rows("SELECT CAST(_value AS TEXT) FROM clicks_dead_letters ORDER BY 1")
    assert dead == [("[",), ("not JSON",)]


def test_a_stream_goes_on_from_its_offsets(workplace, tmp_path):
    """Its topic is made again on a mock broker, with other messages where the first ones were."""
    cli = Cli(shutil.copytree(workplace.path, tmp_path / "lake"))
    producer = Producer({"test.mock.num.brokers": 1, "log_level": 3})
    [broker] = producer.list_topics(timeout=60).brokers.values()
    for partition, message in ((0, "0,0"), (0, "0,0"), (0, "4,40"), (1, "5,50"), (2, "0,0")):
        producer.produce("readings", message, partition=partition)
    producer.flush(60)
    cli("stream", "alter", "readings", "--brokers", f"{broker.host}:{broker.port}", "--kafka", "sasl.password=")
    cli("stream", "resume", "readings")
    cli("stream", "run", "readings", "--once")
    rows = cli.rows("SELECT sensor, degrees, _partition, _offset FROM readings ORDER BY 1")
    assert rows == [(1, 10, 0, 0), (2, 20, 0, 1), (3, 30, 2, 0), (4, 40, 0, 2), (5, 50, 1, 0)]


def test_derived_datasets(workplace):
    policy = {"refs": "strong", "max_staleness": "10m", "evict_after": "36600d", "pipeline": "reports"}
    assert_shows(workplace, "totals", sql="SELECT note, sum(id) AS total FROM sales GROUP BY note", base=1, **policy)
    assert_shows(workplace, "doubled", python=SCRIPT, inputs=["main.sales"], log="doubling\n")
    assert_shows(workplace, "drawn", volatile=True)
    assert_shows(workplace, "orphan", frozen="main.gone was dropped")
    assert_shows(workplace, "oslo", kind="virtual", store_after_reads=1000)
    assert workplace.rows("SELECT id FROM oslo ORDER BY 1") == [(1,), (3,)]
    for name in ("totals", "means"):
        workplace("reproduce", name)


def test_blueprints(workplace):
    assert only(workplace.json("blueprint", "ls"), "dataset", "store_steps", "arguments", "origin") == [
        ("main.larger", False, [], None),
        ("main.largest", True, ["least=5"], "main.larger@1"),
    ]
    assert workplace("blueprint", "show", "larger") == BLUEPRINT
    assert workplace.rows("SELECT * FROM larger ORDER BY 1") == [("Lima", 2), ("Oslo", 1)]
    assert workplace.rows("SELECT * FROM largest") == [("Lima", 2)]
    workplace("blueprint", "fork", "larger", "all_sales", "--set", "least=0")
    assert workplace.rows("SELECT * FROM all_sales ORDER BY 1") == [("Lima", 2), ("Oslo", 2)]


def test_profiles(workplace):
    profile = only(workplace.json("profile", "sales"), "column", "rows", "distinct", "min", "max")
    assert profile == [("id", 4, 4, "1", "8"), ("note", 4, 2, "Lima", "Oslo")]


def test_tokens_and_the_audit_which_only_the_catalog_has(tmp_path):
    cli = opened("workplace", tmp_path)
    assert only(cli.json("token", "ls"), "id", "user", "label") == [(TOKEN_ID, "bob", "laptop")]
    events = only(cli.json("audit", "ann.shared"), "actor", "action")
    assert events == [("ann", "create"), ("ann", "share"), ("ann", "share"), ("bob", "pin")]
    with serving(cli, "--no-streams") as server, depot.open(server.url, token=TOKEN) as lake:
        names = lake.datasets().to_arrow()["dataset"].to_pylist()
    assert names == ["acme.open", "ann.offered", "ann.shared"]
