"""Follows the op that an error is about back through the snapshots, to the pass that made it."""

import re
from dataclasses import dataclass

from reducer.diagnosis.tracing import PassInput, Tracer
from reducer.dialects import queries
from reducer.ir import MODULE, Op

_OP_IN_ERROR = re.compile(
    r"error: (?:'([\w.]+)' op |failed to legalize operation '([\w.]+)')"
    r"|see current operation:\s*(?:%\S+ = )?\"([\w.]+)\"\("
)


@dataclass(frozen=True)
class CreatingPass:
    op: str
    # The passes from the one that made the op to the one that fails, both included.
    pass_count: int
    is_lowering: bool  # That pass removed some kind of op, so it may only have translated one.


def parse_failing_op_name(output: str) -> str | None:
    """The name of the op that the first error is about."""
    match = _OP_IN_ERROR.search(output)
    return next(filter(None, match.groups())) if match else None


def find_ops_named(name: str | None, stage: PassInput) -> list[Op]:
    return [op for op in stage.program.ops if op.name == name]


def is_module_or_symbol_with_body(op: Op) -> bool:
    """An error on such an op is about something inside it, which it does not name."""
    return op.name == MODULE or (op.symbol is not None and any(op.regions))


def find_creating_pass(name: str, tracer: Tracer) -> CreatingPass | None:
    """The pass since which the IR has had an op of this name. None means that the input has one.

    The program is reduced, so it hardly has another op of that name that plays no part in the
    failure.
    """
    log = tracer.log
    for index in reversed(range(len(log.dumps) - 1)):
        if f'"{name}"(' not in log.read_ir(log.dumps[index]):
            before, after = tracer.get_stage_before(index), tracer.get_stage_before(index + 1)
            if not before or not after:
                return None
            removed_labels = _collect_compute_op_labels(before) - _collect_compute_op_labels(after)
            return CreatingPass(name, len(log.dumps) - index, bool(removed_labels))
    return None


def was_skipped_by_conversion(tracer: Tracer, creating_pass: CreatingPass | None) -> bool:
    """Whether an earlier conversion got the op and left it, where a fix might lower it."""
    dumps = tracer.log.dumps
    since = len(dumps) - creating_pass.pass_count + 1 if creating_pass else 0
    failing = dumps[-1].pipeline_pass if dumps else None
    passes = (dump.pipeline_pass for dump in dumps[since:-1] if dump.pipeline_pass)
    return any(
        pipeline_pass.is_conversion and pipeline_pass.name != (failing and failing.name)
        for pipeline_pass in passes
    )


def _collect_compute_op_labels(stage: PassInput) -> set[str]:
    return {queries.get_label(op) for op in stage.program.ops if queries.is_compute_op(op)}
