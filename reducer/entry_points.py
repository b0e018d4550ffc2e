"""Finds the installed dialects and passes."""

import functools
import importlib.metadata

# Each call would read a file of every installed package, which takes about as long as a test.
_load_entry_points = functools.cache(importlib.metadata.entry_points)


def list_entry_points(group: str) -> importlib.metadata.EntryPoints:
    return _load_entry_points().select(group=group)
