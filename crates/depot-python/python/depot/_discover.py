"""Discovery, by its SQL functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypedDict

from depot._result import Result
from depot._sql import identifier, literal
from depot._statements import Statements

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Budget(TypedDict, total=False):
    """How long to work: a `tolerance` such as "20%" of the exact cost, or `within` a duration such as "2s"."""

    tolerance: str | int
    within: str
    strategy: Literal["greedy", "best-fit"]


def _names(columns: Sequence[str] | None) -> str | None:
    return columns if columns is None or isinstance(columns, str) else ",".join(columns)


class Discovery(Statements):
    """Each result has a `confidence`. With the strategy "greedy", `to_reader()` gives each preview as it comes."""

    def _discover(self, function: str, **arguments: object) -> Result:
        given = (f"{identifier(name)} => {literal(str(it))}" for name, it in arguments.items() if it is not None)
        return self.sql(f"SELECT * FROM {function}({', '.join(given)})")

    def profile(self, name: str, **budget: Unpack[Budget]) -> Result:
        """What is in each column of a version."""
        return self._discover("profile", dataset=name, **budget)

    def summary(self, name: str) -> Result:
        """The description, the structure and the use of a version."""
        return self._discover("summary", dataset=name)

    def search(self, words: str, *, limit: int | None = None, **budget: Unpack[Budget]) -> Result:
        """The datasets with these words in their names, descriptions, columns or frequent values."""
        return self._discover("search", words=words, limit=limit, **budget)

    def related(
        self,
        name: str | None = None,
        *,
        min_joinability: float | None = None,
        min_affinity: float | None = None,
        vocabulary: str | None = None,
        datasets: bool = False,
        limit: int | None = None,
        **budget: Unpack[Budget],
    ) -> Result:
        """The columns that join with those of a dataset, best first. Without a name, the graph of the whole lake."""
        return self._discover(
            "related_graph" if name is None else "related",
            dataset=name,
            min_joinability=min_joinability,
            min_affinity=min_affinity,
            vocabulary=vocabulary,
            datasets=str(bool(datasets)).lower(),
            limit=limit,
            **budget,
        )

    def suggest(self, name: str, **budget: Unpack[Budget]) -> Result:
        """Queries on a dataset and those that are related to it."""
        return self._discover("suggest", dataset=name, **budget)

    def outliers(
        self,
        name: str,
        *,
        columns: Sequence[str] | None = None,
        fence: float | None = None,
        limit: int | None = None,
        **budget: Unpack[Budget],
    ) -> Result:
        """The rows with a number that is more than `fence` interquartile ranges past a quartile."""
        return self._discover("outliers", dataset=name, columns=_names(columns), fence=fence, limit=limit, **budget)

    def kmeans(
        self,
        name: str,
        k: int = 3,
        *,
        columns: Sequence[str] | None = None,
        seed: int | None = None,
        **budget: Unpack[Budget],
    ) -> Result:
        """The centres and sizes of `k` clusters of rows."""
        return self._discover("kmeans", dataset=name, k=k, columns=_names(columns), seed=seed, **budget)

    def pipeline(self, text: str, **budget: Unpack[Budget]) -> Result:
        """Runs the TOML of a graph of primitives, and gives a row for each of its events."""
        return self._discover("pipeline", text=text, **budget)
