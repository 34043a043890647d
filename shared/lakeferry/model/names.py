"""How people name connections, tables and entities."""

import re
from collections.abc import Iterable
from functools import lru_cache


def connection_key(name: str) -> str:
    """A connection's name as it can be spelled in an environment variable."""
    return re.sub(r"\W", "_", name.strip().lower())


def connection_wildcard(wildcard: str) -> str:
    return "*".join(map(connection_key, wildcard.split("*")))


def connection_pattern(wildcard: str) -> re.Pattern[str]:
    return pattern(connection_wildcard(wildcard))


@lru_cache(maxsize=4096)
def pattern(wildcard: str) -> re.Pattern[str]:
    return re.compile(".*".join(map(re.escape, wildcard.split("*"))), re.IGNORECASE | re.DOTALL)


def matches_any(wildcards: Iterable[str], *names: str) -> bool:
    return any(pattern(wildcard).fullmatch(name) for wildcard in wildcards for name in names)


def qualified(system: str, name: str) -> str:
    return f"{system}:{name}"


def readings(text: str) -> list[tuple[str | None, str]]:
    """As a table's name, and as CONNECTION:NAME. A table's own name may hold a colon."""
    system, colon, name = text.partition(":")
    return [(None, text), *([(system, name.lstrip())] if colon else [])]
