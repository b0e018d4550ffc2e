"""The types that a third-party pass or dialect needs. docs/passes.md lists their public members."""

from reducer.dialects.dialect import Dialect, IllFormed, Trait
from reducer.edits.draft import Draft, Edit
from reducer.ir import Op, Program, Value

__all__ = ["Dialect", "Draft", "Edit", "IllFormed", "Op", "Program", "Trait", "Value"]
