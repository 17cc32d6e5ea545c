"""The graph of versions around one."""

from __future__ import annotations

import graphlib
import html
from collections import defaultdict

import pyarrow as pa

CHARACTER, BOX, ROW, GAP = 7.5, 28, 44, 48


class Lineage:
    """Edges from inputs to the versions that are made from them. A notebook shows it as a picture."""

    def __init__(self, root: str, stored: dict[str, bool], table: pa.Table) -> None:
        self.root = root
        self.edges: list[tuple[str, str]] = [
            (f"{row['input']}@{row['input_version']}", f"{row['dataset']}@{row['version']}")
            for row in table.to_pylist()
        ]
        self._stored, self._table = stored, table

    def to_arrow(self) -> pa.Table:
        """One row for each edge: dataset, version, input and input_version."""
        return self._table

    def __repr__(self) -> str:
        return "\n".join(f"{source} -> {target}" for source, target in self.edges) or self.root

    def _columns(self) -> list[list[str]]:
        """Each version is one column to the right of its last input."""
        inputs: dict[str, set[str]] = defaultdict(set, {self.root: set()})
        for source, target in self.edges:
            inputs[target].add(source)
        sorter, columns = graphlib.TopologicalSorter(inputs), []
        try:
            sorter.prepare()
        except graphlib.CycleError:
            # A dropped dataset and its successor can have the same name and number.
            return [[name] for name in sorted(self._stored)]
        while ready := sorted(sorter.get_ready()):
            columns.append(ready)
            sorter.done(*ready)
        return columns

    def _repr_svg_(self) -> str:
        columns, boxes, left = self._columns(), {}, 1.0
        height = ROW * max(map(len, columns))
        for column in columns:
            width = CHARACTER * max(map(len, column)) + 20
            for place, name in enumerate(column):
                boxes[name] = (left, height * (place + 0.5) / len(column), width)
            left += width + GAP
        parts = []
        for source, target in self.edges:
            (x, y, width), (to_x, to_y, _) = boxes[source], boxes[target]
            curve = f"M{x + width} {y} C{x + width + GAP / 2} {y} {to_x - GAP / 2} {to_y} {to_x} {to_y}"
            parts.append(f'<path d="{curve} m-6 -4 l6 4 l-6 4" fill="none" stroke="#888"/>')
        for name, (x, y, width) in boxes.items():
            look = 'fill="#dbeafe"' if self._stored[name] else 'fill="#fff" stroke-dasharray="4 3"'
            parts.append(
                f"<g><title>{'stored' if self._stored[name] else 'not computed'}</title>"
                f'<rect x="{x}" y="{y - BOX / 2}" width="{width}" height="{BOX}" rx="5" {look} stroke="#1e40af" '
                f'stroke-width="{2 if name == self.root else 1}"/>'
                f'<text x="{x + width / 2}" y="{y + 4}" text-anchor="middle" fill="#111">{html.escape(name)}</text></g>'
            )
        size = f'width="{left - GAP + 2}" height="{height}" font-family="monospace" font-size="12"'
        return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>{"".join(parts)}</svg>'
