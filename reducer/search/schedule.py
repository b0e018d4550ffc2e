"""The passes as the search sees them, and their order."""

import functools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from interestingness import UsageError
from reducer import entry_points
from reducer.compiler.opt import OptTool
from reducer.dialects import bounds, queries
from reducer.dialects.op_checker import OpChecker
from reducer.edits import repair
from reducer.edits.draft import Edit
from reducer.ir import Op, Program
from reducer.options import Options
from reducer.passes import registry, shape_ops, slices, statements, text
from reducer.passes.base import ProgramPass, Strategy, Tag
from reducer.search.case import Case
from reducer.session import timeouts

ENTRY_POINT_GROUP = "mreduce.passes"
MAX_FILTERED_EDITS = 40  # Filtering builds a candidate for each edit.
TOOL_PASSES = ("symbol-dce", "cse", "canonicalize")


class PassTimeoutError(Exception):
    """A pass ran out of time, and would likely do so on the smaller cases too."""


@dataclass(frozen=True)
class Pass[E]:
    """A pass lists edits of a case, and applies any subset of them to a copy. It tests nothing."""

    name: str
    summary: str
    list_edits: Callable[[Case], Iterable[E]]
    apply: Callable[[Case, Sequence[E]], Case | None]
    strategy: Strategy = Strategy.SUBSETS
    tags: Tag = Tag.NONE


def get_docstring_summary(function: object) -> str:
    return (function.__doc__ or "").strip().partition("\n")[0]


def is_pass_selected(name: str, options: Options) -> bool:
    return name not in options.skipped_passes and name in (options.only_passes or [name])


def select_enabled_passes(passes: Iterable[Pass[Any]], options: Options) -> list[Pass[Any]]:
    return [
        reduction_pass
        for reduction_pass in passes
        if is_pass_selected(reduction_pass.name, options)
    ]


def _apply_edits_to_case(
    keep_signatures: bool,
    op_checker: OpChecker | None,
    is_cut: bool,
    case: Case,
    edits: Sequence[Edit],
) -> Case | None:
    base = case.program
    program = base and repair.apply_edits(
        base, edits, keep_signatures, None if is_cut else op_checker
    )
    # A cut replaces values with filler constants, which may be out of bounds as an offset or size.
    if (
        base
        and program
        and is_cut
        and bounds.count_bounds_violations(program) > bounds.count_bounds_violations(base)
    ):
        return None
    return Case.from_program(program) if program else None


def wrap_program_pass(
    program_pass: ProgramPass, keep_signatures: bool, op_checker: OpChecker | None = None
) -> Pass[Any]:
    def list_edits(case: Case) -> Iterable[Any]:
        if not case.program or (
            program_pass.max_ops is not None and case.program.op_count > program_pass.max_ops
        ):
            return ()
        all_edits: list[Any] = list(program_pass.list_edits(case.program))
        # One ill-formed edit would spoil each chunk that it is in.
        may_filter = (
            Tag.INDEPENDENT in program_pass.tags
            and op_checker
            and 1 < len(all_edits) <= MAX_FILTERED_EDITS
        )
        if may_filter and not apply(case, all_edits):
            return [edit for edit in all_edits if apply(case, [edit])]
        return all_edits

    apply = functools.partial(
        _apply_edits_to_case,
        keep_signatures,
        op_checker,
        bool(program_pass.tags & (Tag.CUT | Tag.FAITHFUL)),
    )
    return Pass(
        program_pass.name,
        get_docstring_summary(program_pass.list_edits),
        list_edits,
        apply,
        program_pass.strategy,
        program_pass.tags,
    )


def _create_diagnostic_ops_pass(
    name: str, find: Callable[[Program, list[Op]], Iterable[Edit]], keep_signatures: bool
) -> Pass[Edit]:
    """Wraps a pass that starts from the diagnostic ops."""

    def list_edits(case: Case) -> Iterable[Edit]:
        return (
            find(case.program, case.diagnostic_ops) if case.program and case.diagnostic_uids else ()
        )

    apply = functools.partial(_apply_edits_to_case, keep_signatures, None, True)
    tags = Tag.CUT | Tag.SLICE | Tag.COMPILE_ONLY
    return Pass(name, get_docstring_summary(find), list_edits, apply, Strategy.ONE_BY_ONE, tags)


def _create_shape_ops_pass(op_checker: OpChecker, keep_signatures: bool) -> Pass[Any]:
    edits = functools.partial(shape_ops.fold_shape_ops, op_checker)
    row = ProgramPass(
        "shape-ops",
        edits,
        Strategy.SUBSETS,
        Tag.REWRITE | Tag.FAITHFUL,
        registry.MAX_SMALL_PROGRAM_OPS,
    )
    return replace(
        wrap_program_pass(row, keep_signatures),
        summary=get_docstring_summary(shape_ops.fold_shape_ops),
    )


def _is_tool_pass_applicable(name: str, program: Program) -> bool:
    """Whether one of `TOOL_PASSES` is worth a run of the tool."""
    if name == "symbol-dce":
        return any(op.symbol and not queries.is_public_symbol(op) for op in program.ops)
    if name == "cse":
        ops = [op for op in program.ops if op.results]
        is_dead = (not any(map(program.users, op.results)) for op in ops)
        return len({(op.name, *op.operands) for op in ops}) < len(ops) or any(is_dead)
    return program.op_count > 3  # a function, one op and its return


def _create_opt_tool_pass(opt: OptTool | None, name: str) -> Pass[OptTool]:
    """Wraps a clean-up pass of the user's opt tool. That very pass may hang or miscompile."""
    usable = [opt] if opt and opt.can_run_passes and opt.is_verifier_enabled else []

    def list_edits(case: Case) -> list[OptTool]:
        return list(usable) if case.program and _is_tool_pass_applicable(name, case.program) else []

    def apply(case: Case, tools: Sequence[OptTool]) -> Case | None:
        timeout = timeouts.get_cleanup_pass_timeout(case.size.ops)
        start = time.monotonic()
        program = case.program and tools[0].transform_program(
            case.program, f"--{name}", timeout=timeout
        )
        if time.monotonic() - start > timeout:
            raise PassTimeoutError
        if not program or not case.program or program.op_count >= case.size.ops:
            return None
        # Folding may reveal, or even cause, an out-of-bounds slice that stems from a filler
        # constant.
        after, before = (
            bounds.count_bounds_violations(version) for version in (program, case.program)
        )
        return Case.from_program(program) if after <= before else None

    tags = Tag.TOOL | (Tag.REWRITE if name == "canonicalize" else Tag.NONE)
    return Pass(
        name, f"Run the opt tool's own --{name}.", list_edits, apply, Strategy.ONE_BY_ONE, tags
    )


def _load_plugin_passes() -> Iterator[ProgramPass]:
    for entry in sorted(entry_points.list_entry_points(ENTRY_POINT_GROUP), key=str):
        try:
            edits = entry.load()
        except Exception as error:
            raise UsageError(
                f"cannot load the pass {entry.name!r} from {entry.value}: {error}. "
                "Repair or uninstall its package."
            ) from None
        yield ProgramPass(entry.name, edits, tags=Tag.REWRITE)


def list_program_passes(
    opt: OptTool | None,
    keep_signatures: bool,
    runs_tool_passes: bool = True,
    shrinks_inner_shapes: bool = False,
) -> list[Pass[Any]]:
    def create_passes(rows: Iterable[ProgramPass]) -> list[Pass[Any]]:
        return [
            wrap_program_pass(row, keep_signatures, opt.op_checker if opt else None) for row in rows
        ]

    early = [
        *create_passes(registry.CUTS),
        _create_shape_ops_pass(opt.op_checker if opt else OpChecker(), keep_signatures),
        *create_passes([*registry.SIMPLIFICATIONS, *_load_plugin_passes()]),
    ]
    tool_passes = (
        [_create_opt_tool_pass(opt, name) for name in TOOL_PASSES] if runs_tool_passes else []
    )
    # Shrinking a shape changes the signature, so --keep-signature rules those passes out. An
    # oracle that refuses a changed signature by itself may ask for them all the same.
    has_shapes = shrinks_inner_shapes or not keep_signatures
    return [
        _create_diagnostic_ops_pass("locate", slices.slice_around_ops, keep_signatures),
        _create_diagnostic_ops_pass("producers", slices.drop_producer_subgraphs, keep_signatures),
        *early,
        *tool_passes,
        *create_passes(registry.SHAPES if has_shapes else ()),
    ]


def list_fixed_entry_point_passes(opt: OptTool | None) -> list[Pass[Any]]:
    """Returns the passes for a program whose entry point the test calls, and so must find as it is.

    Unlike under `--keep-signature`, the shapes inside it shrink, and symbols get plain names.
    """
    names = next(
        reduction_pass
        for reduction_pass in list_program_passes(opt, keep_signatures=False)
        if reduction_pass.name == "names"
    )
    keeping = list_program_passes(opt, keep_signatures=True, shrinks_inner_shapes=True)
    return [
        names if reduction_pass.name == "names" else reduction_pass
        for reduction_pass in keeping
        if reduction_pass.name != "reroot"
    ]


def list_statement_passes() -> list[Pass[Any]]:
    def create_statement_pass(
        name: str, list_edits: Callable[[str], Iterable[statements.Edit]]
    ) -> Pass[statements.Edit]:
        strategy = (
            Strategy.ONE_BY_ONE if list_edits is statements.forward_operands else Strategy.SUBSETS
        )
        return Pass(
            name,
            f"As text: {get_docstring_summary(list_edits)}",
            lambda case: list_edits(case.text),
            lambda case, chosen: Case(statements.apply_edits(case.text, chosen)),
            strategy,
        )

    return [
        create_statement_pass(name, list_edits) for name, list_edits in statements.PASSES.items()
    ]


def list_text_passes() -> list[Pass[Any]]:
    def apply(case: Case, spans: Sequence[text.Span]) -> Case:
        return Case(text.remove_spans(case.text, spans))

    def create_text_pass(name: str, spans: Callable[[str], Iterable[text.Span]]) -> Pass[text.Span]:
        summary = f"As text: {get_docstring_summary(getattr(spans, 'func', spans))}"
        return Pass(name, summary, lambda case: spans(case.text), apply, Strategy.HALVES)

    return [create_text_pass(name, spans) for name, spans in text.PASSES.items()]
