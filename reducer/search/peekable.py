"""A queue that takes items from an iterator only when they are peeked at."""

import collections
from collections.abc import Iterable, Iterator


class PeekableQueue[T]:
    def __init__(self, items: Iterable[T]) -> None:
        self._items = iter(items)
        self._buffer: collections.deque[T] = collections.deque()

    def peek(self, index: int = 0) -> T | None:
        while len(self._buffer) <= index:
            if (item := next(self._items, None)) is None:
                return None
            self._buffer.append(item)
        return self._buffer[index]

    def peek_first_items(self, count: int) -> Iterator[T]:
        for index in range(count):
            if (item := self.peek(index)) is None:
                return
            yield item

    def pop(self) -> None:
        self._buffer.popleft()
