"""Runs the blocks of docs/tutorial.md in order, as they are written, and compares the output that the page shows."""

import os
import re
import subprocess
import sys

from conftest import ROOT

PAGE = (ROOT / "docs/tutorial.md").read_text()


def steps():
    """Each program of the page, with the output that is shown for it."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
    while blocks:
        language, code = blocks.pop(0)
        if language == "sh":
            yield ["sh", "-ec", code], ""
        elif language == "python":
            language, shown = blocks.pop(0)
            assert language == "text", f"no output follows:\n{code}"
            yield [sys.executable, "-c", code], shown
        else:
            assert language == "console" and code.startswith("$ "), f"cannot run:\n{code}"
            for entry in re.split(r"^\$ ", code, flags=re.MULTILINE)[1:]:
                # A command goes on past the end of a line inside double quotes.
                command, shown = re.fullmatch(r'((?:[^"\n]|"[^"]*")+)\n(.*)', entry, re.DOTALL).groups()
                yield ["sh", "-ec", command], shown


def steady(output):
    """Without the time, and the sizes of files, which depend on the release of the Parquet writer."""
    return re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+Z|\([\d.]+ K?B\)", "…", output)


def test_tutorial(tmp_path, monkeypatch):
    for name in ["DEPOT_LAKE", "DEPOT_BRANCH", "DEPOT_USER", "DEPOT_LOG"]:
        monkeypatch.delenv(name, raising=False)
    # The steps run in another folder, where relative entries would find nothing.
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(os.path.abspath, sys.path)))
    programs = list(steps())
    assert programs
    for program, shown in programs:
        done = subprocess.run(
            program, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", check=False
        )
        assert (done.returncode, steady(done.stdout)) == (0, steady(shown)), program[-1]
