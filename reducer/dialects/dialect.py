"""The base class for what mreduce knows about a dialect. Its defaults are heuristics for any op."""

import enum
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

from reducer.ir import Op, Program, Value, shapes, syntax


class Trait(enum.StrEnum):
    """What mreduce knows about a kind of op. These are not MLIR's own traits."""

    CONSTANT = enum.auto()
    # The op only supplies a value, as `tensor.empty` does. It is kept while it has users, and
    # removed with the last one.
    SUPPORT = enum.auto()
    LIST = enum.auto()  # The op only packs its operands into a list.
    ALLOCATION = enum.auto()  # The op's operands are the dynamic sizes of its result.
    ANNOTATION = enum.auto()  # The op only describes a value, and computes nothing.
    CALL = enum.auto()
    MODULE = enum.auto()  # The op only holds symbols, as `builtin.module` does.
    ISOLATED = enum.auto()  # The op's regions may not use values from outside.
    KERNEL = enum.auto()  # The op holds device code, which gets its data through bindings.
    # The op's custom form omits its body, so an edit there would be lost.
    HIDDEN_BODY = enum.auto()
    # The op's body gets one element of each operand, as in `linalg.generic`.
    LOOP_NEST = enum.auto()
    LOOP_INDEX = enum.auto()  # The op reads an index of the loop nest around it.
    POINTWISE = enum.auto()
    LIFTABLE = enum.auto()  # The op accepts tensors as well as scalars.
    OPTIONAL_BODY = enum.auto()
    SELECTOR = enum.auto()  # The op matches other ops by their names or attributes.
    UNINITIALIZED = enum.auto()
    BINDING = enum.auto()  # The op gives a device function one of the buffers that it works on.
    VIEW = enum.auto()  # The op's result shares the data of its first operand.
    SIZE_ONLY = enum.auto()  # The op reads none of its operand's elements, like `memref.dim`.


class IllFormed(Exception):
    """An op breaks a rule of its specification. The message says which."""


class UnconvertibleError(Exception):
    """An op or a type has no equivalent in PyTorch or ONNX that mreduce knows of."""


class CheckerCrashedError(Exception):
    """A framework or a plug-in crashed or hung when asked about an op. The message says which."""


class FrameworkCaller(Protocol):
    """The process in which PyTorch and ONNX run."""

    def prepare(self, modules: Sequence[str]) -> None: ...

    def call(self, function: str, *arguments: object) -> Any: ...


# A `PassRunner` runs passes of the user's opt tool on a program, and returns None if that fails.
type PassRunner = Callable[..., Program | None]


@dataclass
class CarriedValue:
    """Each occurrence of one value as it passes through an op's regions.

    For one of the `iter_args` of an `scf.for`, they are the index of the initial operand, the
    loop's result, the block argument, and the `scf.yield` with the index of its operand.
    """

    op: Op
    operand_index: int | None = None
    result: Value | None = None
    arguments: list[Value] = field(default_factory=list)
    yields: list[tuple[Op, int]] = field(default_factory=list)


_TRAIT_NAME_PATTERNS = {
    Trait.CONSTANT: r"\.(const(ant)?|literal)$",
    Trait.CALL: r"\.call$",
    Trait.KERNEL: r"\.executable$",
    Trait.VIEW: r"\.(cast|subview|view|(collapse|expand)_shape|reinterpret_cast|extract_slice)$",
    Trait.SIZE_ONLY: r"\.(dim|dealloc|rank)$",
}
_CONDITIONALS = (".if", ".index_switch", ".execute_region", ".case")
_WRITES_LATER_OPERANDS = r"\.(store|transfer_write|copy|insert|(parallel_)?insert_slice)$"


class Dialect:
    # The names of the dialect's ops, types and attributes start with these. The longest match wins.
    prefixes: tuple[str, ...] = ()
    authority: str = ""  # Names what checks its ops, such as "ONNX". It is empty if nothing does.
    ops: ClassVar[Mapping[Trait, Collection[str]]] = {}
    data_attributes: tuple[str, ...] = ("value", "values")  # These may hold a constant's data.
    # Verifiers demand these, so trying to drop one wastes a test.
    required_properties = frozenset({
        "value", "values", "name", "callee", "predicate", "map", "type", "resultSegmentSizes",
        "indexing_maps", "iterator_types", "step", "lowerBoundMap", "upperBoundMap", "in_bounds",
        "permutation_map", "reassociation", "dim", "static_offsets", "static_sizes", "static_low",
        "static_strides", "static_output_shape", "static_high", "permutation", "dimensions",
        "dimension", "global", "kind",
    })  # fmt: skip
    # The numbers in these attributes repeat sizes from the op's types.
    size_attributes = frozenset({
        "static_sizes", "static_output_shape", "staticUpperBound", "upperBoundMap", "new_shape",
        "size", "sizes",
    })  # fmt: skip
    kernel_attribute = ""  # This attribute marks a device function that is outside any executable.
    # This attribute names, for each result, the argument whose storage it reuses.
    tie_attribute = ""
    has_optional_first_operand = False
    is_total = False  # No operands make one of its ops go out of bounds, as in StableHLO.
    has_data = False  # Whether `infer` reads the elements of the dialect's tensor constants.
    # If `infer_types_with_tool` and `is_valid_op_change` use PyTorch or ONNX, this is the module
    # that they import for it. They are then called in the child process that runs the frameworks.
    framework_module = ""
    # A package that is not installed, and would let more of the dialect's sizes shrink.
    missing_package = ""
    max_results: int | None = None  # The limit on a function's results, if there is one.

    def get_label(self, op: Op) -> str:
        """The op's name, or that of the op it wraps: `onnx.Conv` for such a `torch.operator`."""
        return op.name

    def get_traits(self, label: str) -> set[Trait]:
        listed = {trait for trait, labels in self.ops.items() if label in labels}
        return listed | {
            trait for trait, pattern in _TRAIT_NAME_PATTERNS.items() if re.search(pattern, label)
        }

    def is_compile_time_type(self, type: str) -> bool:
        """Whether values of this type, such as `!torch.int`, must be known at compile time.

        A function argument of such a type would verify, and then fail to compile.
        """
        return False

    def is_returnable_type(self, type: str) -> bool:
        return not self.is_compile_time_type(type)

    def needs_constant(self, op: Op, index: int) -> bool:
        """Whether an argument in place of this operand would make the op fail for a new reason."""
        return False

    def needs_attribute(self, key: str, value: str) -> bool:
        """Whether an op needs this attribute, although no verifier says so."""
        return False

    def needs_body(self, op: Op, program: Program) -> bool:
        """Whether this program needs the region of an op with `Trait.OPTIONAL_BODY`."""
        return False

    def is_type_independent_scalar(self, op: Op, index: int) -> bool:
        """Whether this compile-time operand can take any value without affecting the op's types."""
        return False

    def create_constant(self, type: str, value: str) -> Op | None:
        """Makes a constant of `type` with `value` in each element, or None if it cannot."""
        return None

    def get_constant_integer(self, op: Op) -> int | None:
        """The value of the op if it is a compile-time integer constant, or else None."""
        return None

    def infer(self, op: Op) -> list[str] | None:
        """The types that the op's results must have, or None if they are unknown.

        Raises `IllFormed` if no result types would make the op valid. A dialect whose verifier
        checks types needs no `infer`. If a dialect has one, edits may not change an op for which it
        returns None.
        """
        return None

    def uses_type_inference(self, op: Op) -> bool:
        """Whether the op's result types are checked by inference, rather than by a verifier."""
        return type(self).infer is not Dialect.infer

    def infer_types_with_tool(self, op: Op, tool: PassRunner | None) -> list[str] | None:
        """Like `infer`, but it may run the user's opt tool to get the answer."""
        return self.infer(op)

    def get_inference_context(self, op: Op) -> object:
        """Whatever else `infer` depends on beside the op and its constants, such as an opset."""
        return None

    def check(self, op: Op) -> None:
        """Raises `IllFormed` if the op breaks a rule that its verifier skips."""

    def is_valid_op_change(self, old: Op, new: Op) -> bool:
        """Whether `old` may be changed to `new`, as an extra check after `infer`.

        It may refuse valid ops, so it is applied only to changes and never to the user's input.
        """
        return True

    def may_fold(self, op: Op) -> bool:
        """Whether the op has one result that could be a shape, so that `fold` is worth asking."""
        return False

    def get_dummy_operand_data(self, op: Op) -> str:
        """Data with which to fold an op that reads only its operand's shape; empty for others."""
        return ""

    def fold(self, op: Op, operands: list[str]) -> str | None:
        """Computes the op's result from its operands. Each is a `dense<...>` attribute."""
        return None

    def create_folded_constant(self, type: str, data: str) -> Op:
        """Makes a constant from what `fold` has returned."""
        raise NotImplementedError

    def is_random(self, op: Op) -> bool | None:
        """Whether the op draws random numbers. None means that no op of its kind does."""
        return None

    def list_accumulator_arguments(self, op: Op) -> list[Value]:
        """The block arguments that a reduction's body must use, or its order would decide."""
        return op.blocks[0].arguments if op.regions and op.name.endswith(".reduce") else []

    def selector_matches_any_op(self, op: Op, program: Program) -> bool:
        """Whether an op with `Trait.SELECTOR` matches any op of the program."""
        return True

    def list_size_attributes(self, op: Op) -> Collection[str]:
        """The op's attributes whose numbers may be sizes."""
        named = (key for key in op.all_attributes if key.endswith(("_length", "_shape")))
        return self.size_attributes.union(named)

    def is_size_operand(self, op: Op, index: int) -> bool:
        """Whether this operand is a compile-time number or list that may hold sizes."""
        return False

    def is_size_constant(self, op: Op, program: Program) -> bool:
        """Whether the op is a constant whose numbers may be sizes."""
        return False

    def get_signature(self, function: Op) -> tuple[list[str], list[str]] | None:
        """The types of a function's arguments and results; None if they cannot be changed."""
        text = function.get("function_type") or ""
        return syntax.parse_function_type(text) if text.startswith("(") else None

    def set_signature(self, function: Op, inputs: list[str], results: list[str]) -> None:
        function.set("function_type", syntax.format_function_type(inputs, results))

    def update_call_attributes(self, call: Op) -> None:
        """Updates a call's attributes to match its operands and results."""

    def has_optional_last_operand(self, op: Op) -> bool:
        """Whether the last operand may be optional, though the op has no `operandSegmentSizes`."""
        return False

    def has_optional_last_result(self, op: Op) -> bool:
        return False

    def find_omittable_operand(self, op: Op) -> tuple[int, Op] | None:
        """The index of an optional operand that is present, and the constant that omits it.

        For the bias of `torch.aten.linear`, they are 2 and a new `torch.constant.none`.
        """
        return None

    def get_concat_inputs_op_and_axis(self, op: Op) -> tuple[Op, int] | None:
        """If `op` concatenates, returns the op whose operands are the parts, and the axis."""
        return None

    def get_parallel_list_ops(self, op: Op) -> list[Op]:
        """The list operands whose items correspond, as the shifts and the axes of a roll do."""
        return []

    def get_unconditional_branch_name(self, branch: Op) -> str | None:
        """The name of the unconditional form of a branch, such as `cf.br` for `cf.cond_br`.

        Returns None unless the branch is known to pass its last operands to its successors.
        """
        return None

    def iter_carried_values(self, op: Op) -> Iterator[CarriedValue]:
        """Yields a `CarriedValue` for each loop-carried value, or each result of a conditional."""
        is_loop = op.name.endswith((".for", ".while"))
        blocks = op.blocks
        if not is_loop and not op.name.endswith(_CONDITIONALS):
            return
        terminators = [b.ops[-1] for b in blocks if len(b.ops[-1].operands) == len(op.results)]
        for index, result in enumerate(op.results):
            from_end = index - len(op.results)
            carried = CarriedValue(
                op, None, result, [], [(terminator, index) for terminator in terminators]
            )
            if is_loop and all(len(block.arguments) >= -from_end for block in blocks):
                carried.operand_index = len(op.operands) + from_end
                carried.arguments = [block.arguments[from_end] for block in blocks]
            yield carried

    def list_destination_operands(self, op: Op) -> list[Value]:
        """The tensors into which the op writes its results, in destination-passing style."""
        return []

    def is_write_only_operand(self, op: Op, index: int, program: Program) -> bool:
        """Whether the op never reads the data of this operand."""
        return index > 0 and bool(re.search(_WRITES_LATER_OPERANDS, op.name))


def create_splat_constant(name: str, type: str, value: str) -> Op | None:
    """Makes a splat constant op called `name`, if `type` is a static builtin tensor or vector."""
    shaped = shapes.parse_shaped_type(type)
    if shaped is None or shaped.kind not in ("tensor", "vector") or shaped.element_count is None:
        return None
    return Op(name, (), [type], {"value": f"dense<{value}> : {type}"})


def get_concat_op_and_attribute_axis(op: Op, key: str) -> tuple[Op, int] | None:
    """Implements `get_concat_inputs_op_and_axis` for an op that joins its operands along the axis
    in `key`.
    """
    axis = re.match(r"-?\d+", op.get(key) or "")
    return (op, int(axis.group())) if axis else None
