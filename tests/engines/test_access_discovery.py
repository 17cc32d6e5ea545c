"""Discovery tells a stranger nothing of a private dataset, even once its findings are stored."""

import json
import re
from types import SimpleNamespace

import pytest
from service import MARK, QUIET, assert_as_if_absent, new_lake, operator_token, serving

ROWS = "SELECT value AS order_id, 'city ' || (value % 50) AS city, 1000.0 / (value + 1) AS price"
PUBLIC = f"CREATE TABLE ann.open AS {ROWS} FROM range(200)"
# They join with the public table, match its words, are derived from it, or would change its affinities.
PRIVATE = f"""
    CREATE TABLE ann.hush_table AS {ROWS}, 'hush_value' AS hush_column, 'city ' || (value % 7) AS town FROM range(150);
    COMMENT ON TABLE ann.hush_table IS 'hush_comment on each city';
    CREATE MATERIALIZED VIEW ann.hush_stored AS SELECT * FROM ann.open; SELECT * FROM ann.hush_stored;
    CREATE MATERIALIZED VIEW ann.hush_unstored AS SELECT city FROM ann.open;
    CREATE TABLE ann.hush_words AS SELECT * FROM (VALUES ('city', 'place'), ('price', 'place')) t(term, concept);
    CREATE TABLE ann.vocabulary CLONE ann.hush_words
"""
NAMING = ["profile", "summary", "related", "suggest", "outliers", "kmeans"]


def pipeline(*primitives):
    def table(keys):
        return "[[primitive]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())

    return "".join(map(table, primitives))


# What a stranger may ask. The first argument is the one that SQL takes by position.
OPEN = {
    **{name: [{"dataset": "ann.open"}] for name in NAMING},
    "related": [
        {"dataset": name, **more}
        for name in ("ann.open", "eve.own")
        for more in ({"limit": 1}, {"datasets": True}, {"min_joinability": 0, "min_affinity": 0})
    ],
    "search": [{"words": it} for it in ["hush", "hush_value", "town", "city", "ann"]] + [{"words": "city", "limit": 1}],
    "related_graph": [{}, {"datasets": True}, {"min_joinability": 0, "min_affinity": 0}],
    "pipeline": [{"text": pipeline({"run": "search", "words": "city"}, {"run": "related", "dataset": "eve.own"})}],
}


def by_route(who, primitive, arguments):
    return who.api("POST", f"/discover/{primitive}", {"arguments": arguments})


def by_sql(who, primitive, arguments):
    def argument(name, value):
        constant = f"'{value}'" if isinstance(value, str) else json.dumps(value)
        return constant if name in ("dataset", "words", "text") else f'"{name}" => {constant}'

    return who.sql(f"SELECT * FROM {primitive}({', '.join(argument(*it) for it in arguments.items())})")


def findings(who, ask, primitive):
    """Without what changes by asking, or when a table's rows are published."""
    rows = [ask(who, primitive, arguments).ok() for arguments in OPEN[primitive]]
    moving = ("step", "seconds", "recent_reads", "bytes")
    return [sorted(json.dumps({key: it[key] for key in it if key not in moving}) for it in each) for each in rows]


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    """`before` has what Eve found while the lake had nothing private."""
    cli = new_lake(tmp_path_factory.mktemp("discovery"))
    with serving(cli, *QUIET) as server:
        operator = server.caller(operator_token(cli))
        ann, bob, eve = map(operator.add_user, ["ann", "bob", "eve"])
        ann.sql(PUBLIC).ok()
        ann.share("ann.open", public=True)
        eve.sql(f"CREATE TABLE eve.own AS {ROWS} FROM range(100)").ok()
        for name in ("ann.open", "eve.own"):
            for primitive in ("profile", "related"):
                by_route(eve, primitive, {"dataset": name}).ok()
        before = {primitive: findings(eve, by_route, primitive) for primitive in OPEN}
        ann.sql(PRIVATE).ok()
        operator.sql("CREATE TABLE main.vocabulary CLONE ann.hush_words").ok()
        for name in ("ann.hush_table", "ann.hush_stored", "ann.open", "eve.own"):
            for primitive in ("profile", "related"):
                by_route(operator, primitive, {"dataset": name}).ok()
        yield SimpleNamespace(ann=ann, bob=bob, eve=eve, operator=operator, before=before)


def test_every_primitive_is_asked(lake):
    operation = lake.eve.api("GET", "/openapi.json").ok()["paths"]["/discover/{primitive}"]["post"]
    described = re.findall("`(.*?)`", operation["parameters"][0]["schema"]["description"])
    known = by_route(lake.eve, "other", {}).json["error"]["message"].split("there are ")[1].split(", ")
    assert set(described) == set(OPEN) == {*known, "pipeline"} - {"materialize"}


@pytest.mark.parametrize("ask", [by_route, by_sql])
@pytest.mark.parametrize("primitive", OPEN)
def test_private_datasets_change_nothing_that_a_stranger_finds(lake, ask, primitive):
    assert any(lake.before[primitive])
    assert findings(lake.eve, ask, primitive) == lake.before[primitive]


@pytest.mark.parametrize("primitive", ["summary", "related", "suggest", "search", "related_graph", "pipeline"])
def test_the_operator_finds_them(lake, primitive):
    assert MARK in str(findings(lake.operator, by_route, primitive))


@pytest.mark.parametrize("ask", [by_route, by_sql])
@pytest.mark.parametrize("primitive", NAMING)
def test_a_private_dataset_is_not_there(lake, ask, primitive):
    assert ask(lake.ann, primitive, {"dataset": "ann.hush_table"}).status == 200
    for end in ["_table", "_table@1", "_table@9", "_stored", "_unstored"]:
        assert_as_if_absent(lambda start, end=end: ask(lake.eve, primitive, {"dataset": start + end}))
    assert ask(lake.eve, primitive, {"dataset": "ann.hush_table"}).error == (404, "NotFound")


@pytest.mark.parametrize("ask", [by_route, by_sql])
def test_nor_is_it_there_for_a_vocabulary_or_a_pipeline(lake, ask):
    def requests(start):
        yield "related", {"dataset": "eve.own", "vocabulary": f"{start}_words"}
        yield "related_graph", {"vocabulary": f"{start}_words"}
        for primitive in [*NAMING, "materialize"]:
            yield "pipeline", {"text": pipeline({"run": primitive, "dataset": f"{start}_unstored"})}

    for private, absent in zip(requests("ann.hush"), requests("ann.void"), strict=True):
        answers = {"ann.hush": ask(lake.eve, *private), "ann.void": ask(lake.eve, *absent)}
        assert_as_if_absent(answers.get)
        assert answers["ann.hush"].status in (400, 404), private
    assert [it["state"] for it in lake.ann.api("GET", "/datasets/ann.hush_unstored/versions").ok()] == ["announced"]


def test_a_summary_counts_only_a_readers_own_reads(lake):
    def readers(who):
        return by_route(who, "summary", {"dataset": "ann.open"}).ok()[0]["recent_readers"]

    assert readers(lake.eve) == 1 < readers(lake.ann)


def test_stored_findings_close_with_an_input(lake):
    lake.ann.share("ann.hush_table", "bob")
    lake.bob.sql(
        "CREATE MATERIALIZED VIEW bob.made AS SELECT city, price, hush_column AS word FROM ann.hush_table"
    ).ok()
    lake.bob.api("POST", "/datasets/bob.made/materialize", {}).ok()
    wide = [("search", {"words": "value"}), ("related", {"dataset": "ann.open"}), ("related_graph", {})]
    wide.append(("suggest", {"dataset": "ann.open"}))
    assert ["bob.made" in by_route(lake.bob, *it).text for it in wide] == [True] * 4
    lake.ann.unshare("ann.hush_table", "bob")
    for ask in (by_route, by_sql):
        assert [it for it in wide if re.search(f"made|{MARK}", str(ask(lake.bob, *it).ok()))] == []
        assert {ask(lake.bob, it, {"dataset": "bob.made"}).error for it in NAMING} == {(403, "Forbidden")}
