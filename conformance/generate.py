"""Write the golden lakes that do not exist yet, with the `depot` program. One that exists is never touched."""

import argparse
import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from model import Lake
from recipes.changes import changes
from recipes.evolution import evolution
from recipes.history import history
from recipes.types import types
from recipes.unpublished import unpublished
from recipes.workplace import workplace
from values import Json

LAKES: list[Callable[[Lake], None]] = [types, changes, evolution, history, unpublished, workplace]


def format_cases(about: str, cases: list[Json]) -> str:
    """JSON with a line for each row, so that it can be read."""

    def text(value: Json) -> str:
        return json.dumps(value, ensure_ascii=False)

    def one(case: Json) -> str:
        if "rows" not in case:
            return text(case)
        head = text({key: case[key] for key in ("dataset", "version", "needs")}).removesuffix("}")
        rows = ",".join(f"\n  {text(row)}" for row in case["rows"])
        return f'{head},\n "columns": {text(case["columns"])},\n "rows": [{rows}]}}'

    return f'{{"about": {text(about)}, "cases": [\n' + ",\n".join(map(one, cases)) + "\n]}\n"


def write(build: Callable[[Lake], None], depot: Path, destination: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        lake = Lake(depot, Path(scratch) / "lake")
        build(lake)
        lake.flush()
        lake.query("PRAGMA wal_checkpoint(TRUNCATE)")
        for companion in lake.folder.glob("catalog.*"):
            if companion.name != "catalog.sqlite":
                companion.unlink()
        (lake.folder / lake.cases_file).write_text(format_cases(build.__doc__ or "", lake.cases), encoding="utf-8")
        local = [scratch, sys.prefix, f"{Path.home()}/", str(depot.resolve())]
        # Deepest first. Git stores no empty folder, so a lake must do without them.
        for path in sorted(lake.folder.rglob("*"), reverse=True):
            if path.is_dir():
                if not any(path.iterdir()):
                    path.rmdir()
            elif found := [text for text in local if text.encode() in path.read_bytes()]:
                raise RuntimeError(f"{path} holds a path of this machine: {found[0]}")
        shutil.copytree(lake.folder, destination)
    print(f"{destination.name}: {len(lake.cases)} cases")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("depot", type=Path, help="the depot program")
    parser.add_argument("--into", type=Path, default=Path(__file__).parent / "lakes", help="the folder of lakes")
    arguments = parser.parse_args()
    for build in LAKES:
        if not (destination := arguments.into / build.__name__).exists():
            write(build, arguments.depot, destination)


if __name__ == "__main__":
    main()
