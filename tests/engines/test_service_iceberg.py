"""Iceberg clients with a user's token, which get a table's files through the service."""

from types import SimpleNamespace

import duckdb
import pytest
from clients import duck
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.exceptions import NoSuchTableError, UnauthorizedError
from service import QUIET, new_lake, operator_token, serving, signed_with

TABLES = """
    CREATE TABLE ann.t AS SELECT value AS id, 'v' || value AS note FROM range(3000);
    DELETE FROM ann.t WHERE id % 7 = 0; INSERT INTO ann.t VALUES (-1, 'inlined');
    CREATE TABLE ann.u AS SELECT value * 2 AS id, value AS half FROM range(2000);
    CREATE TABLE ann.twin CLONE ann.u;
    CREATE MATERIALIZED VIEW ann.d AS SELECT * FROM ann.t WHERE id < 100;
    CREATE TABLE ann.private AS SELECT value AS id FROM range(3000)
"""


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    cli = new_lake(tmp_path_factory.mktemp("iceberg"))
    with serving(cli, *QUIET) as server, pytest.MonkeyPatch.context() as patch:
        # A client that ignored the key that it is given would still ask nothing but this service.
        keys = {"AWS_ACCESS_KEY_ID": "none", "AWS_SECRET_ACCESS_KEY": "none", "AWS_REGION": "us-east-1"}
        for name, value in {**keys, "AWS_ENDPOINT_URL": server.url, "AWS_EC2_METADATA_DISABLED": "true"}.items():
            patch.setenv(name, value)
        operator = server.caller(operator_token(cli))
        ann, bob = operator.add_user("ann"), operator.add_user("bob")
        ann.sql(TABLES).ok()
        for name in ("t", "u", "d", "twin"):
            ann.share(f"ann.{name}", "bob")
        yield SimpleNamespace(ann=ann, bob=bob, nobody=server.caller(), storage=cli.path / "storage")


def catalog(who):
    fallback = {"s3.endpoint": who.url, "s3.region": "us-east-1"}
    return RestCatalog("depot", uri=f"{who.url}/iceberg", token=who.token, **fallback)


def attached(who):
    connection = duck("httpfs", "avro", "iceberg")
    settings = {"endpoint": who.url.removeprefix("http://"), "url_style": "path", "use_ssl": "false"}
    for name, value in {**settings, "access_key_id": "none", "secret_access_key": "none"}.items():
        connection.execute(f"SET GLOBAL s3_{name} = '{value}'")
    connection.execute(f"ATTACH 'depot' AS lake (TYPE iceberg, ENDPOINT '{who.url}/iceberg', TOKEN '{who.token}')")
    return connection


def opened(lake, who, name):
    """A way to ask for files with a table's key, and the paths of its metadata and of a data file."""
    table = catalog(who).load_table(name)
    key = signed_with(table.config["s3.access-key-id"])

    def get(path, method="GET", **headers):
        return lake.nobody.ask(method, path, headers={**key, **headers})

    paths = [table.metadata_location, next(iter(table.scan().plan_files())).file.file_path]
    assert all(it.startswith("s3://depot-files/") for it in paths)
    return get, *(it.removeprefix("s3:/") for it in paths)


@pytest.mark.parametrize("name", ["t", "d", "twin"])
def test_clients_read_through_the_service(lake, name):
    wanted = lake.ann.rows(f"SELECT * FROM ann.{name} ORDER BY id")
    table = catalog(lake.bob).load_table(f"ann.{name}")
    assert sorted(tuple(row.values()) for row in table.scan().to_arrow().to_pylist()) == wanted
    assert attached(lake.bob).sql(f"FROM lake.ann.{name} ORDER BY id").fetchall() == wanted
    assert str(lake.storage) not in table.metadata.model_dump_json()


def test_a_join_uses_the_key_of_each_table(lake):
    query = "SELECT count(*), sum(half) FROM {0}ann.t JOIN {0}ann.u USING (id)"
    assert attached(lake.bob).sql(query.format("lake.")).fetchall() == lake.ann.rows(query.format(""))


def test_an_earlier_version(lake):
    assert catalog(lake.bob).load_table("ann.t").scan(snapshot_id=1).to_arrow().num_rows == 3000


def test_a_private_table_is_not_there(lake):
    assert [name for _, name in catalog(lake.bob).list_tables("ann")] == ["d", "t", "twin", "u"]
    with pytest.raises(NoSuchTableError):
        catalog(lake.bob).load_table("ann.private")
    with pytest.raises(duckdb.CatalogException):
        attached(lake.bob).sql("FROM lake.ann.private")


def test_a_key_opens_its_own_tables_files_only(lake):
    get, metadata, data = opened(lake, lake.ann, "ann.u")
    own, others = data[: data.index("/", len("/depot-files/"))], opened(lake, lake.ann, "ann.private")[1:]
    assert [get(it).status for it in (metadata, data, *others)] == [200, 200, 403, 403]
    stored = [str(it.relative_to(lake.storage)) for it in lake.storage.rglob("*") if it.is_file()]
    assert {"log", "data", "cache"} <= {it.split("/")[0] for it in stored}
    served = [it for it in stored if get(f"{own}/{it}").status != 404]
    assert [f"{own}/{it}" for it in served if not it.startswith("cache/")] == [data]
    assert all(f"-s{own.split('/')[-1]}-" in it for it in served if it.startswith("cache/"))
    other = others[1].split("/", 3)[3]
    for path in [
        "../catalog.sqlite",
        "%2e%2e/catalog.sqlite",
        f"data/../{other}",
        f"{metadata.split('/', 3)[3]}/../../{other}",
    ]:
        assert get(f"{own}/{path}").status == 404, path
    assert {get(data, method).status for method in ("PUT", "DELETE", "POST")} <= {403, 404, 405}


def test_a_key_cannot_be_altered_or_used_as_a_token(lake):
    table = catalog(lake.bob).load_table("ann.t")
    key, (_, _, private) = table.config["s3.access-key-id"], opened(lake, lake.ann, "ann.private")
    token, dataset, expires, acting, signature = key.split(".")
    altered = signed_with(".".join([token, private.split("/")[2], expires, acting, signature]))
    assert lake.nobody.ask("GET", private, headers=altered).status == 403
    own = table.metadata_location.removeprefix("s3:/")
    as_owner = ".".join([token, dataset, expires, b"ann".hex(), signature])
    assert [lake.nobody.ask("GET", own, headers=signed_with(it)).status for it in (key, as_owner)] == [200, 403]
    assert lake.nobody.ask("GET", "/api/v1/me", headers={"Authorization": f"Bearer {key}"}).status == 401


def test_ranges(lake):
    get, _, data = opened(lake, lake.bob, "ann.u")
    whole = get(data).body
    assert int(get(data, "HEAD").headers["Content-Length"]) == len(whole)
    assert [get(data, Range=f"bytes={it}").body for it in ("0-3", "-4", "9-")] == [b"PAR1", b"PAR1", whole[9:]]
    assert get(data, Range=f"bytes={len(whole)}-").status == 416


def test_unsharing_closes_a_table_and_what_is_derived_from_it(lake):
    tables = [opened(lake, lake.bob, name) for name in ("ann.t", "ann.d")]
    assert [get(path).status for get, *paths in tables for path in paths] == [200] * 4
    lake.ann.unshare("ann.t", "bob")
    try:
        assert [get(path).status for get, *paths in tables for path in paths] == [404] * 4
    finally:
        lake.ann.share("ann.t", "bob")


def test_a_key_ends_with_its_token(lake):
    token, bob = lake.bob.new_token()
    own, (get, _, data) = catalog(bob), opened(lake, bob, "ann.u")
    table = own.load_table("ann.u")
    lake.bob.api("DELETE", f"/tokens/{token}").ok()
    assert get(data).status == 403
    with pytest.raises(OSError, match="ACCESS_DENIED"):
        table.scan().to_arrow()
    with pytest.raises(UnauthorizedError):
        own.load_table("ann.u")
