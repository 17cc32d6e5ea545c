"""The reader's side of the runner's protocol."""

import json
import os
import sys
from collections.abc import Callable

import pyarrow as pa


def serve(read: Callable[[str, int | None], pa.Table]) -> None:
    """Answer the runner's requests with `read(dataset, version)` until standard input ends.

    An exception from `read` is a refusal. Whatever else is printed from here on, by native code too, goes to standard
    error, so that it cannot be taken for an answer.
    """
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        request = json.loads(line)
        answer: dict[str, object] = {"ok": True}
        try:
            table = read(request["dataset"], request["version"])
        except Exception as error:  # noqa: BLE001 - every engine has its own errors
            answer = {"error": str(error) or type(error).__name__}
        else:
            with pa.ipc.new_stream(request["out"], table.schema) as stream:
                stream.write_table(table)
        print(json.dumps(answer), file=answers, flush=True)
