"""Publishing a function: the script that is made of it, and `derive` and `transform` on a lake."""

import dataclasses
import datetime as dt
import enum
import functools
import os
import re
import runpy
import shutil
import subprocess
import sys
import typing
import xml.dom.minidom
from decimal import Decimal
from math import sqrt as root
from random import randint
from zoneinfo import ZoneInfo

import depot
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from conftest import ROOT, missing
from depot._script import script_of

FACTOR = 10


def times(n):
    return n * FACTOR


def doubled(function):
    @functools.wraps(function)
    def wrapper(*arguments, **named):
        return 2 * function(*arguments, **named)

    return wrapper


class Colour(enum.Enum):
    RED = 1


@dataclasses.dataclass
class Box:
    n: int
    UNIT: typing.ClassVar[int] = FACTOR

    def grown(self):
        return Crate(times(self.n) + self.UNIT)


class Crate(Box):
    pass


def loaded(function):
    namespace = {"__name__": __name__}
    exec(compile(script_of(function), "transform.py", "exec", dont_inherit=True), namespace)  # noqa: S102
    return namespace["transform"]


def python(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env={**os.environ, **environment}, stdout=subprocess.PIPE, check=True).stdout


@pytest.fixture
def lake(cli):
    if not shutil.which("bwrap"):
        missing("bubblewrap is not installed")
    with depot.open(cli.path) as lake:
        lake.write("t", {"n": [1, 2]})
        yield lake


def test_the_script_runs_alone():
    add, sub = lambda n: n + 1, lambda n: n - 1
    if sys.version_info < (3, 11):
        add = sub = abs

    def f():
        # A comment.
        text = xml.dom.minidom.parseString("""<a>
        </a>""").firstChild.firstChild.data
        return [Box(1).grown().n, Colour.RED.name, root(4), randint(3, 3), add(1), sub(1), text]

    script = script_of(f)
    assert "def transform():\n    # A comment." in script and "pandas" not in script
    assert python("-c", script + "print(transform())").decode().strip() == str(f())


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 1.5, float("-inf"), 1j, b"\0", "é'\n", (1,), (), {"a": {1, 2}}, set(), frozenset("ab"), range(3)],
        [dt.date(2024, 1, 2), dt.timedelta(days=-1), dt.time(1, tzinfo=dt.timezone(dt.timedelta(hours=1)))],
        [dt.datetime(2024, 1, 2, tzinfo=ZoneInfo("UTC")), Decimal("1.10"), re.compile("a", re.IGNORECASE), int, root],
        pa.schema({"a": pa.list_(pa.date32()), "b": pa.decimal128(5, 2), "c": pa.timestamp("us", "UTC")}),
    ],
)
def test_constants(value):
    assert loaded(lambda: value)() == value


def test_defaults_annotations_decorators_and_recursion():
    step, Local = 1, list[pd.DataFrame]

    @doubled
    def f(n: Local, by=step, *, scale=times, rows: pa.Table = None) -> pa.Table:
        return scale(by) if n == 0 else f(n - 1)

    step = 2
    assert loaded(f)(2) == f(2) == 80
    assert typing.get_type_hints(loaded(f), {"Local": Local, "pa": pa})["return"] is pa.Table
    assert "import pyarrow as pa" in script_of(f)


@pytest.mark.parametrize("value", [pd.DataFrame(), {"a": [pa.table({})]}, sys.stdin, eval("lambda: 1"), Box(1)])
def test_what_cannot_be_copied_is_named(value):
    with pytest.raises(depot.InvalidError, match="`value`.*as an input"):
        script_of(lambda: value)
    with pytest.raises(depot.InvalidError, match="`value`.*as an input"):
        script_of(lambda given=value: given)


def test_names_that_are_unclear():
    def adder(n):
        return lambda: n

    one, two = adder(1), adder(2)
    with pytest.raises(depot.InvalidError, match="`n` would mean two"):
        script_of(lambda: one() + two())
    with pytest.raises(depot.InvalidError, match="`absent`, which is not defined"):
        script_of(lambda: absent)  # noqa: F821


def test_a_notebook_gives_the_same_script_each_time(tmp_path):
    cells = [
        "import dataclasses, pyarrow as pa, pyarrow.compute\nfrom depot._script import script_of\nWORDS = set('abcdef')",
        "@dataclasses.dataclass\nclass Point:\n    x: int = 1",
        "@dataclasses.dataclass\nclass Point:\n    x: int = 2",
        "class lake:\n    transform = lambda f: print(script_of(f)) or f",
        *["@lake.transform\ndef f(n):\n    return f(0) if n else pa.compute.add(Point().x, len(WORDS))"] * 2,
    ]
    program = f"""from IPython import InteractiveShell
for cell in {cells!r}: InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()"""
    first, second = (python("-c", program, PYTHONHASHSEED=seed, IPYTHONDIR=str(tmp_path)) for seed in "12")
    script = first[: len(first) // 2]
    assert first == second == script * 2
    assert python("-c", script + b"print(transform(1))") == b"8\n"


def test_publishing_again_makes_a_version_only_for_a_change(lake, cli):
    for factor, versions in [(2, 1), (2, 1), (3, 2)]:

        @lake.transform
        def scaled(t, factor=factor):
            return {"n": pc.multiply(t.read_all()["n"], factor)}

        assert cli.json("show", "scaled")[0]["version"] == versions
        assert cli.rows("SELECT sum(n) FROM scaled") == [(3 * factor,)]
    assert lake.transform("other")(scaled) is scaled


def test_options(lake, cli):
    @lake.transform("d", inputs={"rows": "t"}, refs="strong", max_staleness=dt.timedelta(minutes=10), volatile=True)
    def f(rows):
        return rows

    (shown,) = cli.json("show", "d")
    assert (shown["refs"], shown["max_staleness"], shown["volatile"]) == ("strong", "10m", True)
    assert "lake" not in shown["python"]
    assert lake.read("d").to_list() == lake.read("t").to_list()


def test_a_file_in_a_transaction(lake, tmp_path):
    (tmp_path / "f.py").write_text("\ufeffdef transform(**given):\n    return given['t']\n", encoding="utf-8")
    with lake.transaction() as transaction:
        transaction.derive("a", python=tmp_path / "f.py", inputs="t")
        transaction.derive("b", python=str(tmp_path / "f.py"), inputs=["t", "a"], max_staleness="1h")
    assert lake.read("b").to_list() == lake.read("t").to_list()


def test_wrong_arguments(lake, tmp_path):
    for arguments, message in [
        ({}, "exactly one"),
        ({"sql": "FROM t", "python": times}, "exactly one"),
        ({"sql": "FROM t", "inputs": "t"}, "`python` only"),
        ({"sql": "FROM t", "max_staleness": dt.timedelta(-1)}, "not negative"),
        ({"python": tmp_path / "absent.py"}, "cannot read"),
        ({"python": "def transform():\n    pass"}, "path of a file"),
        ({"python": times, "inputs": {"n": pa.table({})}}, "names of datasets"),
        ({"python": Box(1).grown}, "plain function"),
    ]:
        with pytest.raises(depot.InvalidError, match=message):
            lake.derive("d", **arguments)


def test_the_example_in_the_manual(lake, tmp_path):
    """It is fenced as `py`, since the other examples run under `python -c`, which keeps no source."""
    (example,) = re.findall(r"^```py\n(.*?)^```", (ROOT / "docs/python.md").read_text(), re.DOTALL | re.MULTILINE)
    (tmp_path / "example.py").write_text(example)
    lake.write("sales", {"amount": [10, 6, 7]})
    runpy.run_path(str(tmp_path / "example.py"), {"lake": lake})
