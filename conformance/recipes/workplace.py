"""The lake `workplace`. Whatever can expire in it lasts for a century, so that it reads the same on any day."""

import hashlib

from confluent_kafka import Producer
from model import Lake, State, Table, fields

from .samples import PAIR, TOTALS, totals

CENTURY = "36500d"
YEAR_2200 = 7_258_118_400_000_000
TOKEN_ID = "0123456789abcdef"
TOKEN = f"depot_{TOKEN_ID}_{'0' * 64}"

ORDERS = """CREATE TABLE orders (
    id INT PRIMARY KEY,
    code TEXT UNIQUE,
    quantity INT NOT NULL DEFAULT 1 COMMENT 'In boxes',
    CONSTRAINT positive CHECK (quantity > 0)
) PARTITIONED BY (bucket(2, id)) SORTED BY (code DESC) WITH (compression = 'zstd(3)', bloom_filters = 'code')"""
BLUEPRINT = """description = "The larger sales"

[parameters]
least = 2

[[step]]
source = "sales"
filter = "id >= $least"
sink = "large"

[[step]]
aggregate = { by = ["note"], values = { n = "count(*)" } }
"""
SCRIPT = """def transform(sales):
    print("doubling")
    return {"twice": [2 * number for number in sales.read_all()["id"].to_pylist()]}
"""


def workplace(lake: Lake) -> None:
    """Owners, streams, raw datasets, products, schedules, constraints, settings, and all else that is beside rows."""
    # Not cases for the runner, whose readers have no token for a lake with users.
    lake.cases_file = "rows.json"
    for name in ("audit_lifetime", "evict_after", "key_lifetime"):
        lake.run("config", name, CENTURY)
    lake.run("config", "charge", "split")
    owners(lake)
    rules(lake)
    deliveries(lake)
    streams(lake)
    products(lake)
    lake.run("profile", "sales")
    lake.run("related", "sales")


def owners(lake: Lake) -> None:
    lake.run("user", "add", "ann")
    lake.run("user", "add", "bob")
    lake.run("org", "add", "acme")
    lake.run("org", "add-member", "acme", "ann", "--admin")
    lake.run("org", "add-member", "acme", "bob")
    lake.run("quota", "bob", "--storage", "10GB", "--compute", "2h")
    for number, name in enumerate(("ann.private", "ann.shared", "ann.offered", "acme.open")):
        lake.run("--as", "ann", "sql", f"CREATE TABLE {name} (id INT, note TEXT) AS VALUES ({number}, '{name}')")
        lake.expect(name, None, State(fields(PAIR), [{"id": number, "note": name}]))
    lake.run("--as", "ann", "share", "ann.shared", "--with", "bob", "--write")
    lake.run("--as", "ann", "share", "ann.shared", "--with", "acme")
    lake.run("--as", "ann", "share", "acme.open", "--public", "--licence", "CC-BY-4.0")
    lake.run("--as", "ann", "transfer", "ann.offered", "--to", "bob")
    lake.run("--as", "bob", "pin", "ann.shared", "--label", "cited")

    # The token's random secret gives way to one that is no secret, and it outlasts the ten years that Depot allows.
    lake.run("token", "create", "bob", "--label", "laptop")
    digest = hashlib.sha256(TOKEN.encode()).hexdigest()
    lake.query(
        f"UPDATE depot_tokens SET id = '{TOKEN_ID}', expires = {YEAR_2200}, "
        f"record = json_set(record, '$.id', '{TOKEN_ID}', '$.expires', {YEAR_2200}, '$.hash', '{digest}')"
    )


def rules(lake: Lake) -> None:
    lake.sql(ORDERS)
    lake.sql("COMMENT ON TABLE orders IS 'One row for each order'")
    insert = "INSERT INTO orders (id, code) VALUES (1, 'a'), (2, 'b')"
    lake.run("sql", insert, "--idempotency-key", "first orders", "--message", "By telephone")
    lake.run("policy", "orders", "--compaction", "manual")
    lake.run("retain", "orders", "--last", "5", "--for", CENTURY)
    rows = [{"id": 1, "code": "a", "quantity": 1}, {"id": 2, "code": "b", "quantity": 1}]
    lake.expect("main.orders", None, State(fields({"id": "int32", "code": "text", "quantity": "int32"}), rows))

    with lake.without_inlining():
        table = lake.create("arranged", PAIR)
        table.insert((2, "b"), (1, "d"))
        table.insert((4, "a"), (3, "c"))
        lake.run("compact", "arranged", "--zorder", "id,note")
        table.expect(None)


def deliveries(lake: Lake) -> None:
    lake.run(
        "ingest", lake.file("visits.csv", "day;guests\n02/01/2024;7\n"), "--into", "visits", "--date-format", "dmy"
    )
    lake.expect("main.visits", None, State(fields({"day": "date", "guests": "int64"}), [{"day": 19724, "guests": 7}]))

    prices = lake.file("prices.csv", "A title\nitem;price\ntea;1,5\njam;-\n")
    options = ["--skip", "1", "--decimal", "comma", "--null", "-", "--rename", "item=product"]
    lake.run("ingest", prices, "--into", "prices", "--raw", *options)
    lake.run("ingest", lake.file("a.bin", "\0\1\2"), lake.file("empty.bin", ""), "--into", "blobs", "--raw")
    lake.run("ingest", lake.file("twin.bin", "\0\1\2"), "--into", "blobs", "--raw", "--append")


def streams(lake: Lake) -> None:
    options = ["--window-messages", "500", "--window-size", "1MB", "--window-time", "2s", "--expire-after", CENTURY]
    lake.run("stream", "create", "clicks", "--columns", "page TEXT, ms INT", "--unknown-keys", "ignore", *options)
    lake.run("stream", "push", "clicks", lake.file("clicks.jsonl", '{"page": "/", "ms": 31, "other": 1}\nnot JSON\n'))

    # librdkafka's mock broker, on loopback, lives as long as its producer.
    producer = Producer({"test.mock.num.brokers": 1, "log_level": 3})
    [broker] = producer.list_topics(timeout=30).brokers.values()
    for partition, message in ((0, "1,10"), (0, "2,20"), (2, "3,30")):
        producer.produce("readings", message, partition=partition)
    producer.flush(30)
    topic = ["--brokers", f"{broker.host}:{broker.port}", "--topic", "readings", "--message-format", "csv"]
    lake.run("stream", "create", "readings", "--columns", "sensor INT, degrees INT", *topic)
    lake.run("stream", "run", "readings", "--once")
    # While it is paused, nothing that opens the lake looks for its brokers.
    lake.run("stream", "pause", "readings")
    lake.run("stream", "alter", "readings", "--brokers", "kafka.invalid:9092", "--kafka", "sasl.password=env:PASSWORD")


def products(lake: Lake) -> None:
    sales = lake.create("sales", PAIR)
    sales.insert((1, "Oslo"), (3, "Oslo"), (5, "Lima"))
    lake.file("reports/totals.sql", "-- depot: max-staleness=10m refs=strong\n" + TOTALS.format("sales"))
    lake.run("apply", "reports")
    lake.run("policy", "totals", "--evict-after", "36600d")
    lake.run("derive", "means", "--sql", "SELECT note, avg(id) AS mean FROM sales GROUP BY note")
    lake.run("materialize", "totals")
    lake.run("materialize", "means")
    sales.insert((8, "Lima"))
    lake.run("materialize", "totals")
    lake.run("materialize", "means")
    sales.expect(None)
    lake.expect("main.totals", None, totals(sales.state))
    means = [{"note": "Oslo", "mean": "2.0"}, {"note": "Lima", "mean": "6.5"}]
    lake.expect("main.means", None, State(fields({"note": "text", "mean": "float64"}), means))

    lake.run("derive", "doubled", "--python", lake.file("doubled.py", SCRIPT))
    lake.run("materialize", "doubled")
    doubled = [{"twice": 2 * row["id"]} for row in sales.state.rows]
    lake.expect("main.doubled", None, State(fields({"twice": "int64"}), doubled))

    lake.run("derive", "oslo", "--virtual", "--sql", "SELECT id FROM sales WHERE note = 'Oslo'")
    lake.run("policy", "oslo", "--store-after-reads", "1000")
    lake.run("blueprint", "add", "larger", lake.file("larger.toml", BLUEPRINT))
    lake.run("blueprint", "fork", "larger", "largest", "--set", "least=5", "--store-steps")

    lake.run("derive", "drawn", "--sql", "SELECT count(*) AS n FROM sales WHERE random() < 2")
    lake.run("materialize", "drawn")
    lake.expect("main.drawn", None, State(fields({"n": "int64"}), [{"n": 4}]))
    lake.run("pin", "totals@1", "--label", "draft", "--weak")
    frozen(lake.create("gone", PAIR))


def frozen(source: Table) -> None:
    source.insert((1, "left"))
    source.lake.run("derive", "orphan", "--refs", "strong", "--sql", "SELECT id, note FROM gone")
    source.lake.run("materialize", "orphan")
    source.lake.sql("DROP TABLE gone CASCADE")
    source.lake.expect("main.orphan", None, source.state)
