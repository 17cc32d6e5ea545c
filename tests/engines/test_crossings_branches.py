"""Incremental refresh on branches and across merges: which base it takes, and that its rows are right."""

import re

import pytest
from conftest import Cli

TABLES = """
    CREATE TABLE t AS SELECT value AS id, value % 4 AS k, value * 10 AS n FROM range(40);
    CREATE TABLE u AS SELECT value AS k, value + 100 AS weight FROM range(4)
"""
PARTS = {
    "kept": "SELECT id, n FROM t WHERE n % 20 = 0",
    "totals": "SELECT k AS id, sum(n) + max(n) + count(*) AS n FROM t GROUP BY k",
    "joined": "SELECT id, n + weight AS n FROM t JOIN u USING (k)",
}
REPORT = "SELECT id, sum(n) AS n FROM ({}) GROUP BY id".format(" UNION ALL ".join(f"FROM {it}" for it in PARTS))
VIEWS = {**PARTS, "report": REPORT}
FIRST, FULL = dict.fromkeys(VIEWS, 1), dict.fromkeys(VIEWS)

# Each side adds a group, takes a group's maximum away and moves a row between groups, and no row is changed by both.
ON_MAIN = "INSERT INTO t VALUES (50, 5, 20); DELETE FROM t WHERE id = 39; UPDATE t SET k = 1, n = 60 WHERE id = 2"
ON_SIDE = """
    INSERT INTO t VALUES (60, 6, 40), (61, 0, 7); DELETE FROM t WHERE id IN (38, 61);
    UPDATE t SET k = 3, n = 5 WHERE id = 4; INSERT INTO u VALUES (5, 1), (6, 2)
"""


class Branch(Cli):
    def __init__(self, main, name):
        super().__init__(main.path)
        self.name = name
        main("branch", "create", name)

    def __call__(self, *arguments):
        return super().__call__("--branch", self.name, *arguments)


@pytest.fixture
def main(cli):
    """Version 1 of each derived dataset is stored."""
    cli("sql", ";".join([TABLES, *(f"CREATE MATERIALIZED VIEW {name} AS {sql}" for name, sql in VIEWS.items())]))
    cli("config", "grace", "0s")
    cli("materialize", "report")
    return cli


def assert_right(cli, views=VIEWS):
    """The stored rows are those that the queries give from the tables alone."""
    everything = " UNION ALL ".join(f"SELECT '{name}' AS dataset, * FROM {name}" for name in views)
    definitions = ", ".join(f"{name} AS ({sql})" for name, sql in views.items())
    assert sorted(cli.rows(everything)) == sorted(cli.rows(f"WITH {definitions} {everything}"))


def refresh(cli, views=VIEWS):
    """For each dataset that had to be computed, the number of its base, or None if it was computed in full."""
    bases = {}
    for row in cli.json("materialize", "report"):
        base = int(re.search(r"@(\d+)", row["reason"])[1]) if row["mode"] == "incremental" else None
        bases[row["dataset"].removeprefix("main.")] = base
    assert_right(cli, views)
    return bases


def newest(cli):
    return dict(cli.rows("SELECT substr(dataset, 6), version FROM system.datasets WHERE kind = 'derived'"))


@pytest.mark.parametrize("inline_rows", ["0", "1000"])
def test_each_side_refreshes_from_its_own_results_before_and_after_a_merge(main, inline_rows):
    main("config", "inline_rows", inline_rows)
    side = Branch(main, "side")
    side("sql", ON_SIDE)
    assert refresh(side) == FIRST
    main("sql", ON_MAIN)
    assert refresh(main) == FIRST
    of_main, of_side = newest(main), newest(side)
    side("sql", "UPDATE t SET n = 80 WHERE id = 60")
    assert refresh(side) == of_side
    main("branch", "merge", "side")
    assert refresh(main) == of_main
    assert main.rows("SELECT id, n FROM kept WHERE id >= 38 ORDER BY id") == [(50, 20), (60, 80)]


def test_rows_that_came_by_a_merge_change_after_the_branch_is_collected(main):
    side = Branch(main, "side")
    side("sql", ON_SIDE)
    refresh(side)
    main("branch", "merge", "side")
    assert main.json("gc")[0]["collected"] > 0
    assert refresh(main) == FIRST
    merged = newest(main)
    main("sql", "DELETE FROM t WHERE id = 60; UPDATE t SET n = 20 WHERE id = 4")
    assert refresh(main) == merged
    main("check")


def test_a_branch_does_not_see_the_merge_of_another(main):
    first, second = Branch(main, "first"), Branch(main, "second")
    first("sql", ON_SIDE)
    second("sql", ON_MAIN)
    main("branch", "merge", "first")
    assert refresh(main) == FIRST
    merged, late = newest(main), Branch(main, "late")
    assert refresh(second) == FIRST
    main("branch", "merge", "second")
    assert refresh(main) == merged
    late("sql", "DELETE FROM t WHERE id = 60")
    assert refresh(late) == merged
    assert [it.rows("SELECT id FROM kept WHERE id >= 50 ORDER BY id") for it in (main, late)] == [[(50,), (60,)], []]


def test_a_version_that_was_only_announced_at_the_fork_is_computed_once_for_both(main):
    main("sql", ON_MAIN)
    side, forked = Branch(main, "side"), newest(main)
    assert refresh(side) == FIRST
    assert refresh(main) == {}
    for cli, change in [(side, ON_SIDE), (main, "DELETE FROM t WHERE id = 50")]:
        cli("sql", change)
        assert refresh(cli) == forked


def test_compaction_on_both_sides_costs_no_base(main):
    side = Branch(main, "side")
    for cli, change in [(side, ON_SIDE), (main, ON_MAIN)]:
        cli("sql", change)
        assert cli.json("compact", "t")[0]["files_read"] > 1
    main("gc")
    assert refresh(side) == FIRST
    main("branch", "merge", "side")
    main("gc")
    assert refresh(main) == FIRST


def test_an_evicted_base_is_lost_to_both_sides(main):
    side = Branch(main, "side")
    side("sql", ON_SIDE)
    main("sql", ON_MAIN)
    main("evict", "totals@1")
    # The report's own base is stored, but one of that base's inputs is not.
    assert refresh(side) == refresh(main) == {**FIRST, "totals": None, "report": None}
    stored = newest(main)
    main("branch", "merge", "side")
    assert refresh(main) == stored


def test_a_branch_falls_back_on_the_fork_when_its_own_result_is_evicted(main):
    side = Branch(main, "side")
    side("sql", ON_SIDE)
    refresh(side)
    for name in VIEWS:
        side("evict", name)
    main("gc")
    side("sql", ON_MAIN)
    assert refresh(side) == FIRST


def test_a_branch_holds_its_base_against_retention_and_eviction(main):
    main("config", "evict_after", "0s")
    for name in ["t", "u", *VIEWS]:
        main("retain", name, "--last", "1")
    side = Branch(main, "side")
    main("sql", ON_MAIN)
    refresh(main)
    main("gc")
    side("sql", ON_SIDE)
    assert refresh(side) == FIRST
    main("branch", "merge", "side")
    main("gc")
    assert [len(main.states(name)) for name in ("t", "report")] == [1, 1]
    assert refresh(main) == FULL
    main("check")


def test_a_dropped_branch_leaves_the_files_that_it_shared_with_its_base(main):
    side = Branch(main, "side")
    side("sql", ON_SIDE)
    assert refresh(side) == FIRST
    main("branch", "drop", "side")
    assert main.json("gc")[0]["files_deleted"] > 0
    assert refresh(main) == {}
    main("sql", ON_MAIN)
    assert refresh(main) == FIRST


def test_a_definition_from_a_branch_takes_no_base_of_the_old_one(main):
    side, views = Branch(main, "side"), {**VIEWS, "kept": "SELECT id, n FROM t WHERE n % 30 = 0"}
    side("derive", "kept", "--replace", "--sql", views["kept"])
    assert refresh(side, views) == {"kept": None, "report": 1}
    main("sql", ON_MAIN)
    assert refresh(main) == FIRST
    stored = newest(main)
    main("branch", "merge", "side")
    assert refresh(main, views) == {"kept": None, "report": stored["report"]}


def test_a_merged_restore_is_refreshed(main):
    main("sql", ON_MAIN)
    refresh(main)
    side, forked = Branch(main, "side"), newest(main)
    side("sql", "RESTORE TABLE t TO VERSION AS OF 1")
    main("sql", "INSERT INTO t VALUES (70, 1, 20)")
    assert refresh(side) == forked
    main("branch", "merge", "side")
    assert refresh(main) == forked
    assert main.rows("SELECT id FROM t WHERE id > 38 ORDER BY id") == [(39,), (70,)]
