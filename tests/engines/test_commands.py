"""What the command tells a person, and the spellings that it takes."""

import os
import subprocess
import zipfile

import pytest


def told(cli, *arguments, status=0):
    """What a command prints on standard error."""
    done = subprocess.run(["depot", "--lake", cli.path, *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done.stderr


def written(path, text):
    path.write_text(text)
    return path


@pytest.fixture
def stock(cli, tmp_path):
    """A lake with the table t."""
    cli("ingest", written(tmp_path / "first.csv", "id,n\n1,10\n2,20\n3,30\n4,40\n"), "--into", "t")
    return cli


@pytest.mark.parametrize(
    ("rows", "flags", "effect"),
    [
        ("1,10\n2,21\n5,50\n", "--key id --delete-missing", "1 row added, 1 row changed, 2 rows removed"),
        ("1,10\n2,21\n", "--key id", "0 rows added, 1 row changed, 0 rows removed"),
        ("5,50\n", "--append", "1 row added, 0 rows changed, 0 rows removed"),
        ("5,50\n", "--replace", "1 row added, 0 rows changed, 4 rows removed"),
        ("1,10\n2,20\n3,30\n4,40\n", "--replace", "0 rows added, 0 rows changed, 0 rows removed"),
    ],
)
def test_a_dry_run_says_what_would_change(stock, tmp_path, rows, flags, effect):
    file = written(tmp_path / "next.csv", "id,n\n" + rows)
    assert effect in told(stock, "ingest", file, "--into", "t", "--dry-run", *flags.split())
    assert len(stock.states("t")) == 1


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_a_merge_conflict_names_a_row(cli, key):
    cli("sql", f"CREATE TABLE t (code VARCHAR {key}, n INT); INSERT INTO t VALUES ('a', 1), ('b', 2), ('c', 3)")
    cli("branch", "create", "side")
    cli("--branch", "side", "sql", "UPDATE t SET n = 0")
    cli("sql", "DELETE FROM t WHERE n > 1")
    [(first,)] = cli.rows("SELECT min(_row_id) FROM table_changes('t', 3)")
    row = "code = 'b'" if key else f"_row_id = {first}"
    assert f"the same 2 rows, such as ({row})" in told(cli, "branch", "merge", "side", status=3)


def zipped(path, entries):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return path


def test_a_zip_is_read_as_its_one_file_of_rows(cli, tmp_path):
    (folder := tmp_path / "in").mkdir()
    entries = {"d/": "", "d/a.csv": "id,n\n1,2\n", "__MACOSX/d/._a.csv": "\0", "terms.pdf": "%PDF"}
    archive = zipped(folder / "a.csv.zip", entries)
    assert 'left out "terms.pdf"' in told(cli, "ingest", archive, "--into", "t")
    assert [(it["file"], it["bytes"]) for it in cli.json("sources", "t")] == [("a.csv.zip", archive.stat().st_size)]
    written(folder / "notes.md", "Notes")
    assert 'left out "notes.md": a folder gives' in told(cli, "ingest", folder, "--into", "t", "--append")
    assert cli.rows("FROM t") == [(1, 2), (1, 2)]


def test_a_zip_of_several_files_or_of_too_much_is_refused(cli, tmp_path):
    several = zipped(tmp_path / "two.zip", {"a.csv": "n\n1\n", "b.csv": "n\n2\n"})
    assert 'several files: "a.csv", "b.csv"' in told(cli, "ingest", several, "--into", "t", status=1)
    large = zipped(tmp_path / "large.zip", {"a.csv": b"1" * (257 << 20)})
    assert "--max-expansion" in told(cli, "ingest", large, "--into", "t", status=1)


def test_na_that_stays_text_is_told(cli, tmp_path):
    file = written(tmp_path / "a.csv", "id,zone,land\n1,Europe/Stockholm,SE\n2,NA,NA\n")
    assert '"NA" stays text in "zone"; --null NA' in told(cli, "ingest", file, "--into", "t")
    assert "stays text" not in told(cli, "ingest", file, "--into", "u", "--null", "NA")


def test_errors_say_what_to_do(stock, tmp_path):
    stock("sql", "INSERT INTO t VALUES (1, 11); ALTER TABLE t ADD COLUMN arr_delay INT")
    file = written(tmp_path / "next.csv", "id,n\n1,12\n")
    repeated = told(stock, "ingest", file, "--into", "t", "--key", "id", status=1)
    assert "main.t already has several rows with the key (id = 1)\nHint: give a key" in repeated
    assert "(did you mean t.arr_delay?)" in told(stock, "sql", "SELECT arr_dealy FROM t", status=1)
    assert "did you mean" not in told(stock, "sql", "SELECT m FROM t", status=1)
    assert "`depot sql 'CREATE SCHEMA NAME'`" in told(stock, "ingest", file, "--into", "other.t", status=1)
    stock("retain", "t", "--last", "1")
    stock("gc", "--grace", "0s")
    assert "main.t@2 has been collected" in told(stock, "sql", "FROM t@2", status=1)


def test_show_spells_the_decimal_mark_as_the_help_does(cli, tmp_path):
    cli("ingest", written(tmp_path / "a.csv", "id;price\n1;2,5\n"), "--into", "t")
    assert "--decimal comma" in cli("show", "t")


def test_an_ingest_by_key_is_an_upsert(stock, tmp_path):
    [done] = stock.json("ingest", written(tmp_path / "next.csv", "id,n\n1,11\n5,50\n"), "--into", "t", "--key", "id")
    assert done == {"version": 2, "added": 1, "changed": 1, "removed": 0, "rejected": 0, "dataset": "main.t"}
    assert [it["operation"] for it in stock.json("versions", "t")] == ["create", "upsert"]
    assert stock.json("publish", "delta", "t", tmp_path / "out")[0]["dataset"] == "main.t"


def test_add_and_create_stand_for_each_other(cli):
    for command in ["user create ann", "org create acme", "branch add side"]:
        cli(*command.split())
    for command in ["blueprint create", "stream add", "token add"]:
        assert "Usage:" in cli(*command.split(), "--help")


@pytest.mark.parametrize(
    ("name", "flags", "words"),
    [
        ("unstored", "--stored --evict-after bogus", "bogus"),
        ("unstored", "--stored --compaction auto", "never compacted"),
        ("unstored", "--stored --evict-after 1h --branch side", "on a branch"),
        ("scheduled", "--virtual --evict-after 1h", "virtual and have a schedule"),
        ("plain", "--virtual --max-staleness 1h", "virtual and have a schedule"),
    ],
)
def test_a_refused_policy_changes_nothing(stock, name, flags, words):
    stock(
        "derive",
        name,
        "--sql",
        "FROM t",
        *{"unstored": ["--virtual"], "scheduled": ["--max-staleness", "1h"]}.get(name, []),
    )
    stock("branch", "create", "side")

    def policies():
        return [stock.json("--branch", on, "policy", name) for on in ("main", "side")]

    before = policies()
    assert words in told(stock, "policy", name, *flags.split(), status=1)
    assert policies() == before


def test_a_schedule_comes_and_goes_with_a_switch(stock):
    stock("derive", "d", "--sql", "FROM t", "--virtual")
    [stored] = stock.json("policy", "d", "--stored", "--max-staleness", "1h", "--evict-after", "2h")
    assert [stored[it] for it in ("virtual", "max_staleness", "evict_after")] == [False, "1h", "2h"]
    [virtual] = stock.json("policy", "d", "--virtual", "--max-staleness", "none", "--store-after-reads", "3")
    assert virtual == {**stored, "virtual": True, "max_staleness": None, "store_after_reads": 3}
    assert stock.json("policy", "d") == [virtual]


def test_retain_alone_shows_and_unpin_takes_a_label_in_the_name(stock):
    assert stock.json("retain", "t", "--last", "2") == stock.json("retain", "t")
    stock("pin", "t", "--label", "paper")
    assert "NAME@label" in told(stock, "unpin", "t", status=2)
    stock("unpin", "t@paper")
    assert stock.json("pins") == []


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish", "elvish", "powershell"])
def test_completions_need_no_lake_and_no_reader(shell, tmp_path):
    command = ["depot", "--lake", tmp_path / "none", "completions", shell]
    assert "delete-missing" in subprocess.check_output(command, text=True)
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
