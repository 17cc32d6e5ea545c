"""The tables that a statement of DuckDB's reads.

DuckDB's own `get_table_names` binds the statement, and so fails on USING, on NATURAL JOIN and on table functions.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

TOKEN = re.compile(r"""(?:"(?:[^"]|"")*"|'(?:[^']|'')*'|(?:[\w$]|[^\x00-\x7f])+|\S)""")
OPENING, CLOSING = ("(", "[", "{"), (")", "]", "}")
# A table may follow these at the start of a query.
READING = {"COPY", "DESC", "DESCRIBE", "PIVOT", "PIVOT_LONGER", "PIVOT_WIDER", "SHOW", "SUMMARIZE", "TABLE", "UNPIVOT"}
# So that a query starts after these.
LEADING = {"", "(", ")", ";", "ALL", "ANALYZE", "AS", "EXCEPT", "EXPLAIN", "INTERSECT", "NAME", "UNION", *READING}
# These end a list of tables.
CLAUSES = {";", "GROUP", "HAVING", "ORDER", "QUALIFY", "RETURNING", "SELECT", "SET", "VALUES", "WHERE", "WINDOW"}
# In these, FROM comes before a value.
FUNCTIONS = {"EXTRACT", "OVERLAY", "SUBSTRING", "TRIM"}


def _starts(text: str) -> list[int]:
    """The byte at which each token starts. DuckDB 2 lists comments too."""
    import duckdb

    return [start for start, kind in duckdb.tokenize(text) if kind != duckdb.token_type.comment]


def split(text: str) -> list[str]:
    """The statements of a script. DuckDB's own `extract_statements` loses the text of a PIVOT."""
    encoded = text.encode()
    ends = [start for start in _starts(text) if encoded[start : start + 1] == b";"]
    pieces = [encoded[start + 1 : end].decode() for start, end in zip([-1, *ends], [*ends, None], strict=True)]
    return [piece for piece in pieces if _starts(piece)]


class _Tokens:
    def __init__(self, statement: str) -> None:
        encoded, starts = statement.encode(), _starts(statement)
        pieces = [encoded[start:end].decode() for start, end in zip(starts, [*starts[1:], None], strict=False)]
        self._tokens = [match.group() for piece in pieces if (match := TOKEN.match(piece))]
        self._words = dict(enumerate(map(str.upper, self._tokens)))
        self._ends: dict[int, int] = {}
        opened = []
        for place, token in enumerate(self._tokens):
            if token in OPENING:
                opened.append(place)
            elif token in CLOSING and opened:
                self._ends[opened.pop()] = place

    def _word(self, place: int) -> str:
        return self._words.get(place, "")

    def _name(self, place: int) -> str:
        token = self._tokens[place] if place < len(self._tokens) else ""
        return token[1:-1].replace(token[0] * 2, token[0]) if token.startswith(('"', "'")) else token

    def tables(self) -> Iterator[list[str]]:
        # Each is the inside of brackets, the names that WITH has defined there, and whether it starts with a table.
        waiting: list[tuple[int, int, frozenset[str], bool]] = [(0, len(self._tokens), frozenset(), False)]
        while waiting:
            start, end, defined, is_table = waiting.pop()
            place, in_from, defining, is_recursive = start, is_table, "", False
            while place < end:
                word, before, after = self._word(place), self._word(place - 1), self._word(place + 1)
                was_table, is_table = is_table, False
                if place in self._ends:
                    is_body = bool(defining) and before in ("AS", "MATERIALIZED")
                    inside = defined | {defining} if is_body and is_recursive else defined
                    is_join = was_table and (before != "USING" or not self._joins(start, place))
                    waiting.append((place + 1, self._ends[place], inside, is_join))
                    place = self._ends[place]
                    if is_body:
                        defined |= {defining}
                        defining = self._name(place + 2).lower() if self._word(place + 1) == "," else ""
                elif before == ".":
                    pass
                elif word == "WITH" and after not in ("ORDINALITY", "TIME"):
                    is_recursive, in_from = after == "RECURSIVE", False
                    defining = self._name(place + 1 + is_recursive).lower()
                elif word == "FROM":
                    is_comparison = before == "DISTINCT" and self._word(place - 2) in ("IS", "NOT")
                    if not is_comparison and self._word(start - 2) not in FUNCTIONS:
                        is_table = in_from = True
                elif word == "JOIN":
                    is_table = in_from = True
                elif word in CLAUSES:
                    in_from = False
                elif word in READING and (was_table or not in_from) and before in LEADING:
                    is_table, in_from = word != "DESC" or place == start, False
                elif word == "," or word == "USING" and after != "SAMPLE":
                    is_table = in_from = in_from or word == "USING" and self._word(start) == "MERGE"
                elif was_table and word in ("LATERAL", "ONLY"):
                    is_table = True
                elif was_table:
                    parts = [self._name(place)]
                    while self._word(place + 1) == ".":
                        place += 2
                        parts.append(self._name(place))
                    if self._word(place + 1) == ":":
                        # `alias: table`
                        place, is_table = place + 1, True
                    elif self._word(place + 1) == "(" and before != "COPY":
                        if word == "QUERY_TABLE":
                            yield self._name(place + 2).split(".")
                    elif len(parts) > 1 or parts[0].lower() not in defined:
                        yield parts
                place += 1

    def _joins(self, start: int, place: int) -> bool:
        """Whether a USING here is that of a JOIN, and not of DELETE or MERGE."""
        while start < place and self._word(start) != "JOIN":
            start = self._ends.get(start, start) + 1
        return start < place


def tables(statement: str) -> list[list[str]]:
    """Each name as its parts, without quotes."""
    return list(_Tokens(statement).tables())
