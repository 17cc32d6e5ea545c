"""The independent reader, behind the runner's protocol. Run it with `--lacks catalog,compute`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from protocol import serve
from reader import Storage

if __name__ == "__main__":
    serve(Storage(Path(sys.argv[1]) / "storage").read)
