"""Checks that an edit left each op well formed, and recomputes the ops' result types.

Each op's dialect supplies the rules, which may come from ONNX, PyTorch or a plug-in. A "violation"
is the message that says which rule an op breaks; it is empty for a valid op.
"""

import collections
import contextlib
import functools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from reducer.dialects import bounds, queries
from reducer.dialects.dialect import CheckerCrashedError, FrameworkCaller, IllFormed, PassRunner
from reducer.dialects.op_extraction import clone_op_in_isolation, extract_op_with_folded_operands
from reducer.ir import Op, Program, Value, shapes

# This gives the messages of LLVM's verifier, or None if the program cannot be translated.
type LlvmVerifier = Callable[[Program], collections.Counter[str] | None]
SAMPLED_OP_COUNT = 2000  # This many ops are looked at to tell which frameworks a program needs.


@dataclass(frozen=True)
class Inference:
    types: tuple[str, ...] | None = None  # The result types, if they can be inferred.
    violation: str = ""
    has_crashed: bool = False  # The dialect's plug-in raised an exception.


class OpChecker:
    def __init__(
        self,
        tool: PassRunner | None = None,
        frameworks: FrameworkCaller | None = None,
        llvm_verifier: LlvmVerifier = lambda program: None,
    ) -> None:
        self._count_llvm_verifier_errors = functools.lru_cache(maxsize=4)(llvm_verifier)
        self._frameworks = frameworks
        self._tool = tool
        self._inferences: dict[object, Inference] = {}
        self._changes: dict[object, bool] = {}
        self._folds: dict[object, str | None] = {}

    def update_result_types(self, base: Program, root: Op) -> bool:
        """Recomputes the result types below `root`, an edited copy of `base`.

        Returns False if an edit made an op ill formed, or changed an op that cannot be checked.
        """
        originals = {op.uid: op for op in base.ops}
        for op in root.walk():
            old = originals.get(op.uid)
            if (
                old
                and _get_op_cache_key(op) != _get_op_cache_key(old)
                and not self._validate_and_retype_op(old, op)
            ):
                return False
        return True

    def preserves_debug_info(self, base: Program, edited: Program) -> bool:
        """Whether LLVM's verifier has no new error about the debug info of `edited`.

        MLIR parses debug info that lacks fields which LLVM needs. So where LLVM cannot be asked, no
        field may be dropped.
        """
        if not queries.collect_debug_info_fields(base):
            return True
        before = self._count_llvm_verifier_errors(base)
        if before is None:
            return edited.aliases == base.aliases and _preserves_debug_fields(base, edited)
        after = self._count_llvm_verifier_errors(edited)
        return after is not None and after <= before

    def preload_frameworks(self, program: Program) -> None:
        """Starts loading the frameworks that the program needs, since that takes seconds."""
        inferred_ops = (
            op
            for op in program.ops[:SAMPLED_OP_COUNT]
            if queries.get_dialect(op).uses_type_inference(op)
        )
        modules = sorted({queries.get_dialect(op).framework_module for op in inferred_ops} - {""})
        if modules and self._frameworks:
            self._frameworks.prepare(modules)

    def find_random_ops(self, program: Program) -> list[Op]:
        """The ops that draw random numbers."""
        random_ops, deterministic_labels = [], set()
        for op in filter(queries.is_compute_op, program.ops):
            if queries.get_label(op) in deterministic_labels:
                continue
            dialect = queries.get_dialect(op)
            is_remote = dialect.framework_module and dialect.uses_type_inference(op)
            answer = (
                self._call_in_framework_process(is_random_in_process, op)
                if is_remote
                else dialect.is_random(op)
            )
            if answer is None:
                deterministic_labels.add(queries.get_label(op))
            elif answer:
                random_ops.append(op)
        return random_ops

    def compute_folded_values(self, program: Program) -> dict[Value, str]:
        """The data of each value that a framework can compute from constants, in program order."""
        folded: dict[Value, str] = {}
        for op in (
            op for op in program.ops if op.operands and queries.get_dialect(op).may_fold(op)
        ):
            dummy = queries.get_dialect(op).get_dummy_operand_data(op)
            operands = [
                folded.get(value) or _get_constant_data(value) or dummy for value in op.operands
            ]
            if not all(operands):
                continue
            if (key := (_get_op_cache_key(op), *operands)) not in self._folds:
                self._folds[key] = self._call_in_framework_process(
                    fold_op_in_process, op, operands=operands
                )
            if data := self._folds[key]:
                folded[op.results[0]] = data
        return folded

    def has_no_new_invalid_ops_after_folding(self, base: Program, edited: Program) -> bool:
        """Whether each op still agrees with the shapes and axes that other ops compute for it.

        `update_result_types` cannot tell, since an edit earlier in such a chain leaves the op
        itself unchanged.
        """
        invalid_uids = self._find_invalid_uids_after_folding(edited)
        return not invalid_uids or invalid_uids <= self._find_invalid_uids_after_folding(base)

    def _find_invalid_uids_after_folding(self, program: Program) -> set[int]:
        folded = self.compute_folded_values(program)
        users = {user for value in folded for user in program.users(value)}
        return {
            op.uid
            for op in users
            if self.describe_op_violation(extract_op_with_folded_operands(op, folded))
        }

    def list_violations(self, program: Program) -> list[tuple[Op, str]]:
        results = ((op, self.describe_op_violation(op)) for op in program.ops)
        return [(op, violation) for op, violation in results if violation]

    def describe_op_violation(self, op: Op) -> str:
        inference = self._check_and_infer_cached(op)
        for value, type in zip(op.results, inference.types or (), strict=False):
            declared, inferred = (
                shapes.parse_shaped_type(value.type),
                shapes.parse_shaped_type(type),
            )
            if declared and inferred and not _are_shapes_compatible(declared.shape, inferred.shape):
                expected_type = shapes.with_shape(value.type, inferred.shape)
                return f"its result is {value.type}, and should be {expected_type}"
        return inference.violation

    def group_labels_by_checker(self, ops: Iterable[Op]) -> dict[str, list[str]]:
        """Groups the ops' labels by what checks them, such as "ONNX". Unchecked ops get ''."""
        labels_by_checker: dict[str, list[str]] = {}
        for op in ops:
            dialect = queries.get_dialect(op)
            inference = self._check_and_infer_cached(op)
            is_unknown = inference.has_crashed or (
                dialect.uses_type_inference(op) and inference == Inference()
            )
            labels_by_checker.setdefault("" if is_unknown else dialect.authority, []).append(
                queries.get_label(op)
            )
        return {name: list(dict.fromkeys(labels)) for name, labels in labels_by_checker.items()}

    def _check_and_infer_cached(self, op: Op) -> Inference:
        dialect = queries.get_dialect(op)
        try:
            dialect.check(op)
        except IllFormed as error:
            return Inference(None, str(error))
        except CheckerCrashedError:
            return Inference(has_crashed=True)
        if not dialect.uses_type_inference(op):
            return Inference(None, bounds.describe_out_of_bounds_access(op))
        if (key := _get_op_cache_key(op)) not in self._inferences:
            try:
                types = self._infer_types(op)
                self._inferences[key] = Inference(None if types is None else tuple(types))
            except IllFormed as error:
                self._inferences[key] = Inference(None, " ".join(str(error).split()))
            except CheckerCrashedError:
                self._inferences[key] = Inference()
        return self._inferences[key]

    def _validate_and_retype_op(self, old: Op, op: Op) -> bool:
        dialect = queries.get_dialect(op)
        if old_violation := self.describe_op_violation(old):
            # The op was ill formed already. That may be the bug itself, and it hides any new fault,
            # so only the op's sizes may change.
            is_similar = not dialect.uses_type_inference(op) or _differs_only_in_sizes(old, op)
            return is_similar and _mask_sizes(old_violation) == _mask_sizes(
                self.describe_op_violation(op)
            )
        before = self._check_and_infer_cached(old)
        is_same_form = _get_op_cache_key(op, with_data=False) == _get_op_cache_key(
            old, with_data=False
        )
        if dialect.uses_type_inference(op) and before.types is None and not is_same_form:
            return False  # Asking again could only crash the framework again.
        after = self._check_and_infer_cached(op)
        if (
            after.violation
            or after.has_crashed
            or bounds.count_full_size_axes_with_offset(op)
            > bounds.count_full_size_axes_with_offset(old)
        ):
            return False
        if dialect.uses_type_inference(op):
            if before.types is None or after.types is None:
                return is_same_form
            if not _preserves_equal_1d_operand_sizes(old, op) or not _assign_result_types(
                old, op, before.types, after.types
            ):
                return False
        if (key := (_get_op_cache_key(old), _get_op_cache_key(op))) not in self._changes:
            self._changes[key] = self._is_valid_op_change(old, op)
        return self._changes[key]

    def _infer_types(self, op: Op) -> list[str] | None:
        dialect = queries.get_dialect(op)
        if not dialect.framework_module:
            return dialect.infer_types_with_tool(op, self._tool)
        types: list[str] | None = self._call_in_framework_process(infer_types_in_process, op)
        return types

    def _is_valid_op_change(self, old: Op, new: Op) -> bool:
        dialect = queries.get_dialect(new)
        if not dialect.framework_module or not dialect.uses_type_inference(new):
            return dialect.is_valid_op_change(old, new)
        return bool(self._call_in_framework_process(is_valid_op_change_in_process, old, new))

    def _call_in_framework_process(
        self, function: Callable[..., object], *ops: Op, **extra_arguments: object
    ) -> Any:
        """Calls `function` in the frameworks' process. Returns None if that crashes or hangs."""
        with contextlib.suppress(CheckerCrashedError):
            if self._frameworks:
                name = f"{__name__}:{function.__name__}"
                return self._frameworks.call(
                    name, *map(clone_op_in_isolation, ops), *extra_arguments.values()
                )
        return None


def infer_types_in_process(op: Op) -> list[str] | None:
    return queries.get_dialect(op).infer_types_with_tool(op, None)


def fold_op_in_process(op: Op, operands: list[str]) -> str | None:
    return queries.get_dialect(op).fold(op, operands)


def is_random_in_process(op: Op) -> bool | None:
    return queries.get_dialect(op).is_random(op)


def is_valid_op_change_in_process(old: Op, new: Op) -> bool:
    return queries.get_dialect(new).is_valid_op_change(old, new)


def _get_constant_data(value: Value) -> str:
    source = value.op
    key = (
        queries.get_value_attribute_name(source) if source and queries.is_constant(source) else None
    )
    return (source.get(key) or "") if source and key else ""


def _preserves_debug_fields(base: Program, edited: Program) -> bool:
    """Whether each attribute with debug info in it is either gone, or as it was."""
    originals = {op.uid: op for op in base.ops}
    return all(
        text == originals.get(op.uid, op).get(key)
        for op in edited.find_ops_with_attribute_substring(".di_")
        for key, text in op.all_attributes.items()
        if ".di_" in text
    )


def _assign_result_types(old: Op, op: Op, before: tuple[str, ...], after: tuple[str, ...]) -> bool:
    """Gives the op its new result types. Returns False if they cannot be known.

    `before` holds the types inferred for `old`, and `after` those inferred for `op`.
    """
    has_same_operands = [v.type for v in op.operands] == [v.type for v in old.operands]
    for value, original, old_type, type in zip(
        op.results, old.results, before, after, strict=False
    ):
        edited, declared, inferred = map(
            shapes.parse_shaped_type, (value.type, original.type, type)
        )
        if not edited or not declared:
            continue
        if not inferred:
            if type != old_type or edited.shape != declared.shape or not has_same_operands:
                return False
            continue
        earlier = shapes.parse_shaped_type(old_type)
        is_as_before = earlier and (earlier.element_type, declared.element_type) == (
            inferred.element_type,
            edited.element_type,
        )
        if inferred.element_type != edited.element_type and not is_as_before:
            return False
        sizes = list(inferred.shape)
        for axis, size in enumerate(sizes):
            if len(sizes) != len(declared.shape) or len(sizes) != len(edited.shape):
                break
            if size is None and declared.shape[axis] is not None:
                was_known = earlier and earlier.shape[axis : axis + 1] != (None,)
                if was_known or not has_same_operands:
                    return False
                sizes[axis] = declared.shape[axis]
            elif edited.shape[axis] is None:
                sizes[axis] = None
        if 0 in sizes and 0 not in declared.shape:  # An empty tensor may fail for a new reason.
            return False
        value.type = shapes.with_shape(value.type, tuple(sizes))
    return True


def _preserves_equal_1d_operand_sizes(old: Op, op: Op) -> bool:
    """Whether 1-D operands of equal length, such as scales and zero points, are still equal.

    Many kernels would broadcast one of length 1, although the specification forbids that.
    """
    shaped = (
        (shapes.parse_shaped_type(a.type), shapes.parse_shaped_type(b.type))
        for a, b in zip(old.operands, op.operands, strict=False)
    )
    vectors = {
        (old_type.shape, new_type.shape)
        for old_type, new_type in shaped
        if old_type and new_type and len(old_type.shape) == 1
    }
    return len(vectors) == len(dict(vectors))


def _differs_only_in_sizes(old: Op, op: Op) -> bool:
    """Whether `op` differs from `old` only in sizes, and equal sizes are still equal.

    If a result has a size that no operand has, no size may change at all.
    """
    pairs = list(zip((*old.operands, *old.results), (*op.operands, *op.results), strict=False))
    if (len(old.operands), len(old.results), old.all_attributes) != (
        len(op.operands),
        len(op.results),
        op.all_attributes,
    ):
        return False
    for old_value, new_value in pairs:
        if queries.is_compile_time_type(old_value.type) and _get_operand_cache_key(
            old_value, False
        ) != _get_operand_cache_key(new_value, False):
            return False
        if _mask_sizes(old_value.type) != _mask_sizes(new_value.type):
            return False
    sizes = {
        pair
        for old_value, new_value in pairs
        for pair in zip(
            *map(shapes.parse_dimension_sizes, (old_value.type, new_value.type)), strict=True
        )
    }
    operand_sizes, result_sizes = (
        {size for v in values for size in shapes.parse_dimension_sizes(v.type)}
        for values in (old.operands, old.results)
    )
    return len(sizes) == len(dict(sizes)) and (
        result_sizes <= operand_sizes or all(a == b for a, b in sizes)
    )


def _are_shapes_compatible(declared: shapes.Shape, inferred: shapes.Shape) -> bool:
    pairs = zip(declared, inferred, strict=False)
    return len(declared) == len(inferred) and all(a == b or None in (a, b) for a, b in pairs)


def _mask_sizes(text: str) -> str:
    return re.sub(r"\b\d+|\?", "N", text)


def _get_op_cache_key(op: Op, with_data: bool = True) -> object:
    """A key that is equal for ops that any check would treat alike."""
    operands = tuple(_get_operand_cache_key(value, with_data) for value in op.operands)
    results = tuple(value.type for value in op.results)
    return (
        op.name,
        *op.all_attributes.items(),
        operands,
        results,
        queries.get_dialect(op).get_inference_context(op),
    )


def _get_operand_cache_key(value: Value, with_data: bool) -> object:
    source = value.op
    if source is None:
        return value.type
    if queries.is_compile_time_type(value.type) and queries.is_value_source_op(source):
        return _get_op_cache_key(source)
    if value.type == "index":  # It matters whether a slice uses the same value twice.
        quantity = bounds.resolve_to_constant_or_value(value)
        return quantity.uid if isinstance(quantity, Value) else str(quantity)
    key = (
        queries.get_value_attribute_name(source)
        if with_data and queries.is_constant(source)
        else None
    )
    return (
        (value.type, source.get(key))
        if key and queries.get_dialect(source).has_data
        else value.type
    )
