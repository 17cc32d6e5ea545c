"""A field or a statement that names a second dataset gives no more right to it than its own route would."""

import json
import re
import shutil
from types import SimpleNamespace

import pytest
from conftest import missing
from service import MARK, QUIET, new_lake, operator_token, serving

OWNED = """
    CREATE TABLE ann.hush_table AS SELECT value AS id, 'hush_value' AS hush_column FROM range(1, 4);
    INSERT INTO ann.hush_table VALUES (4, 'hush_value');
    CREATE VIEW ann.hush_virtual AS SELECT * FROM ann.hush_table;
    CREATE TABLE ann.open AS SELECT 1 AS id; CREATE TABLE ann.inbox (id INT)
"""
STEP = "[[step]]\nsource = 'ann.open'\n"
PLAIN = f"[parameters]\ninput = 'ann.open'\n{STEP.replace('ann.open', '$input')}filter = 'id > 0'"
TEXTS = [
    "[[step]]\nsource = 'ann.hush_table'\nfilter = 'id > 1'",
    STEP + "join = { with = 'ann.hush_table', on = ['id'] }",
    STEP + "filter = 'id IN (SELECT id FROM ann.hush_table)'",
    STEP + "map = { word = '(SELECT max(hush_column) FROM ann.hush_virtual)' }",
    PLAIN.replace("ann.open", "ann.hush_table"),
]
SETTING, LETTERS = {"input": "ann.hush_table"}, {"dead_letters": "ann.hush_stream_dead_letters"}
QUERIES = [
    "SELECT * FROM ann.hush_virtual",
    "SELECT * FROM ann.open WHERE EXISTS (SELECT 1 FROM ann.hush_table)",
    "SELECT b.hush_column FROM zip(ann.hush_table AS a, ann.hush_table AS b)",
]

# By operation and field: the paths and bodies with which Eve names what is private to Ann.
SECOND = {
    "derive.sql": [("/datasets/eve.new", {"sql": query, "virtual": it}) for query in QUERIES for it in (False, True)],
    "derive.inputs": [
        ("/datasets/eve.new", {"python": f"def transform({name}):\n    return {name}", "inputs": [given]})
        for name, given in [("rows", "rows=ann.hush_table"), ("rows", "rows=ann.hush_virtual")]
    ],
    "derive.python": [("/datasets/ann.new", {"python": "def transform(hush_table):\n    return hush_table"})],
    "run_blueprint.name": [("/blueprints", {"name": f"ann.hush_product{it}"}) for it in ["", "@1", "@9"]],
    "run_blueprint.text": [("/blueprints", {"text": it}) for it in TEXTS],
    "run_blueprint.set": [("/blueprints", {"name": "eve.product", "set": SETTING})],
    "add_blueprint.text": [("/blueprints/eve.new", {"text": it, "store_steps": True}) for it in TEXTS],
    "add_blueprint.fork": [("/blueprints/eve.new", {"fork": "ann.hush_product@1", "text": PLAIN})],
    "add_blueprint.set": [("/blueprints/eve.new", {"fork": "eve.product", "set": SETTING})],
    "edit_blueprint.text": [("/blueprints/eve.product", {"text": it}) for it in TEXTS],
    "edit_blueprint.set": [("/blueprints/eve.product", {"set": SETTING})],
    "create_stream.settings": [("/streams/eve.new", {"columns": "id INT", "settings": LETTERS})],
    "alter_stream.settings": [("/streams/eve.stream", {"settings": LETTERS})],
    "create_stream.name": [("/streams/ann.hush_table", it) for it in [{}, {"settings": {"message_format": "raw"}}]],
    "upload.name": [
        (f"/datasets/ann.hush_table/files?file=a.csv&dry_run&{it}", b"id\n1\n") for it in ["", "mode=append", "key=id"]
    ],
}
# Other modules have these: the dataset that a route is for, and SQL and discovery as a whole.
ELSEWHERE = {"name", "sql.sql", "discover.arguments", "audit.dataset"}
# The texts, lists and objects that can name no dataset.
INERT = """
    message idempotency_key transaction request search refs max_staleness file size mode key raw_format read as pin label
    after columns primitive for where grace with licence to user organization expires id owner storage compute actor
    since before compaction evict_after
"""

STATEMENTS = [
    *(
        f"CREATE TABLE eve.new CLONE ann.hush_table AT ({it})"
        for it in ["VERSION => 1", "VERSION => 9", "PIN => 'kept'"]
    ),
    "CREATE TABLE eve.new CLONE ann.hush_virtual",
    "CREATE VIEW eve.new AS SELECT * FROM ann.hush_table",
    *(
        f"SELECT * FROM {function}({pair})"
        for function in ["diff", "diff_columns"]
        for pair in ["'eve.own', 'ann.hush_table'", "'ann.hush_table@kept', 'eve.own'", "'eve.own', 'ann.hush_table@9'"]
    ),
    *(f"SELECT * FROM table_changes({it})" for it in ["'ann.hush_table', 1, 2", "'ann.hush_table', 9"]),
    "SELECT * FROM table_changes('ann.hush_virtual', 1)",
    "INSERT INTO eve.own SELECT id FROM ann.hush_table",
    "UPDATE eve.own SET id = 0 FROM ann.hush_table h WHERE h.id = own.id",
    "DELETE FROM eve.own USING ann.hush_table h WHERE h.id = own.id",
    "MERGE INTO eve.own o USING ann.hush_table h ON o.id = h.id WHEN MATCHED THEN DELETE",
]
# These are evaluated apart from any query.
EXPRESSIONS = [
    ("/sql", {"sql": "SELECT * FROM eve.own AT (VERSION => (SELECT min(id) FROM ann.hush_table))"}),
    ("/sql", {"sql": "ALTER TABLE eve.own ADD CHECK (id IN (SELECT id FROM ann.hush_table))"}),
    ("/sql", {"sql": "ALTER TABLE eve.own ADD n BIGINT DEFAULT (SELECT max(id) FROM ann.hush_table)"}),
    ("/datasets/eve.own/erase", {"where": "id IN (SELECT id FROM ann.hush_table)"}),
    ("/streams/eve.new", {"columns": "id BIGINT DEFAULT (SELECT max(id) FROM ann.hush_table)"}),
]


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    cli = new_lake(tmp_path_factory.mktemp("fields"))
    with serving(cli, *QUIET) as server:
        operator = server.caller(operator_token(cli))
        ann, bob, eve = map(operator.add_user, ["ann", "bob", "eve"])
        ann.sql(OWNED).ok()
        ann.share("ann.open", public=True)
        ann.api("POST", "/datasets/ann.hush_table@1/pins", {"label": "kept"}).ok()
        eve.sql("CREATE TABLE eve.own AS SELECT 1 AS id").ok()
        for who, start in [(ann, "ann.hush_"), (eve, "eve.")]:
            who.api("POST", f"/blueprints/{start}product", {"text": PLAIN}).ok()
            who.api("POST", f"/streams/{start}stream", {"columns": "id INT"}).ok()
        paths = operator.api("GET", "/openapi.json").ok()["paths"]
        described = {it["operationId"]: (method.upper(), it) for path in paths.values() for method, it in path.items()}
        yield SimpleNamespace(ann=ann, bob=bob, eve=eve, described=described)


def refusal(lake, method, path, body):
    """What Eve is told, which is the same if the dataset does not exist."""
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    private, absent = (
        lake.eve.api(method, path.replace("hush_", it), data.replace(b"hush_", it.encode()))
        for it in ("hush_", "void_")
    )
    private.body = private.body.replace(b"hush_", b"void_")
    assert (private.status, private.text) == (absent.status, absent.text), (path, body)
    return private


def fields(operation):
    found = {it["name"]: it.get("schema", {"type": "object"}) for it in operation["parameters"]}
    body = operation.get("requestBody", {}).get("content", {}).get("application/json")
    found.update(body["schema"]["properties"] if body else {})
    return [name for name, schema in found.items() if schema["type"] not in ("boolean", "integer")]


def test_every_field_has_a_rule(lake):
    every = {f"{name}.{field}": field for name, (_, it) in lake.described.items() for field in fields(it)}
    ruled = {*SECOND, *ELSEWHERE, *INERT.split()}
    assert [name for name, field in every.items() if not {name, field} & ruled] == []
    assert ruled <= {*every, *every.values()}


@pytest.mark.parametrize("field", SECOND)
def test_a_private_dataset_is_not_there_for_a_field(lake, field):
    if "python" in str(SECOND[field]) and not shutil.which("bwrap"):
        missing("bubblewrap is not installed")
    for path, body in SECOND[field]:
        answer = refusal(lake, lake.described[field.split(".")[0]][0], path, body)
        assert re.search(r"there is no (dataset|table) \w+.void_|is not eve's", answer.json["error"]["message"])


@pytest.mark.parametrize("statement", STATEMENTS)
def test_a_private_dataset_is_not_there_for_a_statement(lake, statement):
    assert refusal(lake, "POST", "/sql", {"sql": statement}).error == (404, "NotFound")


@pytest.mark.parametrize(("path", "body"), EXPRESSIONS)
def test_an_expression_reads_no_private_dataset(lake, path, body):
    assert refusal(lake, "POST", path, body).error == (400, "Invalid")


def test_a_writer_makes_no_stream_of_anothers_table(lake):
    lake.ann.api("POST", "/streams/ann.former", {"columns": "id INT"}).ok()
    lake.ann.api("DELETE", "/streams/ann.former").ok()
    for name in ("ann.inbox", "ann.former_dead_letters"):
        lake.ann.share(name, "bob", write=True)
    choices = [{}, {"dead_letters": "bob.letters"}, {"dead_letters": "ann.former_dead_letters", "expire_after": "1d"}]
    statuses = [lake.bob.api("POST", "/streams/ann.inbox", {"settings": it}).status for it in choices]
    assert statuses == [403, 400, 403]
    assert [it["name"] for it in lake.ann.api("GET", "/datasets/ann.inbox").ok()["fields"]] == ["id"]
    assert lake.bob.api("GET", "/datasets/bob.letters").status == 404
    lake.ann.api("POST", "/streams/ann.inbox", {"settings": choices[-1]}).ok()


def test_dead_letters_stay_with_the_streams_owner(lake):
    lake.ann.api("POST", "/streams/ann.fed", {"columns": "id INT", "settings": {"dead_letters": "ann.hush_bad"}}).ok()
    lake.ann.share("ann.fed", "bob", write=True)
    assert lake.bob.api("POST", "/streams/ann.fed/messages?flush", b"bad").ok()["rows"][0]["dead_letters"] == 1
    assert lake.bob.sql("SELECT * FROM ann.hush_bad").error == (404, "NotFound")
    for path in ["/streams", "/streams/ann.fed", "/datasets/ann.fed", "/datasets/ann.fed/versions"]:
        assert MARK not in str(lake.bob.api("GET", path).ok()), path
    lake.ann.share("ann.hush_bad", "bob", write=True)
    for method, name, body in [
        ("PUT", "ann.fed", {"settings": {"dead_letters": "bob.letters"}}),
        ("POST", "bob.fed", {"columns": "id INT", "settings": {"dead_letters": "ann.hush_bad", "expire_after": "1s"}}),
    ]:
        assert lake.bob.api(method, f"/streams/{name}", body).status in (400, 403)
    lake.bob.api("POST", "/streams/ann.fed/messages?flush", b"worse").ok()
    assert lake.ann.rows("SELECT count(*) FROM ann.hush_bad") == [(2,)]


def test_a_shared_clone_does_not_name_its_private_source(lake):
    lake.ann.sql("CREATE TABLE ann.hush_source AS SELECT 1 AS id; CREATE TABLE ann.twin CLONE ann.hush_source").ok()
    lake.ann.share("ann.twin", "eve")
    for end in ["", "/versions", "/lineage", "/lineage?sources", "/graph", "/sources"]:
        assert MARK not in str(lake.eve.api("GET", f"/datasets/ann.twin{end}").ok()), end
    assert MARK not in str(lake.eve.rows("SHOW CREATE TABLE ann.twin"))


def test_a_shared_fork_does_not_name_its_private_origin(lake):
    lake.ann.api("POST", "/blueprints/ann.hush_origin", {"text": STEP + "filter = 'id > 0'"}).ok()
    lake.ann.api("POST", "/blueprints/ann.fork", {"fork": "ann.hush_origin"}).ok()
    lake.ann.share("ann.fork", "eve")
    for path in ["/datasets/ann.fork", "/blueprints", "/blueprints/ann.fork"]:
        assert "ann.hush_origin" in str(lake.ann.api("GET", path).ok())
        assert MARK not in str(lake.eve.api("GET", path).ok())
