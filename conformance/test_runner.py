"""The independent reader passes, and the runner catches readers that are wrong."""

import json
import sys
import uuid
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
import run
from malformed import MUTATIONS
from model import decimal, list_of, map_of, struct
from reader import Refused, Storage
from values import TYPE_NAMES, Json, Mismatch, compare, type_names

HERE = Path(__file__).resolve().parent
LAKES = HERE / "lakes"
UUID = uuid.UUID("00112233-4455-6677-8899-aabbccddeeff")

ALTERED_READER = """
import os, re, sys, time
from pathlib import Path
sys.path.insert(0, {here!r})
import pyarrow as pa
import reader
from protocol import serve

def read(dataset, version):
    return reader.Storage(Path(sys.argv[1]) / "storage").read(dataset, version)
right = read
{change}
serve(read)
"""
NEVER_REFUSES = """
def read(dataset, version):
    try:
        return right(dataset, version)
    except reader.Refused:
        return pa.table({})
"""
IGNORES_DELETES = """
def read(dataset, version):
    table = right(dataset, version)
    return right(dataset, 2) if table.num_rows < 8 else table
"""
MATCHES_BY_NAME = """
def by_name(wanted, stored, arrays, rows):
    found = {field.name: array for field, array in zip(stored, arrays)}
    return [reader.fit(f, found[f["name"]]) if f["name"] in found else reader.initial_default(f, rows) for f in wanted]
reader.fit_fields = by_name
"""
SORTS_BEFORE_THE_LIMIT = """
columns = reader.Storage._columns
def sort_first(self, file, limit, fields):
    if file.get("target") is None:
        return columns(self, file, limit, fields)
    return [columns(self, file, file["stats"]["rows"], fields)[0].sort().slice(0, limit)]
reader.Storage._columns = sort_first
"""
NO_DEFAULTS = "reader.initial_default = lambda field, rows: pa.nulls(rows, reader.arrow_field(field).type)"


def run_altered(change: str, *options: str) -> int:
    program = ALTERED_READER.format(here=str(HERE), change=change)
    return run.main(["--lacks", "catalog,compute", *options, "--", sys.executable, "-c", program])


def test_the_independent_reader_passes(capsys: pytest.CaptureFixture[str]) -> None:
    status = run.main(["--lacks", "catalog,compute", "--", sys.executable, str(HERE / "readers" / "storage.py")])
    output = capsys.readouterr().out
    assert status == 0, output
    assert "skipped (catalog: " in output


def test_the_independent_reader_does_not_show_an_announced_version_as_empty() -> None:
    with pytest.raises(Refused, match="announced"):
        Storage(LAKES / "history" / "storage").read("main.totals")


def test_the_independent_reader_reads_the_workplace_but_for_its_raw_datasets() -> None:
    storage = Storage(LAKES / "workplace" / "storage")
    for case in json.loads((LAKES / "workplace" / "rows.json").read_bytes())["cases"]:
        compare(storage.read(case["dataset"]), case["columns"], case["rows"])
    with pytest.raises(Refused, match="raw"):
        storage.read("main.prices")


@pytest.mark.parametrize(
    ("change", "only", "complaint"),
    [
        (IGNORES_DELETES, "changes/main.deletes", "the rows differ"),
        (SORTS_BEFORE_THE_LIMIT, "changes/main.grown", "the rows differ"),
        (MATCHES_BY_NAME, "evolution/main.renames", "the rows differ"),
        (MATCHES_BY_NAME, "evolution/main.in_map", "the rows differ"),
        (NO_DEFAULTS, "evolution/main.float_defaults", "the rows differ"),
        ("read = lambda dataset, version: right(dataset, None)", "history/main.source", "the rows differ"),
        (NEVER_REFUSES, "malformed/missing_data_file", "must be refused"),
        (NEVER_REFUSES, "history/main.pinned", "must be refused"),
        ("reader.verify = lambda *_: None", "malformed/flipped_data_byte", "must be refused"),
        ("reader.verify = lambda *_: None", "malformed/flipped_byte_in_last_block", "must be refused"),
        ("reader.verify = lambda *_: None", "malformed/flipped_footer_byte", "must be refused"),
        ("reader.KEY = re.compile('.*')", "malformed/hostile_path", "must be refused"),
        ("reader.KEY = re.compile('.*')", "malformed/absolute_path", "must be refused"),
        ("sys.exit('no')", "types/main.empty", "refused: the reader ended with status 1: no"),
        ("sys.exit(0)", "malformed/unknown_format", "ended with status 0"),
        ("os.kill(os.getpid(), 9)", "malformed/unknown_format", "ended with status -9"),
        ("print('hello', flush=True)", "types/main.empty", "is not an answer"),
        ("print('{\"ok\": true}', flush=True); time.sleep(1); sys.exit()", "main.codec_lz4", "not an Arrow IPC stream"),
    ],
    ids=lambda value: value if "/" in value and "\n" not in value else "",
)
def test_a_wrong_reader_fails(change: str, only: str, complaint: str, capsys: pytest.CaptureFixture[str]) -> None:
    assert run_altered(change, "--only", only) == 1
    assert complaint in capsys.readouterr().out


def test_a_silent_reader_fails(capsys: pytest.CaptureFixture[str]) -> None:
    assert run_altered("time.sleep(60)", "--only", "malformed/unknown_format", "--timeout", "0.2") == 1
    assert "no answer" in capsys.readouterr().out


def test_what_read_prints_is_not_an_answer() -> None:
    change = "def read(*request):\n    os.write(1, b'noise\\n')\n    return right(*request)"
    assert run_altered(change, "--only", "types/main.empty") == 0


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ("def read(*_): raise ValueError('cannot carry rare_list')", 0),
        ("def read(*_): raise ValueError('cannot carry it')", 1),
        ("", 1),
    ],
)
def test_a_refused_type_needs_an_error_that_names_the_column(change: str, status: int) -> None:
    assert run_altered(change, "--refuses", "uint64", "--only", "types/main.inner_uint64") == status


def test_running_nothing_fails() -> None:
    assert run_altered("", "--only", "no such case") == 1


@pytest.mark.parametrize(
    ("kind", "expected", "array"),
    [
        ("int8", -1, pa.array([-1], pa.int32())),
        ("uint64", 2**64 - 1, pa.array([Decimal(2**64 - 1)], pa.decimal128(20, 0))),
        ("float32", "0.10000000149011612", pa.array([0.1], pa.float32())),
        ("float64", "nan", pa.array([float("nan")])),
        (decimal(9, 2), "-0.10", pa.array([Decimal("-0.1")], pa.decimal128(38, 10))),
        ("text", "a", pa.array(["a"]).dictionary_encode()),
        ("text", "a", pa.array(["a"], pa.string_view())),
        ("json", "{}", pa.array(["{}"], pa.json_())),
        ("binary", "00", pa.array([b"\0"], pa.large_binary())),
        ("uuid", str(UUID), pa.array([UUID.bytes], pa.uuid())),
        ("uuid", str(UUID), pa.array([UUID.bytes])),
        ("uuid", str(UUID), pa.array([str(UUID)])),
        ("time", 1, pa.array([1000], pa.time64("ns"))),
        ("timestamp_tz", -1, pa.array([-1000], pa.timestamp("ns", "Asia/Tokyo"))),
        (list_of("int8"), [1], pa.array([[1]], pa.large_list(pa.int64()))),
        (list_of("int8"), [1], pa.array([[1]], pa.list_view(pa.int64()))),
        (
            map_of("text", "int8"),
            [["a", 1], ["b", 2]],
            pa.array([[{"key": "b", "value": 2}, {"key": "a", "value": 1}]]),
        ),
    ],
)
def test_the_physical_type_does_not_matter(kind: Json, expected: Json, array: pa.Array) -> None:
    compare(pa.table({"c": array}), [{"name": "c", "type": kind}], [[expected]])


@pytest.mark.parametrize(
    ("kind", "expected", "array"),
    [
        ("int64", 1, pa.array([1.0])),
        ("int8", 1, pa.array([True])),
        ("int8", 1, pa.array([Decimal("1.5")])),
        ("int8", 1, pa.array([1, 1])),
        ("float64", "-0.0", pa.array([0.0])),
        ("float64", "nan", pa.array([None], pa.float64())),
        ("float32", "0.10000000149011612", pa.array([0.1])),
        (decimal(38, 0), "9" * 38, pa.array([Decimal("9" * 37 + "8")])),
        (decimal(9, 2), "0.10", pa.array([Decimal("0.101")])),
        ("text", "a", pa.array([b"a"])),
        ("timestamp_ns", 1001, pa.array([1], pa.timestamp("us"))),
        ("timestamp", 1, pa.array([1001], pa.timestamp("ns"))),
        ("timestamp", 1, pa.array([1], pa.timestamp("us", "UTC"))),
        ("timestamp_tz", 1, pa.array([1], pa.timestamp("us"))),
        (list_of("int8"), [], pa.array([None], pa.list_(pa.int8()))),
        (list_of("int8"), [1, 2], pa.array([[2, 1]])),
        (struct(a="int8"), None, pa.array([{"a": None}])),
        (struct(a="int8"), {"a": 1}, pa.array([{"b": 1}])),
    ],
)
def test_the_value_does(kind: Json, expected: Json, array: pa.Array) -> None:
    with pytest.raises(Mismatch):
        compare(pa.table({"c": array}), [{"name": "c", "type": kind}], [[expected]])


def test_columns_have_an_order() -> None:
    with pytest.raises(Mismatch):
        compare(pa.table({"b": [1], "a": [1]}), [{"name": name, "type": "int8"} for name in "ab"], [[1, 1]])


def test_the_cases_cover_every_type_need_and_mutation() -> None:
    suites = list(run.suites(LAKES))
    cases = [case for suite in suites for case in suite.cases]
    kinds = [column["type"] for case in cases for column in case.get("columns", [])]
    assert {name for kind in kinds for name in type_names(kind)} == set(TYPE_NAMES)
    assert {need for case in cases for need in case["needs"]} == set(run.NEEDS)
    assert {suite.mutation for suite in suites if suite.mutation} == set(MUTATIONS.values())
