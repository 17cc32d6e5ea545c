"""Earlier versions, labels and the operator's headers in the Iceberg catalog."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from service import MARK, QUIET, assert_as_if_absent, new_lake, operator_token, serving, signed_with

TABLES = "/iceberg/v1/namespaces/ann/tables"
OWNED = """
    CREATE TABLE ann.hush_table AS SELECT value AS id, 'hush_value' AS hush_column FROM range(3000);
    INSERT INTO ann.hush_table VALUES (-1, 'hush_value');
    CREATE MATERIALIZED VIEW ann.hush_view AS SELECT id FROM ann.hush_table;
    CREATE MATERIALIZED VIEW ann.later AS SELECT * FROM ann.hush_table; SELECT count(*) FROM ann.later
"""


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    """Bob may read the table. Eve may read only the second version of `later`, which has no input."""
    cli = new_lake(tmp_path_factory.mktemp("iceberg"))
    with serving(cli, *QUIET) as server:
        operator = server.caller(operator_token(cli))
        ann, bob, eve = map(operator.add_user, ["ann", "bob", "eve"])
        ann.sql(OWNED).ok()
        for name in ("hush_table", "later"):
            ann.api("POST", f"/datasets/ann.{name}@1/pins", {"label": "kept"}).ok()
        ann.sql("CREATE OR REPLACE MATERIALIZED VIEW ann.later AS SELECT 1 AS id").ok()
        ann.share("ann.hush_table", "bob")
        ann.share("ann.later", "eve")
        cli("branch", "create", "trial")
        yield SimpleNamespace(ann=ann, bob=bob, eve=eve, operator=operator, nobody=server.caller(), cli=cli)


def opened(who, name, headers=None):
    """The path of a table's metadata, and the header with its key."""
    table = who.ask("GET", f"{TABLES}/{name}", headers=headers).ok()
    return table["metadata-location"].removeprefix("s3:/"), signed_with(table["config"]["s3.access-key-id"])


@pytest.mark.parametrize("method", ["GET", "HEAD"])
@pytest.mark.parametrize("end", ["table@1", "table%401", "table@kept", "table@9", "table@other", "view@1"])
def test_no_version_or_label_is_there_for_a_stranger(lake, method, end):
    def ask(start):
        return lake.eve.ask(method, f"{TABLES}/{start.removeprefix('ann.')}_{end}")

    assert_as_if_absent(ask)
    assert ask("ann.hush").status == 404
    assert lake.nobody.ask(method, f"{TABLES}/hush_{end}").status == 401
    assert [it["state"] for it in lake.ann.api("GET", "/datasets/ann.hush_view/versions").ok()] == ["announced"]


@pytest.mark.parametrize("end", ["@1", "@kept"])
def test_a_reader_loads_a_version_or_a_label(lake, end):
    assert lake.bob.ask("GET", f"{TABLES}/hush_table{end}").ok()["metadata"]["current-snapshot-id"] == 1


def test_a_version_with_a_private_input_stays_closed(lake):
    for end in ("@1", "@kept"):
        answers = [lake.eve.ask(method, f"{TABLES}/later{end}") for method in ("GET", "HEAD")]
        assert [it.status for it in answers] == [403, 403] and MARK not in answers[0].text
    assert len(lake.ann.ask("GET", f"{TABLES}/later").ok()["metadata"]["snapshots"]) == 2
    newest = lake.eve.ask("GET", f"{TABLES}/later")
    assert [it["snapshot-id"] for it in newest.ok()["metadata"]["snapshots"]] == [2]
    assert MARK not in newest.text and "kept" not in newest.text


def test_a_key_opens_no_file_of_such_a_version(lake):
    (own, key), (closed, owners_key) = opened(lake.eve, "later"), opened(lake.ann, "later@1")
    [file] = lake.cli.json("files", "ann.later@1")
    data = "/".join([*own.split("/")[:3], *Path(file["path"]).parts[-2:]])
    # Eve's metadata was made for her alone.
    assert [lake.nobody.ask("GET", it, headers=owners_key).status for it in (own, closed, data)] == [404, 200, 200]
    for headers in [key, {**key, "Depot-As": "ann"}, {**key, "Depot-As": "operator"}]:
        assert [lake.nobody.ask("GET", it, headers=headers).status for it in (own, closed, data)] == [200, 404, 404]


def test_a_key_opens_no_file_of_a_branch(lake):
    lake.cli("--branch", "trial", "sql", "INSERT INTO ann.hush_table SELECT -value, 'trial' FROM range(3000)")
    files = (lake.cli.json("--branch", on, "files", "ann.hush_table") for on in ("trial", "main"))
    trial, main = ({it["path"] for it in listed} for listed in files)
    [added], (own, key) = trial - main, opened(lake.bob, "hush_table")
    paths = ["/".join([*own.split("/")[:3], *Path(added).parts[-2:]])]
    paths.append(opened(lake.operator, "hush_table", {"Depot-Branch": "trial"})[0])
    assert [lake.nobody.ask("GET", it, headers=key).status for it in paths] == [404, 404]


def test_a_key_made_as_a_user_has_that_users_rights(lake):
    (own, key), (closed, _) = opened(lake.operator, "later", {"Depot-As": "eve"}), opened(lake.ann, "later@1")
    assert [lake.nobody.ask("GET", it, headers=key).status for it in (own, closed)] == [200, 404]


def test_a_key_opens_no_metadata_that_describes_a_closed_version(lake):
    (owners, _), (_, key) = opened(lake.ann, "later"), opened(lake.eve, "later")
    assert MARK not in lake.nobody.ask("GET", owners, headers=key).text


@pytest.mark.parametrize(
    ("who", "headers"),
    [("eve", {"Depot-As": it}) for it in ["ann", "operator", "missing"]]
    + [("ann", {"Depot-Branch": it}) for it in ["trial", "missing"]],
    ids=str,
)
def test_a_users_headers_are_refused(lake, who, headers):
    caller = getattr(lake, who)
    for endpoint in caller.ask("GET", "/iceberg/v1/config").ok()["endpoints"]:
        method, path = endpoint.replace("/{prefix}", "").format(namespace="ann", table="hush_table").split()
        assert lake.ann.ask(method, f"/iceberg{path}").status in (200, 204)
        assert caller.ask(method, f"/iceberg{path}", headers=headers).status == 403, endpoint
        assert lake.nobody.ask(method, f"/iceberg{path}", headers=headers).status == 401, endpoint
    assert caller.ask("GET", "/api/v1/datasets", headers=headers).error == (403, "Forbidden")


def test_the_operator_as_a_user_sees_what_they_see(lake):
    def answers(who, headers):
        return [
            who.ask("GET", it, headers=headers).text for it in (TABLES, f"{TABLES}/hush_table@1", f"{TABLES}/later@1")
        ]

    assert answers(lake.operator, {"Depot-As": "eve"}) == answers(lake.eve, {})


def test_the_listing_has_what_can_be_loaded(lake):
    lake.ann.sql("CREATE VIEW ann.unstored AS SELECT 1 AS id").ok()
    assert [it["name"] for it in lake.ann.ask("GET", TABLES).ok()["identifiers"]] == [
        "hush_table",
        "hush_view",
        "later",
    ]
