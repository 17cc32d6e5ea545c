"""A running `depot serve` on loopback, and calls to it."""

import http.client
import json
import os
import re
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from adbc_driver_flightsql import dbapi
from clients import duck
from conftest import Cli

QUIET = ("--no-maintenance", "--max-rate", "100000")
# Whatever is private has this in it: names, columns, values, comments, labels and messages.
MARK = "hush"


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self):
        return self.body.decode(errors="replace")

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        """The status and the kind of a failure."""
        assert self.status >= 400, self.text
        return self.status, self.json["error"]["kind"]

    def ok(self):
        assert self.status == 200, self.text
        return self.json


class Caller:
    """Someone with a token, or with none."""

    def __init__(self, url, token=None, tls=None):
        self.url, self.token, self.tls = url, token, tls

    def connect(self):
        address = urlsplit(self.url).netloc
        if self.tls:
            return http.client.HTTPSConnection(address, timeout=60, context=self.tls)
        return http.client.HTTPConnection(address, timeout=60)

    def send(self, method, path, body=None, headers=None):
        """The connection, with a request on it. A dictionary goes as JSON."""
        bearer = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        connection, body = self.connect(), json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(method, path, body, {**bearer, **(headers or {})})
        return connection

    def ask(self, method, path, body=None, headers=None):
        return answer_on(self.send(method, path, body, headers))

    def api(self, method, path, body=None, **query):
        return self.ask(method, f"/api/v1{path}" + (f"?{urlencode(query, doseq=True)}" if query else ""), body)

    def sql(self, text, **fields):
        return self.api("POST", "/sql", {"sql": text, **fields})

    def rows(self, text, **fields):
        return [tuple(row.values()) for row in self.sql(text, **fields).ok()]

    def begin(self):
        answer = self.sql("BEGIN")
        answer.ok()
        return answer.headers["Depot-Transaction"]

    def share(self, name, *who, **fields):
        self.api("POST", f"/datasets/{name}/shares", {"with": who, **fields}).ok()

    def unshare(self, name, who):
        self.api("DELETE", f"/datasets/{name}/shares", **{"with": who}).ok()

    def new_token(self, **fields):
        """Its id, and a caller who has it."""
        [row] = self.api("POST", "/tokens", fields).ok()["rows"]
        return row["id"], Caller(self.url, row["token"], self.tls)

    def add_user(self, name):
        self.api("POST", "/users", {"user": name}).ok()
        return self.new_token(user=name)[1]

    @contextmanager
    def flight(self, autocommit=True):
        options = {"adbc.flight.sql.authorization_header": f"Bearer {self.token}"} if self.token else {}
        with dbapi.connect(self.url.replace("http", "grpc"), options, autocommit=autocommit) as connection:
            yield connection


def answer_on(connection):
    try:
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read())
    finally:
        connection.close()


@dataclass
class Server:
    url: str
    process: subprocess.Popen
    log: Path
    scratch: Path

    def caller(self, token=None, tls=None):
        return Caller(self.url, token, tls)


@contextmanager
def serving(cli, *flags):
    """It must not panic, and must stop cleanly."""
    with tempfile.TemporaryDirectory() as folder:
        log, scratch = Path(folder, "log"), Path(folder, "scratch")
        scratch.mkdir()
        command = ["depot", "--lake", str(cli.path), "serve", "--listen", "127.0.0.1:0", *map(str, flags)]
        with log.open("w") as file:
            process = subprocess.Popen(command, stderr=file, cwd=folder, env={**os.environ, "TMPDIR": str(scratch)})

        def address():
            assert process.poll() is None, log.read_text()
            return re.search(r" at (https?://\S+)\n", log.read_text())

        try:
            yield Server(eventually(address).group(1), process, log, scratch)
            process.terminate()
            assert process.wait(30) == 0, log.read_text()
            assert "panicked" not in log.read_text()
        finally:
            process.kill()
            process.wait()


def eventually(check, seconds=30):
    """The first true value that `check` gives."""
    end = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < end, "it did not happen in time"
        time.sleep(0.03)
    return found


def assert_as_if_absent(ask):
    """`ask` takes the start of a name. What is private must get the answer that what does not exist gets."""
    private, absent = ask("ann.hush"), ask("ann.void")
    assert (private.status, private.text.replace("ann.hush", "ann.void")) == (absent.status, absent.text), private.text
    assert MARK not in absent.text, absent.text


def new_database(postgres):
    name = f"d{uuid.uuid4().hex}"
    with duck("postgres_scanner") as connection:
        connection.execute(f"ATTACH '{postgres}/postgres' AS server (TYPE postgres)")
        connection.execute(f"CALL postgres_execute('server', 'CREATE DATABASE {name}', use_transaction = false)")
    return f"{postgres}/{name}"


def new_lake(folder, postgres=None):
    if not postgres:
        cli = Cli(folder / "lake")
        cli("init")
        return cli
    cli = Cli(new_database(postgres))
    cli("init", "--storage", folder / "storage")
    return cli


def operator_token(cli):
    return cli.json("token", "create")[0]["token"]


def signed_with(key):
    """The header with which an S3 client gives the id of its key."""
    return {"Authorization": f"AWS4-HMAC-SHA256 Credential={key}/20300101/us-east-1/s3/aws4_request, Signature=0"}


def certificate(folder):
    """The files of an authority, and of a certificate for loopback that it has signed, and of that one's key."""

    def make(name, *more):
        files = ["-keyout", folder / f"{name}.key", "-out", folder / f"{name}.pem", "-subj", f"/CN={name}"]
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        subprocess.run(["openssl", "req", "-x509", "-days", "2", *key, *files, *more], check=True, capture_output=True)

    make("authority", "-addext", "keyUsage=keyCertSign")
    uses = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    make("server", "-CA", folder / "authority.pem", "-CAkey", folder / "authority.key", *uses)
    return folder / "authority.pem", folder / "server.pem", folder / "server.key"
