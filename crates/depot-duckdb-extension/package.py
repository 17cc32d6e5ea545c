#!/usr/bin/env python3
"""Turns the built library into a file that DuckDB loads: package.py LIBRARY FOLDER."""

import platform
import sys
from pathlib import Path


def trailer() -> bytes:
    """Eight fields of 32 bytes, the last one first, and room for a signature."""
    system = {"Darwin": "osx"}.get(platform.system(), platform.system().lower())
    machine = "arm64" if platform.machine().lower() in ("arm64", "aarch64") else "amd64"
    fields = ["4", f"{system}_{machine}", "v1.2.0", "depot", "C_STRUCT", "", "", ""]
    return b"".join(field.encode().ljust(32, b"\0") for field in reversed(fields)) + bytes(256)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    target = Path(sys.argv[2]) / "depot.duckdb_extension"
    target.write_bytes(Path(sys.argv[1]).read_bytes() + trailer())
    print(target)
