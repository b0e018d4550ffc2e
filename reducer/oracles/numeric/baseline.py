"""What is known of the program whose values were captured, and so of the candidates made of it."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

from interestingness.failures.numeric import Tensor
from reducer.dialects import queries
from reducer.edits import signature
from reducer.ir import Op, Program


@dataclass(frozen=True)
class Baseline:
    program: Program
    expected_values: Mapping[int, Tensor]  # the reference's tensor for each value, by uid

    def keeps_accumulator_uses(self, candidate: Program) -> bool:
        """Whether no further reduction depends on the order in which its elements are combined."""
        return _count_unused_accumulator_args(candidate) <= _count_unused_accumulator_args(
            self.program
        )

    def get_cached_reference_results(
        self, entry: Op, arguments: tuple[Tensor, ...]
    ) -> list[Tensor] | None:
        """The reference's results for a subgraph of the program, which it need not run again."""
        block, returns = entry.regions[0][0], signature.list_return_ops(entry)
        pairs = zip(block.arguments, arguments, strict=True)
        has_own_inputs = all(
            value.uid in self.expected_values
            and self.expected_values[value.uid].digest == tensor.digest
            for value, tensor in pairs
        )
        if not has_own_inputs or len(entry.blocks) > 1 or len(returns) != 1:
            return None
        is_subgraph = all(
            self._op_keys_by_uid.get(op.uid) == _compute_structural_op_key(op)
            for op in block.ops[:-1]
        )
        has_state = any("memref" in value.type for op in block.ops for value in op.results)
        is_known = all(value.uid in self.expected_values for value in returns[0].operands)
        if has_state or not is_subgraph or not is_known:
            return None
        return [self.expected_values[value.uid] for value in returns[0].operands]

    @functools.cached_property
    def _op_keys_by_uid(self) -> dict[int, object]:
        outer = (op for function in self.program.functions for op in function.blocks[0].ops)
        return {op.uid: _compute_structural_op_key(op) for op in outer}


def _compute_structural_op_key(op: Op) -> object:
    return [
        (
            nested.uid,
            nested.all_attributes,
            [(v.uid, v.type) for v in (*nested.operands, *nested.results)],
        )
        for nested in op.walk()
    ]


@functools.lru_cache(maxsize=4)
def _count_unused_accumulator_args(program: Program) -> int:
    combined = (
        value
        for op in program.ops
        if op.regions
        for value in queries.get_dialect(op).list_accumulator_arguments(op)
    )
    return sum(not program.users(value) for value in combined)
