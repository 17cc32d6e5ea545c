"""Checks the manual's links, its index and its command lines."""

import functools
import os
import re
import shlex
import shutil
import subprocess
from collections import Counter
from urllib.parse import unquote

import pytest
from conftest import ROOT, missing
from manual import FENCE, MANUAL, blocks, read, transcript

SPECIFICATION = sorted(str(it.relative_to(ROOT)) for it in ROOT.glob("format-spec/*.md"))


def links(text):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", text))
    targets = re.findall(r"\]\(([^)\s]+)", prose) + re.findall(r"^\[[^]]+\]: +(\S+)", prose, re.MULTILINE)
    return [unquote(it) for it in targets if not re.match(r"[a-z]+:", it)]


def anchors(text):
    """Those that GitHub gives to the headings."""
    seen = Counter()
    for heading in re.findall(r"^#+ (.+)", FENCE.sub("", text), re.MULTILINE):
        words = re.sub(r"\]\([^)]*\)", "", heading).strip().lower()
        anchor = re.sub(r"[^\w -]", "", words).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = (ROOT / page).parent / path if path else ROOT / page
    return target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors(read(target)))


def scripts(text):
    """The shell commands of a page, with those in crontabs, systemd units and Kubernetes manifests."""
    for block in blocks(text):
        language, code = block.language, block.code
        if language in ("sh", "bash"):
            yield re.sub(r"<<'?(\w+)'?(.*\n)(?:.*\n)*?\1\n", r"\2", code)
        elif language == "console":
            yield from (command for command, _ in transcript(code))
        elif language == "crontab":
            yield from re.findall(r"^(?:[\d*/,-]+ +){5}(.*)", code, re.MULTILINE)
        elif language == "ini":
            yield from re.findall(r"^Exec\w+=(.*)", code, re.MULTILINE)
        elif language == "yaml":
            yield from (it.replace(", ", " ") for it in re.findall(r"command: \[(.*)\]", code))


def calls(text, program):
    """The arguments of each call of the program."""
    word = r"""(?:[^\s"'\\|&;<>()]|\\.|"(?:[^"\\]|\\.)*"|'[^']*')+"""
    for script in scripts(text):
        words = []
        for token in [*re.findall(rf"#[^\n]*|\d?[<>]+&?|[|&;()\n]|{word}", script.replace("\\\n", " ")), "\n"]:
            if token[0] not in "#|&;()\n":
                words += shlex.split(token)
                continue
            while words and re.match(r"\w+=|(exec|time|sudo|env)$", words[0]):
                words.pop(0)
            if words and os.path.basename(words[0]) == program:
                yield words[1:]
            words = []


@functools.cache
def usage(*command):
    """Its subcommands, and for each flag whether it takes a value."""
    text = subprocess.run([*command, "--help"], check=True, capture_output=True, encoding="utf-8").stdout
    listed = text.partition("\n\nUsage:")[2].partition("\n\n")[2] if "<COMMAND>" in text or "[COMMAND]" in text else ""
    flags = {}
    for short, long, value in re.findall(r"^  (?:(-\w), | {4})(--[\w-]+)( <)?", text, re.MULTILINE):
        flags[short] = flags[long] = bool(value)
    return re.findall(r"^  ([a-z][\w-]*)(?:  |$)", listed, re.MULTILINE), flags


def mistake(program, arguments):
    command, words = [program], iter(arguments)
    for word in words:
        subcommands, flags = usage(*command)
        if word == "--":
            break
        if re.match(r"--?[a-zA-Z]", word):
            flag, attached, _ = word.partition("=")
            if flag not in flags:
                return f"`{' '.join(command)}` has no {flag}"
            if flags[flag] and not attached:
                next(words, None)
        elif word in subcommands:
            command.append(word)
        elif subcommands and not re.match(r"\d?[<>]", word):
            return f"`{' '.join(command)}` has no command {word}"
    return None


@pytest.mark.parametrize("page", MANUAL + SPECIFICATION)
def test_links_resolve(page):
    assert [link for link in links(read(page)) if not resolves(page, link)] == []


def test_the_index_has_every_page():
    pages = {it.name for it in (ROOT / "docs").iterdir() if it.suffix in (".md", ".ipynb")}
    assert pages - {"README.md", *links(read("docs/README.md"))} == set()


@pytest.mark.parametrize("program", ["depot", "depot-cluster"])
def test_command_lines_are_real(program):
    found = [(page, arguments) for page in MANUAL for arguments in calls(read(page), program)]
    if not shutil.which(program):
        missing(f"{program} is not built")
    assert [f"{page}: {wrong}" for page, arguments in found if (wrong := mistake(program, arguments))] == []


@pytest.mark.parametrize(
    "block, wrong",
    [
        ("sh\ndepot --branch b sql 'SELECT 1 --no' # --nor", None),
        ("sh\nA=b depot frobnicate", "`depot` has no command frobnicate"),
        ("sh\ncat x | depot ingest - \\\n  --onto=t", "`depot ingest` has no --onto"),
        ("sh\nT=$(depot token make)", "`depot token` has no command make"),
        ('console\n$ depot sql "SELECT\n  1" --wrong\ndepot said', "`depot sql` has no --wrong"),
        ("yaml\ncommand: [depot, maintain, --twice]", "`depot maintain` has no --twice"),
    ],
)
def test_a_wrong_command_line_is_found(block, wrong):
    assert [mistake("depot", it) for it in calls(f"```{block}\n```", "depot")] == [wrong]
