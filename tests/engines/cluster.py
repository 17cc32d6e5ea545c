"""A scheduler and its executors on loopback, and a client of theirs."""

import json
import os
import re
import socket
import subprocess
import threading
import urllib.request
from contextlib import contextmanager, suppress

from conftest import Cli
from service import eventually

PATIENCE = 300


class Node:
    def __init__(self, log, *arguments):
        self.path = log
        with log.open("w") as file:
            self.process = subprocess.Popen(["depot-cluster", *map(str, arguments)], stderr=file)

    def log(self):
        return self.path.read_text()

    def said(self, pattern):
        def find():
            assert self.process.poll() is None, self.log()
            return re.search(pattern, self.log())

        return eventually(find, PATIENCE)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Cluster:
    def __init__(self, folder):
        self.folder, self.executors = folder, []
        options = ["--listen", "127.0.0.1:0", "--executor-timeout", "8s"]
        self.scheduler = Node(folder / "scheduler.log", "scheduler", *options)
        self.url = self.scheduler.said(r"http://\S+").group()

    def registered(self):
        with suppress(OSError), urllib.request.urlopen(f"{self.url}/readyz") as answer:
            return int(re.search(rb"\d+", answer.read()).group())
        return 0

    def add(self, lake, *options):
        log, before = self.folder / f"executor-{len(self.executors)}.log", self.registered()
        place = ["--scheduler", self.url, "--listen", "127.0.0.1:0", "--work-dir", self.folder]
        self.executors.append(Node(log, "executor", "--lake", lake, "--jobs", 1, *place, *options))
        self.executors[-1].said("executing at")
        eventually(lambda: self.registered() > before)
        return self.executors[-1]

    @contextmanager
    def work(self):
        """Gives a list that is then filled with what each executor has logged meanwhile."""
        starts, logs = [len(it.log()) for it in self.executors], []
        yield logs
        logs.extend(it.log()[start:] for it, start in zip(self.executors, starts, strict=False))


@contextmanager
def running(folder, lake, executors=2, options=()):
    cluster = Cluster(folder)
    try:
        for _ in range(executors):
            cluster.add(lake, *options)
        yield cluster
    finally:
        for node in [cluster.scheduler, *cluster.executors]:
            node.kill()


class Client(Cli):
    """`depot --cluster`. A call fails if it prints a note, as a query that runs here instead does."""

    def __init__(self, lake, url, partitions=4):
        super().__init__(lake)
        self.options = ["--cluster", url, "--cluster-partitions", str(partitions)]

    def start(self, *arguments):
        command = ["depot", "--lake", self.path, *self.options, *arguments]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def with_notes(self, *arguments):
        process = self.start(*arguments)
        output, notes = process.communicate(timeout=PATIENCE)
        if process.returncode:
            raise RuntimeError(notes)
        return output, notes

    def __call__(self, *arguments):
        output, notes = self.with_notes(*arguments)
        assert notes == "", notes
        return output


def unordered(rows):
    return sorted(json.dumps(row) for row in rows)


@contextmanager
def recorded(url):
    """A proxy in front of a scheduler: its URL, and the bytes that clients have sent through it."""
    sent, port = bytearray(), int(url.rsplit(":", 1)[1])

    def pump(source, sink, record):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                record.extend(data)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def accept(listener):
        with suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for ends in [(near, far, sent), (far, near, bytearray())]:
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, args=[listener], daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", sent


def data_files(lake):
    return set(os.listdir(lake / "storage/data"))
