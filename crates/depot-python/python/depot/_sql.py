"""Putting names and values into SQL so that they stay text."""


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def dataset(name: str) -> str:
    """`t`, `space.t` or `t@3`. A label may have dots in it."""
    plain, at, version = name.partition("@")
    space, _, table = plain.rpartition(".")
    return f"depot.{identifier(space or 'main')}.{identifier(table + at + version)}"
