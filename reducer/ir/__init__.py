"""MLIR's generic form as Python objects. Nothing in this package does I/O.

`parser` turns text into the classes of `nodes`, `printer` turns them back, and `cloning` copies
them. Types and attributes stay text: `syntax` scans that text, `shapes` reads shaped types, and
`literals` reads dense data. `references` resolves symbols, `graph` follows dependencies between
ops, and `locations` traces an op to its source. `pipeline` parses pass pipelines, and
`reproducer_metadata` finds the one in a crash reproducer.
"""

from reducer.ir.nodes import MODULE, Block, Op, Program, Value

__all__ = ["MODULE", "Block", "Op", "Program", "Value"]
