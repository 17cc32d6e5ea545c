"""The Python side of a transformation. `probe` tells of the interpreter and reads a script; `run` runs one."""

from __future__ import annotations

import sys

sys.path[:] = [it for it in sys.path if it]

import ast
import importlib.util
import json
import linecache
import os
import platform
import struct
import threading
import traceback
import types
from collections.abc import Iterable, Iterator
from typing import Any

FILE = "transform.py"
BATCH_ROWS = 65536
BATCH_BYTES = 64 << 20


class Misuse(Exception):
    """What the script returned cannot be stored."""


def packages() -> dict[str, str]:
    """The names of the folders tell the versions, and are far quicker to read than their files."""
    found = {"python": platform.python_version()}
    for folder in filter(os.path.isdir, sys.path):
        for entry in sorted(os.listdir(folder)):
            stem, extension = os.path.splitext(entry)
            if extension in (".dist-info", ".egg-info") and "-" in stem:
                name, version = stem.split("-")[:2]
                found.setdefault(name.lower().replace("_", "-"), version)
    return found


def signature(source: str) -> dict[str, Any]:
    try:
        tree = ast.parse(source, FILE)
    except (SyntaxError, ValueError) as error:
        return {"problem": f"the script is not valid Python: {error}"}
    functions = [it for it in tree.body if isinstance(it, ast.FunctionDef) and it.name == "transform"]
    if not functions:
        return {"problem": "the script has no `def transform(...)` at its top level"}
    it = functions[-1].args
    keywords = [name for name, default in zip(it.kwonlyargs, it.kw_defaults, strict=True) if default is None]
    required = it.args[: max(0, len(it.args) - len(it.defaults))] + keywords
    accepted = None if it.kwarg or functions[-1].decorator_list else [name.arg for name in it.args + it.kwonlyargs]
    return {"required": [name.arg for name in required], "accepted": accepted}


def probe() -> None:
    if sys.hexversion < 0x030A0000:
        sys.exit("it is older than Python 3.10")
    if not importlib.util.find_spec("pyarrow"):
        sys.exit("it has no pyarrow")
    modules = [it for it in sys.path if os.path.exists(it)]
    roots = {sys.prefix, sys.base_prefix}
    files = {os.path.join(root, part) for root in roots for part in ("bin", "lib", "lib64", "share", "pyvenv.cfg")}
    # The interpreter may be a chain of links, each in another folder.
    links = [sys.executable]
    while os.path.islink(links[-1]):
        links.append(os.path.normpath(os.path.join(os.path.dirname(links[-1]), os.readlink(links[-1]))))
    files.update(modules, map(os.path.dirname, links))
    outermost = [it for it in sorted(files) if it != "/" and not any(it.startswith(other + "/") for other in files)]
    facts = {"executable": sys.executable, "modules": modules, "files": outermost, "packages": packages()}
    print("\n" + json.dumps({**facts, "required": [], **signature(sys.stdin.buffer.read().decode())}))


class Channel:
    """The pipes to Depot. The script's own standard input is empty, and its standard output goes to the log."""

    def __init__(self) -> None:
        self.incoming, self.outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        # An engine may read the inputs from threads of its own.
        self.lock = threading.RLock()

    def send(self, kind: bytes, body: Any = b"") -> None:
        with self.lock:
            self.outgoing.write(kind + struct.pack("<Q", len(body)))
            self.outgoing.write(body)
            self.outgoing.flush()

    def receive(self) -> bytes:
        return self.incoming.read(struct.unpack("<cQ", self.incoming.read(9))[1])

    def reader(self, feed: int) -> Any:
        import pyarrow as pa

        def more() -> bytes:
            with self.lock:
                self.send(b"N", str(feed).encode())
                return self.receive()

        schema = pa.ipc.open_stream(more()).schema
        batches = (pa.ipc.open_stream(body).read_next_batch() for body in iter(more, b""))
        return pa.RecordBatchReader.from_batches(schema, batches)

    def send_rows(self, batch: Any) -> None:
        import pyarrow as pa

        step = max(1, min(BATCH_ROWS, batch.num_rows * BATCH_BYTES // max(batch.nbytes, 1)))
        for start in range(0, max(batch.num_rows, 1), step):
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema) as writer:
                writer.write_batch(batch.slice(start, step))
            self.send(b"R", sink.getvalue())


def batches_of(data: Any, is_whole: bool = True) -> Iterator[Any]:
    """At least one batch for each table, so that an empty result has its columns."""
    import pyarrow as pa

    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if pandas and isinstance(data, pandas.DataFrame):
        data = pa.Table.from_pandas(data.reset_index(drop=not any(data.index.names)), preserve_index=False)
    elif polars and isinstance(data, polars.LazyFrame):
        data = data.collect()
    elif isinstance(data, dict):
        data = pa.table(data)
    if isinstance(data, pa.RecordBatch):
        yield data
    elif isinstance(data, pa.RecordBatchReader) or hasattr(data, "__arrow_c_stream__"):
        reader = data if isinstance(data, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(data)
        yield pa.RecordBatch.from_pylist([], schema=reader.schema)
        yield from reader
    elif is_whole and isinstance(data, Iterable) and not isinstance(data, str | bytes):
        for part in data:
            yield from batches_of(part, is_whole=False)
    else:
        raise Misuse(f"transform() gave {type(data).__name__}, and not a table, batches or a data frame")


def transform(channel: Channel) -> None:
    job = json.loads(channel.receive())
    sys.path[:] = job["modules"]
    inputs = {it["name"]: it["paths"] if "paths" in it else channel.reader(it["feed"]) for it in job["inputs"]}
    linecache.cache[FILE] = (0, None, job["source"].splitlines(keepends=True), FILE)
    module = sys.modules["transform"] = types.ModuleType("transform")
    exec(compile(job["source"], FILE, "exec", dont_inherit=True), module.__dict__)  # noqa: S102
    names = None
    for batch in batches_of(module.transform(**inputs)):
        names = names or batch.schema.names
        if batch.schema.names != names:
            raise Misuse(f"transform() gave the columns {names}, and then {batch.schema.names}")
        channel.send_rows(batch)


def run() -> None:
    channel = Channel()
    try:
        transform(channel)
        channel.send(b"D")
    except Misuse as error:
        channel.send(b"F", str(error).encode(errors="replace"))
    except BaseException as error:  # noqa: BLE001
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename == "<string>":
            frames = frames.tb_next
        channel.send(b"F", "".join(traceback.format_exception(type(error), error, frames)).encode(errors="replace"))
    # Threads that the script has left must not keep the process.
    os._exit(0)


if __name__ == "__main__":
    probe() if sys.argv[1] == "probe" else run()
