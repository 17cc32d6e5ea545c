"""The pages of the manual, their fenced blocks, and how a reader runs those."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from dataclasses import dataclass

from conftest import ROOT, free_port
from service import eventually
from test_tutorial import steady

MANUAL = ["README.md", *sorted(str(it.relative_to(ROOT)) for it in ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^( *)```([^\n`]*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
# A command goes on past the end of a line inside quotes or after a backslash.
COMMAND = r"""(?:[^"'\\\n#]|(?<!\s)#|(?<=\s)#[^\n]*|\\.|"(?:[^"\\]|\\.)*"|'[^']*')+"""
# What a `sh` block may call, so that one which installs or builds something is never run by mistake.
PROGRAMS = r"(?:\w+=\$\()?(?:depot|depot-cluster|api|curl|export|printf|tail)[ (]"
# The commands that run until they are stopped, and what they log once they are ready.
STAYS = r"(?:depot (?:serve|worker|maintain|stream run)|depot-cluster|tail -f) ?(?!.*--once)"
STARTED = r"(?:serving|working on|maintaining|running the streams|scheduling at|executing at) .*\n"


@dataclass(frozen=True)
class Block:
    language: str
    code: str
    line: int
    heading: str
    # The file that it is, if the text before it ends with "as `NAME`:".
    file: str | None


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(text):
    for found in FENCE.finditer(text):
        before = text[: found.start()]
        headings = ["", *re.findall(r"^#+ (.+)", FENCE.sub("", before), re.MULTILINE)]
        file = re.search(r"\bas\s`([\w/-]+\.\w+)`:\s*\Z", before)
        yield Block(found[2], found[3], before.count("\n") + 1, headings[-1], file and file[1])


def commands(code):
    """Those of a shell script."""
    return re.findall(COMMAND, re.sub(r"^#.*", "", code, flags=re.MULTILINE), re.DOTALL)


def transcript(code):
    """Each command, and its output."""
    for entry in re.split(r"^\$ ", code, flags=re.MULTILINE)[1:]:
        yield re.fullmatch(rf"({COMMAND})\n(.*)", entry, re.DOTALL).groups()


class Reader:
    """Someone who follows a page in one shell, and gives each program that stays running a terminal of its own."""

    def __init__(self, blocks, folder):
        self.blocks, self.folder, self.running = list(blocks), folder, []
        # The page's addresses, and those on loopback that stand for them.
        self.addresses = {"127.0.0.1:8181": f"127.0.0.1:{free_port()}"}
        self.sql = "depot sql"
        self.state = folder / ".shell"
        self.state.touch()

    def local(self, code):
        code = re.sub(r"^depot serve(?!.*--listen)", r"\g<0> --listen 127.0.0.1:8181", code)
        code = re.sub("|".join(map(re.escape, self.addresses)), lambda it: self.addresses[it[0]], code)
        for scheme, host in re.findall(r"(?:(\w+)://(?:\w+@)?|--(?:listen|brokers) )([\w.-]+)", code):
            reached = os.environ.get("AWS_ENDPOINT", "") if scheme == "s3" else f"http://{host}:"
            assert reached.startswith("http://127.0.0.1:"), f"nothing on loopback stands for {host} in: {code}"
        return code

    def attempt(self, command, given=""):
        """Variables and functions last from one command to the next."""
        script = f". ./.shell\nset -a\ntrap '{{ export -p; declare -f; }} > {self.state}' EXIT\n{command}"
        shell = ["bash", "-eo", "pipefail", "-c", script]
        done = subprocess.run(shell, input=given, timeout=120, check=False, **self.options())
        return done.returncode, done.stdout

    def options(self, output=subprocess.PIPE):
        return {"cwd": self.folder, "stdout": output, "stderr": subprocess.STDOUT, "encoding": "utf-8"}

    def run(self, command, given=""):
        status, output = self.attempt(command, given)
        assert status == 0, f"{command}\n{given}\n{output}"
        return output

    def rows(self, query):
        return [tuple(row.values()) for row in json.loads(self.run("depot --format json sql", query))]

    def start(self, command):
        # The trap makes the shell outlast a signal to its group, and give the command's status.
        script = f"{self.state.read_text()}\ntrap : TERM\n{command}"
        log = self.folder / f".log-{len(self.running)}"
        with log.open("w") as file:
            options = {"stdin": subprocess.DEVNULL, "start_new_session": True, **self.options(file)}
            process = subprocess.Popen(["bash", "-c", script], **options)
        self.running.append((command, process, log))
        if "stream push" not in command:
            eventually(lambda: process.poll() is not None or re.search(STARTED, log.read_text()))
        assert process.poll() is None, f"{command}\n{log.read_text()}"

    def stop(self):
        """Each program must have kept running, and must stop cleanly."""
        while self.running:
            command, process, log = self.running[-1]
            assert process.poll() is None, f"{command}\n{log.read_text()}"
            os.killpg(process.pid, signal.SIGTERM)
            # A push says that its input was cut short.
            assert process.wait(60) == (130 if "stream push" in command else 0), f"{command}\n{log.read_text()}"
            self.running.pop()

    def kill(self):
        for _, process, _ in self.running:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def follow(self, until=None):
        """Runs the blocks up to a heading, or all that are left. Gives the output that the page does not show."""
        assert until is None or until in [it.heading for it in self.blocks], f"no block is under {until}"
        output = ""
        while self.blocks and self.blocks[0].heading != until:
            output += "".join(self.perform(self.blocks.pop(0)))
        return output

    def perform(self, block):
        if block.file:
            (self.folder / block.file).write_text(block.code)
        elif block.language == "sql":
            yield self.run(self.sql, block.code)
        elif block.language == "python":
            yield self.run(f"{shlex.quote(sys.executable)} -", self.local(block.code))
        elif block.language == "pycon":
            (self.folder / "session.txt").write_text(">>> import depot\n" + self.local(block.code))
            yield self.run(f"{shlex.quote(sys.executable)} -m doctest session.txt")
        elif block.language == "sh":
            for command in map(self.local, commands(block.code)):
                if re.match(STAYS, command):
                    self.start(command)
                else:
                    yield self.run(command)
        else:
            assert block.language == "console", block
            for command, shown in transcript(block.code):
                status, output = self.attempt(self.local(command))
                assert (status != 0, steady(output)) == ("Error: " in shown, steady(shown)), f"{command}\n{output}"


def runnable(block):
    if block.language == "sh":
        return all(re.match(PROGRAMS, it) for it in commands(block.code))
    if block.language == "console":
        return block.code.startswith("$ ")
    return bool(block.file) or block.language in ("sql", "python", "pycon")
