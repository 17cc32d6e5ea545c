"""Flight SQL's calls one by one, since a driver sends only its own transactions and tickets."""

from types import SimpleNamespace

import pyarrow
import pytest
from adbc_driver_manager import Error
from pyarrow import flight
from service import QUIET, new_lake, operator_token, serving

QUERY = "SELECT word FROM ann.private"
COMMIT, ROLLBACK = 1, 2
CREATE, APPEND, REPLACE, APPEND_OR_CREATE = {1: 1, 2: 1}, {1: 2, 2: 2}, {1: 1, 2: 3}, {1: 1, 2: 2}
LISTINGS = ["Catalogs", "DbSchemas", "Tables", "TableTypes", "SqlInfo"]


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def encoded(fields):
    """A message of Protocol Buffers, from the values of its fields by their numbers."""

    def field(number, value):
        if isinstance(value, int):
            return varint(number << 3) + varint(value)
        data = encoded(value) if isinstance(value, dict) else value.encode()
        return varint(number << 3 | 2) + varint(len(data)) + data

    return b"".join(field(*it) for it in fields.items() if it[1] is not None)


def command(name, fields):
    return encoded({1: f"type.googleapis.com/arrow.flight.protocol.sql.{name}", 2: fields})


def ticket_for(query, transaction=None):
    return flight.Ticket(command("TicketStatementQuery", {1: {1: query, 2: transaction}}))


class Client:
    def __init__(self, connection, who, headers):
        headers = {"authorization": f"Bearer {who.token}", **headers} if who.token else headers
        self.connection = connection
        self.options = flight.FlightCallOptions(
            timeout=60, headers=[(k.encode(), v.encode()) for k, v in headers.items()]
        )

    def info(self, name, fields):
        return self.connection.get_flight_info(flight.FlightDescriptor.for_command(command(name, fields)), self.options)

    def describe(self, query, transaction=None):
        self.info("CommandStatementQuery", {1: query, 2: transaction})

    def get(self, ticket):
        return self.connection.do_get(ticket, self.options).read_all().to_pylist()

    def put(self, name, fields):
        rows = pyarrow.table({"word": ["put"]})
        descriptor = flight.FlightDescriptor.for_command(command(name, fields))
        writer, reader = self.connection.do_put(descriptor, rows.schema, self.options)
        with writer:
            writer.write_table(rows)
            writer.done_writing()
            reader.read()

    def update(self, statement, transaction=None):
        self.put("CommandStatementUpdate", {1: statement, 2: transaction})

    def ingest(self, table, mode, transaction=None):
        self.put("CommandStatementIngest", {1: mode, 2: table, 6: transaction})

    def act(self, name, fields):
        action = flight.Action(name, command(f"Action{name}Request", fields))
        return [it.body.to_pybytes() for it in self.connection.do_action(action, self.options)]

    def begin(self):
        return self.act("BeginTransaction", {})[0][-32:].decode()

    def end(self, transaction, how):
        self.act("EndTransaction", {1: transaction, 2: how})


# One of each kind of call that the service answers.
DESCRIBING = {
    "describe": lambda it: it.describe(QUERY),
    "describe prepared": lambda it: it.info("CommandPreparedStatementQuery", {1: {1: QUERY}}),
    **{f"describe {name}": lambda it, name=name: it.info(f"CommandGet{name}", {}) for name in LISTINGS},
}
OTHERS = {
    "get": lambda it: it.get(ticket_for(QUERY)),
    "update": lambda it: it.update("DELETE FROM ann.private WHERE word = 'put'"),
    "update prepared": lambda it: it.put(
        "CommandPreparedStatementUpdate", {1: {1: "DELETE FROM ann.private WHERE false"}}
    ),
    "ingest": lambda it: it.ingest("ann.inbox", APPEND),
    "prepare": lambda it: it.act("CreatePreparedStatement", {1: QUERY}),
    "begin": lambda it: it.end(it.begin(), ROLLBACK),
    **{
        f"get {name}": lambda it, name=name: it.get(flight.Ticket(command(f"CommandGet{name}", {})))
        for name in LISTINGS
    },
}


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    cli = new_lake(tmp_path_factory.mktemp("flight"))
    with serving(cli, *QUIET) as server:
        operator = server.caller(operator_token(cli))
        people = {name: operator.add_user(name) for name in ["ann", "bob", "eve"]}
        people["ann"].sql("CREATE TABLE ann.private AS SELECT 'main' AS word; CREATE TABLE ann.inbox (word TEXT)").ok()
        people["ann"].share("ann.private", "bob")
        cli("branch", "create", "trial")
        cli("--branch", "trial", "sql", "UPDATE ann.private SET word = 'trial'")
        people.update(operator=operator, nobody=server.caller(), forger=server.caller(operator.token[:-4] + "zzzz"))
        direct = [("grpc.enable_http_proxy", 0)]
        with flight.connect(server.url.replace("http", "grpc"), generic_options=direct) as connection:
            yield SimpleNamespace(
                **people, client=lambda who, headers=None: Client(connection, people[who], headers or {})
            )


def refusal(call, *arguments):
    """The type of the error, and the service's own words."""
    with pytest.raises((pyarrow.ArrowException, flight.FlightError)) as caught:
        call(*arguments)
    return caught.type, str(caught.value).split(". gRPC client debug context")[0]


@pytest.mark.parametrize("name", [*DESCRIBING, *OTHERS])
def test_a_call_needs_a_token_and_a_users_headers_are_refused(lake, name):
    call = (DESCRIBING | OTHERS)[name]
    call(lake.client("ann"))
    for client in (lake.client("nobody"), lake.client("forger"), lake.client("nobody", {"depot-as": "ann"})):
        assert refusal(call, client)[0] is flight.FlightUnauthenticatedError
    for who, headers in [
        ("eve", {"depot-as": "ann"}),
        ("ann", {"depot-as": "operator"}),
        ("ann", {"depot-branch": "trial"}),
    ]:
        kind, words = refusal(call, lake.client(who, headers))
        assert kind is flight.FlightUnauthorizedError and "only the operator" in words


def test_arrows_own_client_takes_a_flight_info(lake):
    ann = lake.client("ann")
    info = ann.info("CommandStatementQuery", {1: QUERY})
    assert (info.schema.names, info.descriptor.command) == (["word"], command("CommandStatementQuery", {1: QUERY}))
    assert ann.get(info.endpoints[0].ticket) == [{"word": "main"}]


def test_the_operators_headers_choose_a_branch_or_a_user(lake):
    def read(headers):
        return lake.client("operator", headers).get(ticket_for(QUERY))

    assert [read(it) for it in ({"depot-branch": "trial"}, {"depot-as": "bob"})] == [
        [{"word": "trial"}],
        [{"word": "main"}],
    ]
    assert "no dataset" in refusal(read, {"depot-as": "eve"})[1]
    assert refusal(read, {"depot-as": "ann", "depot-branch": "trial"})[0] is flight.FlightUnauthorizedError


def test_a_ticket_has_the_rights_of_whoever_brings_it(lake):
    def read(who, ticket):
        with who.flight() as connection, connection.cursor() as cursor:
            cursor.adbc_read_partition(ticket)
            return cursor.fetchall()

    with lake.ann.flight() as connection, connection.cursor() as cursor:
        [ticket], _ = cursor.adbc_execute_partitions(QUERY)
    assert read(lake.bob, ticket) == [("main",)]
    for who, words in [(lake.eve, "there is no dataset"), (lake.nobody, "needs a token")]:
        with pytest.raises(Error, match=words):
            read(who, ticket)


def test_a_ticket_of_ones_own_making_gives_no_more(lake):
    eve = lake.client("eve")
    kind, words = refusal(eve.get, ticket_for(QUERY.replace("private", "missing")))
    assert refusal(eve.get, ticket_for(QUERY)) == (kind, words.replace("missing", "private"))
    assert refusal(lake.client("bob").get, ticket_for("DELETE FROM ann.private"))[0] is flight.FlightUnauthorizedError
    assert lake.ann.rows(QUERY) == [("main",)]


@pytest.mark.parametrize("who", ["bob", "operator"])
def test_a_transaction_is_its_users_alone(lake, who):
    ann, other, table = lake.client("ann"), lake.client(who), f"ann.pending_{who}"
    transaction, unknown = ann.begin(), "0" * 32
    ann.ingest(table, CREATE, transaction)
    query = f"SELECT * FROM {table}"
    assert ann.get(ticket_for(query, transaction)) == [{"word": "put"}]
    for attempt in [
        lambda it: other.describe(query, it),
        lambda it: other.get(ticket_for(query, it)),
        lambda it: other.update(f"DELETE FROM {table}", it),
        lambda it: other.ingest(table, APPEND, it),
        lambda it: other.end(it, COMMIT),
    ]:
        found = refusal(attempt, transaction)
        assert found == refusal(attempt, unknown) and "has ended" in found[1]
    assert getattr(lake, who).sql("COMMIT", transaction=transaction).error == (503, "LeaseLapsed")
    other.end(transaction, ROLLBACK)
    assert lake.ann.sql(query).status == 404
    ann.end(transaction, COMMIT)
    assert lake.ann.rows(query) == [("put",)]


@pytest.mark.parametrize("mode", [CREATE, APPEND, REPLACE, APPEND_OR_CREATE], ids=str)
def test_a_stranger_ingests_nothing_and_finds_nothing(lake, mode):
    eve = lake.client("eve")
    for transaction in (None, eve.begin()):
        kind, words = refusal(eve.ingest, "ann.missing", mode, transaction)
        assert kind is (pyarrow.ArrowKeyError if mode == APPEND else flight.FlightUnauthorizedError)
        assert refusal(eve.ingest, "ann.private", mode, transaction) == (kind, words.replace("missing", "private"))
    assert lake.ann.rows(QUERY) == [("main",)]
    assert lake.ann.sql("SELECT * FROM ann.missing").status == 404
