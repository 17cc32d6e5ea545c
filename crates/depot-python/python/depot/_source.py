"""Finding the text of a function or a class, and the names that it takes from outside."""

from __future__ import annotations
import __future__

import ast
import dis
import inspect
import linecache
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def _nodes(text: str) -> Iterator[ast.AST]:
    with suppress(SyntaxError):
        yield from ast.walk(ast.parse(text))


def _first_line(node: Definition) -> int:
    return min(it.lineno for it in [node, *node.decorator_list])


def _cut(text: str, node: Definition) -> str:
    """A definition without its indentation. Lines inside strings keep theirs."""
    strings = (it for it in ast.walk(node) if isinstance(it, ast.Constant | ast.JoinedStr))
    kept = {line for it in strings for line in range(it.lineno, it.end_lineno or 0)}
    lines = text.split("\n")
    margin = lines[node.lineno - 1][: node.col_offset]
    span = range(_first_line(node) - 1, node.end_lineno or 0)
    return "\n".join(lines[it] if it in kept else lines[it].removeprefix(margin) for it in span)


def _file(function: FunctionType) -> str:
    linecache.checkcache(function.__code__.co_filename)
    return "".join(linecache.getlines(function.__code__.co_filename, function.__globals__))


def _is_lambda_of(node: ast.Lambda, code: CodeType) -> bool:
    """Whether the code has an instruction for the whole of this body. Python 3.10 cannot tell."""
    place = (node.body.lineno, node.body.end_lineno, node.body.col_offset, node.body.end_col_offset)
    return place in getattr(code, "co_positions", tuple)()


def function_source(function: FunctionType) -> str | None:
    """A lambda is given as a `def`."""
    code, text = function.__code__, _file(function)
    lambdas = []
    for node in _nodes(text):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            if (node.name, _first_line(node)) == (code.co_name, code.co_firstlineno):
                return _cut(text, node)
        elif isinstance(node, ast.Lambda) and (code.co_name, code.co_firstlineno) == ("<lambda>", node.lineno):
            lambdas.append(node)
    if len(lambdas) > 1:
        lambdas = [it for it in lambdas if _is_lambda_of(it, code)]
    if len(lambdas) != 1:
        return None
    return f"def _({ast.unparse(lambdas[0].args)}):\n    return {ast.unparse(lambdas[0].body)}"


def methods(kind: type) -> Iterator[FunctionType]:
    """Those that were written in the class's own body."""
    for member in vars(kind).values():
        member = member.fget if isinstance(member, property) else member
        member = member.__func__ if isinstance(member, classmethod) else member
        member = inspect.unwrap(member) if callable(member) else member
        if isinstance(member, FunctionType) and member.__qualname__.startswith(f"{kind.__qualname__}."):
            yield member


def class_source(kind: type, namespace: Mapping[str, Any]) -> str | None:
    """`inspect` finds no class of a notebook, so its methods show the way, or else IPython's list of cells."""

    def named(text: str) -> list[ast.ClassDef]:
        return [it for it in _nodes(text) if isinstance(it, ast.ClassDef) and it.name == kind.__name__]

    for method in methods(kind):
        text = _file(method)
        for node in named(text):
            if node.lineno <= method.__code__.co_firstlineno <= (node.end_lineno or 0):
                return _cut(text, node)
    for text in reversed(namespace.get("_ih", [])):
        if kind.__name__ in text and (found := named(text)):
            return _cut(text, found[0]) if len(found) == 1 else None
    with suppress(OSError, TypeError):
        lines, start = inspect.findsource(kind)
        text = "".join(lines)
        return next((_cut(text, it) for it in named(text) if _first_line(it) == start + 1), None)
    return None


def replaced(text: str, node: ast.expr, new: str) -> str:
    lines = text.encode().split(b"\n")
    before = [*lines[: node.lineno - 1], lines[node.lineno - 1][: node.col_offset]]
    last = node.end_lineno or node.lineno
    after = [lines[last - 1][node.end_col_offset :], *lines[last:]]
    return b"\n".join(before).decode() + new + b"\n".join(after).decode()


def outside_names(text: str) -> dict[str, bool]:
    """The global names that a definition reads, and for each whether it does so as it is being defined."""
    found: dict[str, bool] = {}

    def visit(code: CodeType, is_early: bool) -> None:
        own = {"__name__", "__annotations__", "__conditional_annotations__"}
        for it in dis.get_instructions(code):
            if it.opname == "STORE_NAME":
                own.add(it.argval)
            elif it.opname in ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS") and it.argval not in own:
                found[it.argval] = found.get(it.argval, False) or is_early
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                is_function = inner.co_flags & inspect.CO_OPTIMIZED and not inner.co_name.endswith(("comp>", "expr>"))
                visit(inner, is_early and not is_function)

    visit(compile(text, "transform.py", "exec", __future__.annotations.compiler_flag, dont_inherit=True), True)
    return dict(sorted(found.items()))


def annotation_names(tree: ast.AST) -> list[str]:
    notes = (getattr(it, field, None) for it in ast.walk(tree) for field in ("annotation", "returns"))
    return sorted({it.id for note in notes if note for it in ast.walk(note) if isinstance(it, ast.Name)})


def dotted(node: ast.AST) -> list[str]:
    """The parts of `a.b.c`, and none for any other expression."""
    if isinstance(node, ast.Attribute) and (start := dotted(node.value)):
        return [*start, node.attr]
    return [node.id] if isinstance(node, ast.Name) else []
