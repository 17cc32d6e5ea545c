"""Making a script that stands alone out of a function and what it refers to. The same function gives the same text."""

from __future__ import annotations

import ast
import builtins
import copy
import datetime
import decimal
import enum
import fractions
import importlib
import inspect
import math
import pathlib
import re
import sys
import uuid
import zoneinfo
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

import pyarrow as pa

from depot import _source
from depot.errors import InvalidError

ENTRY = "transform"

# Types that are made again from their text.
_FROM_TEXT = (decimal.Decimal, fractions.Fraction, uuid.UUID, pathlib.PurePosixPath, pathlib.PosixPath)


class _Uncopyable(Exception):
    """With what the value is. Whoever knows the variable's name makes the error."""


def script_of(function: Callable[..., object]) -> str:
    """The text of a file with `def transform`, which does what `function` does."""
    inner = inspect.unwrap(function)
    if not isinstance(inner, FunctionType) or inspect.ismethod(function):
        raise InvalidError(f"a transformation is a plain function, and not a {type(function).__name__}")
    if inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner):
        raise InvalidError("a transformation cannot be async")
    script = _Script(function, inner)
    script.bind(ENTRY, function, inner.__name__)
    return script.text()


def _publishes(decorator: ast.expr, scope: Mapping[str, Any]) -> bool:
    """It is `@lake.transform`, with or without arguments, or a variable that holds one of those."""
    parts = _source.dotted(decorator.func if isinstance(decorator, ast.Call) else decorator)
    if len(parts) == 1:
        return getattr(scope.get(parts[0]), "__module__", None) == "depot._statements"
    return bool(parts) and parts[-1] == "transform" and not isinstance(scope.get(parts[0]), ModuleType)


def _closure(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            found[name] = cell.cell_contents
    return found


def _same(a: object, b: object) -> bool:
    return a is b or type(a) is type(b) and type(a) in (int, float, str, bytes) and repr(a) == repr(b)


class _Script:
    """All that is copied shares one namespace. Each name is defined after those that its definition evaluates."""

    def __init__(self, entry: object, inner: FunctionType) -> None:
        self.entry, self.inner = entry, inner
        self.values: dict[str, object] = {}
        # The names of objects whose identity matters, by their ids.
        self.names: dict[int, str] = {}
        self.imports: set[str] = set()
        self.blocks: dict[str, str] = {}
        self.is_recursive = self.is_decorated = False

    def text(self) -> str:
        if not self.is_recursive:
            self.blocks[ENTRY] = self.blocks.pop(ENTRY)
        imports = "\n".join(sorted(self.imports, key=lambda line: (line.startswith("from"), line)))
        # An annotation may name what exists only for a type checker, or only in a function that has returned.
        return "\n\n".join(filter(None, ["from __future__ import annotations", imports, *self.blocks.values()])) + "\n"

    def claim(self, name: str, value: object) -> bool:
        """Whether the name is new."""
        if name not in self.values:
            self.values[name] = value
            return True
        if not _same(self.values[name], value):
            raise InvalidError(f"`{name}` would mean two different things in the script; rename one of them")
        return False

    def bind(self, name: str, value: object, shown: str | None = None) -> None:
        """Makes `name` mean `value` in the script."""
        if not self.claim(name, value) or name in vars(builtins) and vars(builtins)[name] is value:
            return
        try:
            if isinstance(value, ModuleType):
                self.add_module(name, value)
            elif id(value) in self.names:
                self.blocks[name] = f"{name} = {self.expression(value)}"
            elif value is self.entry or self.is_own(value):
                self.define(name, value)
            elif (text := self.literal(value)) is not None:
                self.blocks[name] = f"{name} = {text}"
                if isinstance(value, list | dict | set):
                    self.names[id(value)] = name
            else:
                module, attribute = self.origin(value)
                self.imports.add(f"from {module} import {attribute}" + (f" as {name}" if name != attribute else ""))
        except _Uncopyable as error:
            raise _refusal(shown or name, error) from None

    def add_module(self, name: str, module: ModuleType) -> None:
        if module.__name__ == "__main__" or sys.modules.get(module.__name__) is None:
            raise _Uncopyable("a module that cannot be imported")
        self.imports.add(f"import {module.__name__}" + (f" as {name}" if name != module.__name__ else ""))

    def add_submodules(self, module: object, attributes: list[str]) -> None:
        """`pa.compute` is there only once something has imported it."""
        for attribute in attributes:
            if not isinstance(module, ModuleType) or not hasattr(module, "__path__"):
                return
            path = f"{module.__name__}.{attribute}"
            if not hasattr(module, attribute):
                with suppress(ImportError):
                    importlib.import_module(path)
            module = getattr(module, attribute, None)
            if isinstance(module, ModuleType) and module.__name__ == path:
                package = path.partition(".")[0]
                self.claim(package, sys.modules[package])
                self.imports.add(f"import {path}")

    def is_home(self, module: object) -> bool:
        return module in ("__main__", self.inner.__globals__.get("__name__"))

    def is_own(self, value: Any) -> bool:
        """Whether it is a function or a class that no import would give."""
        if inspect.ismethod(value) or not callable(value):
            return False
        inner = value if isinstance(value, type) else inspect.unwrap(value)
        if not isinstance(inner, type | FunctionType):
            return False
        return self.is_home(inner.__module__) or inner.__module__ not in sys.modules

    def origin(self, value: object) -> tuple[str, str]:
        """The module and the name to import. The outermost package that has it is the least likely to change."""
        owners = (value, type(value), type(getattr(value, "__self__", None)))
        for path in (getattr(it, "__module__", None) for it in owners):
            if not isinstance(path, str) or self.is_home(path):
                continue
            parts = path.split(".")
            for module in [parts[0].lstrip("_"), *(".".join(parts[: it + 1]) for it in range(len(parts)))]:
                members = getattr(sys.modules.get(module), "__dict__", {})
                own = getattr(value, "__name__", None)
                if isinstance(own, str) and members.get(own) is value:
                    return module, own
                if found := [name for name, it in list(members.items()) if it is value and not name.startswith("_")]:
                    return module, min(found)
        raise _Uncopyable(f"a value of the type {type(value).__name__}")

    def module(self, name: str) -> str:
        """A name for a module that no variable is likely to have."""
        alias = "_" + name.replace(".", "_")
        self.bind(alias, sys.modules[name])
        return alias

    def expression(self, value: Any) -> str:
        """For a value that is inside another, or is a default."""
        self.is_recursive |= value is self.entry
        if id(value) in self.names:
            return self.names[id(value)]
        if isinstance(value, ModuleType):
            return self.module(value.__name__)
        if self.is_own(value):
            name: str = value.__name__
            if not name.isidentifier() or name in self.values:
                name = f"_{name.strip('<>')}_{len(self.values)}"
            self.claim(name, value)
            self.define(name, value)
            return name
        if (text := self.literal(value)) is not None:
            return text
        module, attribute = self.origin(value)
        return f"{self.module(module)}.{attribute}"

    def call(self, module: str, function: str, *arguments: object) -> str:
        return f"{self.module(module)}.{function}({', '.join(map(self.expression, arguments))})"

    def literal(self, value: Any) -> str | None:
        kind = type(value)
        if value is None or kind in (bool, int, str, bytes) or kind is float and math.isfinite(value):
            return repr(value)
        if kind is float:
            return self.call("builtins", "float", repr(value))
        if kind is complex:
            return self.call("builtins", "complex", value.real, value.imag)
        if kind in (range, slice):
            return self.call("builtins", kind.__name__, value.start, value.stop, value.step)
        if kind in (list, tuple, set, frozenset, dict):
            try:
                return self.collection(value)
            except RecursionError:
                raise _Uncopyable("a collection that contains itself") from None
        if kind in _FROM_TEXT:
            return self.call(kind.__module__.partition(".")[0], kind.__name__, str(value))
        if kind is re.Pattern:
            return self.call("re", "compile", value.pattern, int(value.flags))
        if isinstance(value, enum.Enum):
            return f"{self.expression(kind)}({self.expression(value.value)})"
        if isinstance(value, pa.Schema | pa.Field | pa.DataType):
            return self.arrow(value)
        return self.time(value)

    def collection(self, value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{self.expression(key)}: {self.expression(it)}" for key, it in value.items()) + "}"
        if isinstance(value, list | tuple):
            items = ", ".join(map(self.expression, value))
            return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
        # The order of a set differs from process to process.
        items = ", ".join(sorted(map(self.expression, value)))
        if items and isinstance(value, set):
            return f"{{{items}}}"
        return f"{self.module('builtins')}.{type(value).__name__}([{items}])"

    def time(self, value: Any) -> str | None:
        kind = type(value)
        if kind in (datetime.date, datetime.timedelta, datetime.timezone):
            return re.sub(r"\bdatetime\.(?=date|time)", f"{self.module('datetime')}.", repr(value))
        if kind in (datetime.datetime, datetime.time):
            plain = repr(value.replace(tzinfo=None)).removeprefix("datetime")[:-1]
            zone = f", tzinfo={self.expression(value.tzinfo)}" if value.tzinfo else ""
            return f"{self.module('datetime')}{plain}{zone})"
        return self.call("zoneinfo", "ZoneInfo", value.key) if kind is zoneinfo.ZoneInfo and value.key else None

    def arrow(self, value: Any) -> str | None:
        if isinstance(value, pa.Schema):
            return self.call("pyarrow", "schema", list(value), value.metadata)
        if isinstance(value, pa.Field):
            return self.call("pyarrow", "field", value.name, value.type, value.nullable, value.metadata)
        if pa.types.is_timestamp(value):
            return self.call("pyarrow", "timestamp", value.unit, value.tz)
        if pa.types.is_decimal(value):
            return self.call("pyarrow", f"decimal{value.bit_width}", value.precision, value.scale)
        if pa.types.is_struct(value):
            return self.call("pyarrow", "struct", list(value))
        if pa.types.is_map(value):
            return self.call("pyarrow", "map_", value.key_field, value.item_field, value.keys_sorted)
        if pa.types.is_list(value):
            return self.call("pyarrow", "list_", value.value_field)
        alias = str(value).removesuffix("[day]")
        with suppress(ValueError):
            if pa.type_for_alias(alias) == value:
                return self.call("pyarrow", "type_for_alias", alias)
        return None

    def define(self, name: str, value: Any) -> None:
        """Copies a function or a class, and all that it refers to."""
        self.names[id(value)] = name
        text, scope = self.class_text(name, value) if isinstance(value, type) else self.function_text(name, value)
        if self.is_decorated and scope.get("__name__") == self.inner.__globals__.get("__name__"):
            # While it is being decorated, its name means nothing yet, or the function from the cell's last run.
            scope[self.inner.__name__] = self.entry
        try:
            used = _source.outside_names(text)
        except SyntaxError as error:
            raise InvalidError(f"`{value.__name__}` cannot stand alone in a script: {error.msg}") from None

        def take(other: str) -> None:
            if other not in scope and other not in vars(builtins):
                raise InvalidError(f"`{value.__name__}` uses `{other}`, which is not defined; define it first")
            self.bind(other, scope.get(other, vars(builtins).get(other)))

        for other in (it for it, is_early in used.items() if is_early):
            take(other)
        self.blocks[name] = text
        for other in used:
            take(other)
        tree = ast.parse(text)
        noted = [it for it in _source.annotation_names(tree) if it in scope and it not in self.values]
        for other in noted:
            self.bind_if_possible(other, scope[other])
        for parts in filter(None, map(_source.dotted, ast.walk(tree))):
            if parts[0] in used or parts[0] in noted:
                self.add_submodules(self.values.get(parts[0]), parts[1:])

    def bind_if_possible(self, name: str, value: object) -> None:
        """For annotations, which few programs evaluate."""
        before = {key: copy.copy(getattr(self, key)) for key in ("values", "names", "imports", "blocks")}
        try:
            self.bind(name, value)
        except InvalidError:
            vars(self).update(before)

    def class_text(self, name: str, kind: type) -> tuple[str, dict[str, Any]]:
        is_beside = kind.__module__ == self.inner.__globals__.get("__name__")
        scope = dict(self.inner.__globals__ if is_beside else getattr(sys.modules.get(kind.__module__), "__dict__", {}))
        if not (text := _source.class_source(kind, scope)):
            raise _Uncopyable("a class whose source cannot be found")
        node = _definition(text)
        assert isinstance(node, ast.ClassDef)
        for base, written in zip(kind.__bases__, node.bases, strict=False):
            if isinstance(written, ast.Name) and written.id == base.__name__:
                scope[written.id] = base
        for method in _source.methods(kind):
            scope.update(_closure(method))
        return _renamed(text, name), scope

    def function_text(self, name: str, value: Any) -> tuple[str, dict[str, Any]]:
        function = inspect.unwrap(value)
        if not (text := _source.function_source(function)):
            raise _Uncopyable("a function whose source cannot be found")
        scope, node = {**function.__globals__, **_closure(function)}, _definition(text)
        assert not isinstance(node, ast.ClassDef)
        decorators = node.decorator_list
        self.is_decorated |= value is self.entry and bool(decorators)
        # Those above the one that publishes are not part of what it was given.
        first = max((place + 1 for place, it in enumerate(decorators) if _publishes(it, scope)), default=0)
        wrappers = decorators[first if value is self.entry else 0 :] if value is not function else []
        wrappers = [it for it in wrappers if not _publishes(it, scope)]
        if value is not function and not wrappers:
            raise _Uncopyable("a function that was wrapped by a call, and not with @")

        # A default was evaluated when the function was defined, and its variables may have changed since.
        defaults = list(zip(node.args.defaults, function.__defaults__ or (), strict=False))
        keywords = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
        defaults += [(written, function.__kwdefaults__[it.arg]) for it, written in keywords if written]
        made: set[str] = set()
        for written, default in reversed(defaults):
            if any(isinstance(it, ast.Name) for it in ast.walk(written)):
                try:
                    new = self.expression(default)
                except _Uncopyable as error:
                    raise _refusal(ast.unparse(written), error) from None
                text = _source.replaced(text, written, new)
                made.update(it.id for it in ast.walk(ast.parse(new)) if isinstance(it, ast.Name))
        for other in sorted(made):
            self.claim(other, scope.setdefault(other, self.values[other]))

        # Decorators become calls, since Depot reads the parameters only of a function that has none.
        lines = [_renamed("\n".join(text.split("\n")[node.lineno - 1 :]), name)]
        lines += [f"{name} = {ast.unparse(it)}({name})" for it in reversed(wrappers)]
        return "\n".join(lines), scope


def _definition(text: str) -> _source.Definition:
    node = ast.parse(text).body[0]
    assert isinstance(node, _source.Definition)
    return node


def _renamed(text: str, name: str) -> str:
    return re.sub(r"^((?:async\s+)?def|class)\s+\w+", rf"\1 {name}", text, count=1, flags=re.MULTILINE)


def _refusal(name: str, error: _Uncopyable) -> InvalidError:
    return InvalidError(
        f"cannot copy `{name}` into the script, since it is or holds {error}; "
        "pass data as an input, and make other objects inside the function"
    )
