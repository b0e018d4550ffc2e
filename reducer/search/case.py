"""A case is what shrinks: a text, its parsed program, a command line and input tensors."""

import functools
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from reducer.dialects import queries
from reducer.digests import compute_digest
from reducer.edits import size
from reducer.edits.size import Size
from reducer.ir import Op, Program, printer, syntax

if TYPE_CHECKING:  # This import loads numpy, which only numeric runs need.
    from interestingness.failures.numeric import Tensor


MAX_MEASURED_OPS = 5000  # ops


@dataclass(frozen=True)
class Call:
    """The function to run, and its inputs. An empty call means that the program is not run."""

    function: str = ""
    argument_types: tuple[str, ...] = ()
    arguments: tuple[Tensor, ...] = ()
    result_types: tuple[str, ...] = ()
    # A runner prints a whole float, such as 0, as it prints an integer.
    prints_floats: bool = False

    @property
    def name(self) -> str:
        """The function's name without the escapes that MLIR writes."""
        return syntax.unquote(f'"{self.function}"')


@dataclass(frozen=True, eq=False)
class Case:
    text: str
    program: Program | None = None  # None while the input is reduced as text
    argv: tuple[str, ...] = ()  # It replaces the oracle's command while flags are being reduced.
    call: Call = field(default_factory=Call)
    diagnostic_uids: tuple[int, ...] = ()  # the uids of the ops that the diagnostic points at

    @classmethod
    def from_program(cls, program: Program) -> Case:
        return cls(printer.to_text(program), program)

    def with_diagnostic_lines(self, lines: tuple[int, ...]) -> Case:
        """Returns the case with the ops on these lines of its text as its diagnostic ops."""
        ops = printer.find_ops_at_lines(self.program, lines) if self.program and lines else ()
        uids = tuple(op.uid for op in ops)
        return replace(self, diagnostic_uids=uids) if uids != self.diagnostic_uids else self

    @property
    def diagnostic_ops(self) -> list[Op]:
        ops = (
            {op.uid: op for op in self.program.ops} if self.program and self.diagnostic_uids else {}
        )
        return [ops[uid] for uid in self.diagnostic_uids if uid in ops]

    @property
    def op_count(self) -> int | None:
        return self.program.op_count if self.program else None

    @property
    def working_op_count(self) -> int:
        """Counts the ops that compute something, and not constants or other value source ops.

        A very large program counts all its ops, since measuring it would cost more than a test.
        """
        return (
            self.op_count
            if self.op_count and self.op_count > MAX_MEASURED_OPS
            else self.size.working_ops
        )

    @functools.cached_property
    def has_compute_op(self) -> bool:
        """Whether the program has any op besides functions, terminators, constants and the like."""
        return self.program is not None and any(map(queries.is_compute_op, self.program.ops))

    @property
    def has_no_filler_constants(self) -> bool:
        """Whether the edit that made this case has put no constant instead of a value."""
        return not (self.program and self.program.has_fillers)

    def is_smaller_than(self, other: Case) -> bool:
        # This avoids measuring a large case.
        if self.op_count and other.op_count and self.op_count != other.op_count:
            return self.op_count < other.op_count
        return self.size < other.size

    @functools.cached_property
    def uids(self) -> frozenset[int]:
        return frozenset(op.uid for op in self.program.ops) if self.program else frozenset()

    @functools.cached_property
    def size(self) -> Size:
        return (size.measure_program(self.program) if self.program else Size(0))._replace(
            characters=size.count_characters_including_blobs(self.text) + len(" ".join(self.argv)),
            digits=sum(len(tensor.list_simpler_arrays()) for tensor in self.call.arguments),
        )

    @functools.cached_property
    def digest(self) -> str:
        data = compute_digest(*(tensor.digest for tensor in self.call.arguments))
        return compute_digest(self.text, self.argv, data if self.call.function else "")
