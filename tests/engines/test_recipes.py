"""Runs the recipes of docs/engines.md as they are written. Each gives the total of `totals`."""

import os
import re
import subprocess

import pytest
from clients import duck, served
from conftest import ROOT

PAGE = (ROOT / "docs/engines.md").read_text()
SECTIONS = dict(re.findall(r"^#+ (.+)\n((?:(?!^#+ ).*\n)*)", PAGE, re.MULTILINE))
RECIPES = ["DuckDB in Python", "Views", "The extension", "DuckDB", "PyIceberg and Polars", "Delta"]


def blocks(section):
    return re.findall(r"^```(\w+)\n(.*?)^```", SECTIONS[section], re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("section", RECIPES)
def test_recipe(section, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    os.symlink(os.environ["DEPOT_EXTENSION"], "depot.duckdb_extension")
    subprocess.run(["sh", "-ec", blocks("Other engines")[0][1]], check=True)
    with served("lake") as url:
        for language, code in blocks(section):
            code = code.replace("http://127.0.0.1:8181/iceberg", url)
            if language == "python":
                exec(code, {})  # noqa: S102
            elif language == "sql":
                code = re.sub(r"^\.read (.*)", lambda it: (tmp_path / it[1]).read_text(), code, flags=re.MULTILINE)
                print(duck("httpfs", "avro", "iceberg", "delta", unsigned=True).execute(code).fetchall())
            elif language == "sh":
                subprocess.run(["sh", "-ec", code], check=True, stdout=subprocess.DEVNULL)
    printed = capsys.readouterr().out.splitlines()
    assert printed and all(re.findall(r"\d+", line) == ["22"] for line in printed), printed
