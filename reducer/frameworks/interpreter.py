"""Runs a function op by op in a framework, which gives every value with no compile."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reducer.dialects import Trait, queries
from reducer.frameworks.spill import SpillStore
from reducer.ir import Block, Op, Program, Value, literals, shapes
from reducer.ir.literals import Array
from reducer.ir.printer import DIALECT_RESOURCES
from reducer.session import BlobStore

type ValueReader = Callable[[Value], Any]
type Constants = dict[int, Array]  # the data of tensor constants, by the uids of their ops
_STORED = re.compile(r'dense(?:_resource<(.*)>|<("0x.*")>) : (.*)', re.DOTALL)
_SAME_VALUE = ("torch.tensor_static_info_cast", "torch.copy.to_tensor", "torch.copy.to_vtensor")
_CONTROL_FLOW = (
    "torch.prim.If",
    "torch.prim.Loop",
    "torch.shape.calculate",
    "torch.dtype.calculate",
)
_NO_VALUE = ("torch.runtime.assert", "torch.symbolic_int", "torch.bind_symbolic_shape")


class UnsupportedByFrameworkError(Exception):
    """The framework has no such op or type."""


class KernelFailedError(Exception):
    """The framework has the op, and fails on these operands."""


@dataclass(frozen=True)
class Weights:
    program: Program
    blobs: BlobStore

    def read_constant(self, op: Op) -> Array | None:
        """Returns the data of a tensor constant, or None for any other op."""
        key = queries.get_value_attribute_name(op) if queries.is_constant(op) else None
        text = op.get(key) or "" if key else ""
        if not text.startswith("dense"):
            return None
        stored = _STORED.fullmatch(text)
        shaped = shapes.parse_shaped_type(stored[3]) if stored else None
        if stored and shaped and shaped.element_type in literals.DTYPES:
            resources = self.program.resources.get(DIALECT_RESOURCES, {}).get("builtin", {})
            # A resource starts with four bytes of alignment.
            data = self.blobs.decode_hex_literal(stored[2] or resources[stored[1]])
            return literals.decode_dense_bytes(data if stored[2] else data[4:], shaped)
        if (array := literals.parse_dense_attribute(text)) is None:
            raise UnsupportedByFrameworkError(f"a constant of type {op.results[0].type}")
        return array

    def read_nested_constants(self, op: Op) -> Constants:
        constants = ((inner.uid, self.read_constant(inner)) for inner in op.walk()[1:])
        return {uid: data for uid, data in constants if data is not None}


# A kernel takes an op, a function that reads its operands, and the weights. It returns the op's
# results.
type Kernel = Callable[[Op, ValueReader, Weights], list[Any]]


@dataclass
class Interpreter:
    kernel: Kernel
    weights: Weights
    is_precise: bool = False  # Every float tensor is widened to f64.
    fill_value: int = 0  # what a tensor holds that nothing has initialised

    def evaluate_function(self, function: Op, arguments: Sequence[Any]) -> dict[int, Any]:
        """Runs the function, and returns the last data of each SSA value by its uid."""
        self._values: dict[int, Any] = {}
        with SpillStore(self.weights.blobs.directory) as self._spill:
            self._run_region(function.regions[0], arguments)
        return self._values

    def _run_region(self, region: list[Block], arguments: Sequence[Any]) -> list[Any]:
        if len(region) != 1:
            raise UnsupportedByFrameworkError("a function with branches")
        *ops, terminator = region[0].ops
        for pair in zip(region[0].arguments, arguments, strict=True):
            self._store_value(*pair)
        for op in ops:
            for value, data in zip(op.results, self._evaluate_op(op), strict=False):
                _require_declared_shape(op, value, data)
                self._store_value(value, data)
        return list(map(self._read_value, terminator.operands))

    def _store_value(self, value: Value, data: Any) -> None:
        if isinstance(data, np.ndarray):
            data = self._spill.spill_array_if_over_limit(
                widen_to_f64(data) if self.is_precise else data
            )
        self._values[value.uid] = data

    def _read_value(self, value: Value) -> Any:
        """The data of a value that an op with regions or a call gets. It may be a constant."""
        if value.uid in self._values or value.op is None:
            return self._values.get(value.uid)
        if Trait.LIST in queries.get_traits(value.op):
            return list(map(self._read_value, value.op.operands))
        token = queries.get_scalar_constant_text(value.op).partition(" : ")[0]
        is_float = value.type.endswith("float")
        number = (
            literals.parse_element_literal(token, np.dtype(float if is_float else int))
            if token[:1] not in '"'
            else None
        )
        return number if number is None else np.asarray(number).item()

    def _evaluate_op(self, op: Op) -> list[Any]:
        if (data := self.weights.read_constant(op)) is not None:
            return [data]
        if needs_no_kernel(op):
            return []
        if op.name in _SAME_VALUE:
            return [self._read_value(op.operands[0])]
        if op.regions and op.name in _CONTROL_FLOW:
            return self._evaluate_control_flow(op, list(map(self._read_value, op.operands)))
        if Trait.CALL in queries.get_traits(op):
            functions = self.weights.program.functions
            callee = next((f for f in functions if f.symbol in op.list_symbol_references()), None)
            if callee is None:
                raise UnsupportedByFrameworkError("a call of an external function")
            return self._run_region(callee.regions[0], list(map(self._read_value, op.operands)))
        results = self.kernel(op, lambda value: self._values[value.uid], self.weights)
        if Trait.UNINITIALIZED in queries.get_traits(op):
            return [np.full_like(result, self.fill_value) for result in results]
        return results

    def _evaluate_control_flow(self, op: Op, operands: list[Any]) -> list[Any]:
        if op.name == "torch.prim.If":
            return self._run_region(op.regions[0 if operands[0] else 1], [])
        if op.name != "torch.prim.Loop":  # Its other region only works out a shape or a dtype.
            return self._run_region(op.regions[0], [])
        count, condition, *carried = operands
        for iteration in range(count):
            if not condition:
                break
            condition, *carried = self._run_region(op.regions[0], [iteration, *carried])
        return carried


def widen_to_f64(data: Array) -> Array:
    return data.astype(np.float64) if "float" in data.dtype.name else data


def _require_declared_shape(op: Op, value: Value, data: Any) -> None:
    """A compiler trusts the declared type, so inputs that give another shape are invalid."""
    shaped = shapes.parse_shaped_type(value.type)
    if shaped and isinstance(data, np.ndarray):
        sizes = zip(shaped.shape, data.shape, strict=False)
        if len(shaped.shape) != data.ndim or any(size not in (None, real) for size, real in sizes):
            raise KernelFailedError(
                f"{queries.get_label(op)} gives the shape {data.shape} for a {value.type}"
            )


def needs_no_kernel(op: Op) -> bool:
    """Whether the op needs no kernel: its users read it at compile time, or it computes nothing."""
    is_static = queries.is_value_source_op(op) and queries.is_compile_time_type(op.results[0].type)
    return is_static or op.name in _NO_VALUE
