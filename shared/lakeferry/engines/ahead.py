"""Keeps a server busy while its last rows are being decoded."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def ahead(items: Iterator[Item], interrupt: Callable[[], None]) -> Generator[Item, None, None]:
    """Another thread fetches each next item. `interrupt` frees that thread if the rest is not wanted."""
    with ThreadPoolExecutor(1, "lakeferry-fetch") as fetcher:
        coming = fetcher.submit(next, items, None)
        try:
            while (item := coming.result()) is not None:
                coming = fetcher.submit(next, items, None)
                yield item
        except GeneratorExit:
            interrupt()
            raise
