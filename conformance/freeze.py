"""Add the digest of each golden lake and catalog migration that has none. One that is on record is never changed."""

import hashlib
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DIGESTS = "conformance/frozen.sha256"


def digest(path: Path) -> str:
    """That of a file's bytes. For a folder, that of a line for each file in it, with its digest and its path."""
    if not path.is_dir():
        return hashlib.sha256(path.read_bytes()).hexdigest()
    names = sorted(file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file())
    return hashlib.sha256("".join(f"{digest(path / name)}  {name}\n" for name in names).encode()).hexdigest()


def present(root: Path) -> dict[str, str]:
    lakes = [path for path in root.glob("conformance/lakes/*") if path.is_dir()]
    scripts = [path for path in root.glob("catalog-migrations/**/*") if path.is_file()]
    return {path.relative_to(root).as_posix(): digest(path) for path in sorted(scripts + lakes)}


def recorded(root: Path) -> dict[str, str]:
    lines = (root / DIGESTS).read_text().splitlines()
    return {name: value for value, name in (line.split("  ", 1) for line in lines)}


def problems(root: Path) -> list[str]:
    then, now = recorded(root), present(root)
    return [
        *(f"{name} is missing" for name in then if name not in now),
        *(f"{name} has changed" for name in then if name in now and now[name] != then[name]),
        *(f"{name} has no digest; run conformance/freeze.py" for name in now if name not in then),
    ]


def add_new(root: Path) -> list[str]:
    """Gives the names that it added."""
    with (root / DIGESTS).open("a", newline="\n") as file:
        known = recorded(root)
        new = {name: value for name, value in present(root).items() if name not in known}
        file.writelines(f"{value}  {name}\n" for name, value in new.items())
    return list(new)


if __name__ == "__main__":
    for added in add_new(ROOT):
        print(f"Froze {added}")
    sys.exit("\n".join(problems(ROOT)) or None)
