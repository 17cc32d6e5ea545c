"""Run a reader against the golden and the malformed lakes. The README describes the protocol."""

import argparse
import json
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from malformed import MUTATIONS, Copy, Mutation
from values import TYPE_NAMES, Json, Mismatch, compare, type_names

NEEDS = ("catalog", "compute", "checksums", "metadata", "counts", "positions", "branches")


@dataclass
class Suite:
    """A golden lake, perhaps with a mutation, and the cases to read from it."""

    name: str
    source: Path
    cases: list[Json]
    mutation: Mutation | None = None

    def label(self, case: Json) -> str:
        version = "" if case["version"] is None else f"@{case['version']}"
        return f"{self.name}/{case['dataset']}{version}"


def suites(lakes: Path) -> Iterator[Suite]:
    golden = {path.parent.name: json.loads(path.read_bytes())["cases"] for path in sorted(lakes.glob("*/cases.json"))}
    for name, cases in golden.items():
        yield Suite(name, lakes / name, cases)
    for name, mutation in MUTATIONS.items():
        for case in golden.get(mutation.lake, []):
            if (case["dataset"], case["version"]) == (mutation.dataset, None):
                refusal = {} if mutation.harmless else {"refuse": mutation.apply.__doc__}
                group = "harmless" if mutation.harmless else "malformed"
                changed = case | refusal | {"needs": mutation.needs}
                yield Suite(f"{group}/{name}", lakes / mutation.lake, [changed], mutation)


class Reader:
    """The process that reads one lake."""

    def __init__(self, command: Sequence[str], lake: Path, timeout: float) -> None:
        self.timeout = timeout
        self.log = lake.with_name("stderr")
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [*command, str(lake)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log
            )
        self.lines: queue.Queue[bytes] = queue.Queue()
        self.answered = False
        self.refusal: str | None = None
        self.broken = False
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                self.lines.put(line)
        self.lines.put(b"")

    def ask(self, case: Json, out: Path) -> str | None:
        """Have a case's rows written to `out`. Gives the reader's message if it refuses."""
        if self.refusal is not None:
            return self.refusal
        if self.broken:
            raise Mismatch("the reader broke down in an earlier case")
        assert self.process.stdin
        request = {"dataset": case["dataset"], "version": case["version"], "out": str(out)}
        with suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps(request).encode() + b"\n")
            self.process.stdin.flush()
        self.broken = True
        try:
            line = self.lines.get(timeout=self.timeout)
            status = None if line else self.process.wait(self.timeout)
        except (queue.Empty, subprocess.TimeoutExpired):
            self.process.kill()
            raise Mismatch(f"no answer within {self.timeout:g} seconds") from None
        if status is not None:
            message = f"the reader ended with status {status}: {self.log.read_text(errors='replace')[-2000:].strip()}"
            if status <= 0 or self.answered:
                raise Mismatch(message)
            self.refusal = message
            return message
        answer = None
        result: str | None
        with suppress(ValueError):
            answer = json.loads(line)
        match answer:
            case {"error": str(error)}:
                result = error
            case {"ok": True}:
                result = None
            case _:
                raise Mismatch(f"{line[:200]!r} is not an answer")
        self.answered, self.broken = True, False
        return result

    def close(self) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        try:
            self.process.wait(self.timeout)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


def check(case: Json, reader: Reader, out: Path, refuses: set[str]) -> None:
    """Raise `Mismatch` unless the reader does what a case asks."""
    error = reader.ask(case, out)
    if "refuse" in case:
        if error is None:
            raise Mismatch(f"it was read, but must be refused: {case['refuse']}")
    elif names := [column["name"] for column in case["columns"] if type_names(column["type"]) & refuses]:
        if error is None or reader.refusal is not None or not any(name in error for name in names):
            raise Mismatch(f"expected an error that names one of {names}, but got {error or 'rows'}")
    elif error is not None:
        raise Mismatch(f"refused: {error}")
    else:
        try:
            table = pa.ipc.open_stream(out.read_bytes()).read_all()
        except (OSError, pa.ArrowException) as problem:
            raise Mismatch(f"the result is not an Arrow IPC stream: {problem}") from None
        compare(table, case["columns"], case["rows"])


def run_suite(suite: Suite, cases: list[Json], arguments: argparse.Namespace) -> int:
    """Read cases from a scratch copy of their lake. Prints the failures, and gives their number."""
    failures = 0
    with tempfile.TemporaryDirectory(prefix="depot-conformance-") as scratch:
        lake = Path(scratch) / "lake"
        shutil.copytree(suite.source, lake, ignore=shutil.ignore_patterns("cases.json"))
        if suite.mutation:
            suite.mutation.apply(Copy(lake, suite.mutation.dataset))
        reader = Reader(arguments.command, lake, arguments.timeout)
        try:
            for number, case in enumerate(cases):
                try:
                    check(case, reader, Path(scratch) / f"{number}.arrow", arguments.refuses)
                except Mismatch as mismatch:
                    failures += 1
                    print(f"FAIL {suite.label(case)}: {mismatch}".replace("\n", "\n    "), flush=True)
        finally:
            reader.close()
    return failures


def some_of(known: Sequence[str]) -> Callable[[str], set[str]]:
    def parse(text: str) -> set[str]:
        words = set(text.split(",")) - {""}
        if unknown := words - set(known):
            raise argparse.ArgumentTypeError(f"{', '.join(sorted(unknown))} is not among {', '.join(known)}")
        return words

    return parse


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lacks", type=some_of(NEEDS), default="", help=f"skip what needs any of: {','.join(NEEDS)}")
    parser.add_argument("--refuses", type=some_of(TYPE_NAMES), default="", help="the types that the reader refuses")
    parser.add_argument("--only", default="", metavar="WORD", help="run the cases whose label has this text")
    parser.add_argument("--timeout", type=float, default=120, help="the seconds to wait for each answer")
    parser.add_argument("--lakes", type=Path, default=Path(__file__).parent / "lakes", help="the folder of lakes")
    parser.add_argument("command", nargs="+", help="after --, the reader; it gets a lake's folder as last argument")
    arguments = parser.parse_args(argv)
    if not shutil.which(arguments.command[0]):
        parser.error(f"cannot run {arguments.command[0]}")

    ran = failed = 0
    skipped: Counter[str] = Counter()
    for suite in suites(arguments.lakes):
        cases = []
        for case in suite.cases:
            if arguments.only in suite.label(case):
                if lacking := arguments.lacks.intersection(case["needs"]):
                    skipped[min(lacking)] += 1
                else:
                    cases.append(case)
        if cases:
            ran += len(cases)
            failed += run_suite(suite, cases, arguments)
    reasons = ", ".join(f"{need}: {count}" for need, count in sorted(skipped.items()))
    print(f"{ran - failed} passed, {failed} failed, {skipped.total()} skipped" + (f" ({reasons})" if reasons else ""))
    if not ran:
        print("No case was run")
    return 1 if failed or not ran else 0


if __name__ == "__main__":
    sys.exit(main())
