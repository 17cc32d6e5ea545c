"""Ingest and export, against files that other programs write and read, and against a bucket."""

import subprocess
from datetime import date

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest


def test_standard_input_and_output(cli):
    command = ["depot", "--lake", cli.path]
    subprocess.run([*command, "ingest", "-", "--into", "t"], input=b"a;b\n1;x\n", check=True)
    assert cli("export", "t", "-") == "a,b\n1,x\n"


def test_pyarrow_reads_and_writes_the_same_rows(cli, tmp_path):
    table = pa.table({"n": [1, None], "s": ["00501", ""], "d": [date(2012, 1, 3), None], "l": [[1.5], []]})
    pyarrow.feather.write_feather(table, tmp_path / "in.feather", compression="zstd")
    cli("ingest", tmp_path / "in.feather", "--into", "t")
    for name, read in [("a.parquet", pq.read_table), ("a.arrow", pyarrow.feather.read_table)]:
        cli("export", "t", tmp_path / name)
        assert read(tmp_path / name).to_pylist() == table.to_pylist()


def test_files_go_to_a_bucket_and_come_back(cli, s3):
    cli("sql", "CREATE TABLE t AS SELECT 1 AS n")
    for key in ("a b.csv", "deep/c.json.gz"):
        cli("export", "t", f"s3://lakes/files/{key}")
    for number, (url, rows) in enumerate([("files", 2), ("files/*.csv", 1), ("files/deep/c.json.gz", 1)]):
        assert cli.json("ingest", f"s3://lakes/{url}", "--into", f"u{number}")[0]["added"] == rows
    cli("ingest", "s3://lakes/files/", "--into", "r", "--raw")
    cli("export", "r", "s3://lakes/again/")
    cli("ingest", "s3://lakes/again", "--into", "v")
    assert cli.json("sources", "v") == cli.json("sources", "r") == cli.json("sources", "u0")
    with pytest.raises(RuntimeError, match="no files"):
        cli("ingest", "s3://lakes/absent.csv", "--into", "w")
