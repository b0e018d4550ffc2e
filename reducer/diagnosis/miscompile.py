"""`numeric --isolate`: bisects snapshots to find the pass that first makes the numbers wrong."""

import difflib
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from interestingness import Command
from interestingness.commands import fast_paths, programs
from reducer.compiler import argv as commands
from reducer.compiler import drivers
from reducer.compiler.logs import Log
from reducer.compiler.opt import DUMP_EACH_CHANGE, GENERIC_FLAGS, strip_outer_module
from reducer.diagnosis import evaluators, patterns
from reducer.diagnosis.evaluators import EvaluationContext, Evaluator
from reducer.diagnosis.patterns import PatternDiagnosis
from reducer.dialects import iree_dispatch
from reducer.emit import lit
from reducer.emit.filecheck import CheckWriter
from reducer.ir import MODULE, Program, parser, pipeline
from reducer.ir.pipeline import PipelinePass
from reducer.oracles.numeric.oracle import NumericOracle

# After this many snapshots that no evaluator could run, the search gives a range.
MAX_UNEVALUATED = 24
THE_REFERENCE = "the reference"


@dataclass(frozen=True)
class IrDump:
    text: str
    pipeline_pass: PipelinePass | None = None  # the pass that made it; None for the source
    anchor: str = MODULE  # the op that this pass ran on

    @functools.cached_property
    def program(self) -> Program:
        """Most snapshots are never parsed, since that would take longer than all the runs."""
        return parser.parse(self.text)


@dataclass(frozen=True)
class Boundary:
    last_good: IrDump
    good_evaluator: str
    # The snapshots after that one, up to the first wrong one, or else up to the last.
    later: list[IrDump]
    bad_evaluator: Evaluator | None  # It is None if only the compiled module is known to be wrong.

    @property
    def passes(self) -> list[str]:
        return [snapshot.pipeline_pass.name for snapshot in self.later if snapshot.pipeline_pass]

    @property
    def is_narrowed_to_one_pass(self) -> bool:
        return len(self.later) == 1 and self.bad_evaluator is not None

    @property
    def is_evaluated_by_tested_build(self) -> bool:
        return (
            isinstance(self.bad_evaluator, evaluators.CompilerEvaluator)
            and self.bad_evaluator.is_same_build
        )


class BadSourceError(Exception):
    """No pass can be blamed. The message says why."""


def find_miscompile_boundary(context: EvaluationContext) -> Boundary:
    """If the source is right, the boundary lies between it and the compiled module."""
    session = context.oracle.session
    session.report_progress("finding the pass")
    command, source_evaluator = context.oracle.command, _validate_source_and_name_evaluator(context)
    # The dumps of codegen are long, so they are only asked for if all before them is right.
    for stopping in drivers.get_driver(command).list_progressive_compile_commands(command):
        boundary = _bisect_dumps(
            context, _compile_and_collect_dumps(context, stopping), source_evaluator
        )
        if boundary.bad_evaluator:
            break
    return boundary


def _validate_source_and_name_evaluator(context: EvaluationContext) -> str:
    """A reference defines what is right. Without one, the NaN may be the program's own."""
    if context.expected is not None:
        return THE_REFERENCE
    source = IrDump(context.source.text).program
    is_correct, evaluator = _run_first_applicable_evaluator(
        evaluators.create_available_evaluators(context, ()), source
    )
    if evaluator is None:
        raise BadSourceError("nothing here gets other numbers from the result. Give --reference")
    if not is_correct:
        raise BadSourceError(f"{evaluator.name} gets no finite numbers from the result either")
    return evaluator.name


def _bisect_dumps(
    context: EvaluationContext, snapshots: list[IrDump], source_evaluator: str
) -> Boundary:
    runnable = [
        index
        for index, item in enumerate(snapshots)
        if iree_dispatch.is_runnable_by_other_tools(item.text)
    ]
    available = evaluators.create_available_evaluators(
        context, (snapshots[index].program for index in runnable)
    )
    good, bad = 0, len(snapshots)
    good_evaluator, bad_evaluator = source_evaluator, None
    unanswered: set[int] = set()
    while len(unanswered) < MAX_UNEVALUATED:
        index = _choose_next_bisection_index(
            [item for item in runnable if good < item < bad], unanswered
        )
        if index is None:
            break
        context.oracle.session.report_progress(f"finding the pass among {bad - good}")
        answer, evaluator = _run_first_applicable_evaluator(available, snapshots[index].program)
        if evaluator is None:
            unanswered.add(index)
        elif answer:
            good, good_evaluator = index, evaluator.name
        elif evaluator is not bad_evaluator and _evaluator_reports_mismatch(
            evaluator, snapshots[0].program
        ):
            available.remove(evaluator)  # It shares the bug, and would blame the first pass.
        else:
            bad, bad_evaluator = index, evaluator
    return Boundary(snapshots[good], good_evaluator, snapshots[good + 1 : bad + 1], bad_evaluator)


def _choose_next_bisection_index(between: list[int], unanswered: set[int]) -> int | None:
    """The middle of the open snapshots beside the right one, or else of those after a gap.

    What cannot be run comes in long stretches, so the neighbours of such a snapshot come last.
    """
    stretches = itertools.groupby(between, unanswered.__contains__)
    untried = [list(stretch) for is_gap, stretch in stretches if not is_gap]
    if not untried:
        return None
    stretch = untried[0] if between[0] not in unanswered else untried[-1]
    return stretch[len(stretch) // 2]


def _run_first_applicable_evaluator(
    evaluators: Sequence[Evaluator], program: Program
) -> tuple[bool | None, Evaluator | None]:
    answers = (
        (evaluator.computes_expected_results(program), evaluator)
        for evaluator in evaluators
        if evaluator.supports_program(program)
    )
    return next((pair for pair in answers if pair[0] is not None), (None, None))


def _evaluator_reports_mismatch(evaluator: Evaluator, program: Program) -> bool:
    return (
        evaluator.supports_program(program)
        and evaluator.computes_expected_results(program) is False
    )


def _compile_and_collect_dumps(context: EvaluationContext, command: Command) -> list[IrDump]:
    """The source, and then the IR after each pass that changes it."""
    oracle, session, source = context.oracle, context.oracle.session, context.source
    path = session.create_directory() / "log"
    command = fast_paths.list_commands_fastest_first(command)[0]
    command = command.with_flags(*DUMP_EACH_CHANGE, GENERIC_FLAGS[0], *commands.DISCARD_OUTPUT)
    write = session.blobs.create_file_writer(source.text)
    session.call(
        oracle.local_runner.run_and_observe,
        replace(command, log_path=str(path)),
        write,
        oracle.recheck_limits,
    )
    log, snapshots, last = Log(path, session.blobs), [IrDump(source.text)], ""
    for dump in log.dumps:
        text = log.read_ir(dump)
        if dump.pipeline_pass and text != last and not iree_dispatch.is_consteval_dump(text):
            snapshots.append(IrDump(text, dump.pipeline_pass, dump.anchor or MODULE))
            last = text
    return snapshots


def to_readable_ir(oracle: NumericOracle, snapshot: IrDump) -> str:
    return strip_outer_module(oracle.opt.to_custom_form(snapshot.text) or snapshot.text)


def diff_good_and_bad_ir(before: str, after: str) -> str:
    lines = before.splitlines(), after.splitlines()
    return "\n".join(difflib.unified_diff(*lines, "last right", "first wrong", lineterm=""))


def reproduce_with_single_pass(
    oracle: NumericOracle, boundary: Boundary
) -> list[PipelinePass] | None:
    """The one pass with its nesting, if it also gives wrong IR when the opt tool runs it."""
    before, after = boundary.last_good.program, boundary.later[0]
    assert after.pipeline_pass
    paths = commands.list_anchor_paths(before, after.anchor)
    for options in dict.fromkeys([(), after.pipeline_pass.options]):
        passes = [replace(after.pipeline_pass, anchors=path, options=options) for path in paths]
        output = oracle.opt.transform_program(before, _format_pipeline_flag(passes))
        if output and _computes_expected_results(boundary, output) is False:
            return passes
    return None


def diagnose_offending_pattern(
    oracle: NumericOracle, boundary: Boundary, passes: list[PipelinePass]
) -> PatternDiagnosis:
    is_correct = functools.partial(_computes_expected_results, boundary)
    return patterns.diagnose_mismatch_pattern(
        oracle.opt, boundary.last_good.program, _format_pipeline_flag(passes), is_correct
    )


def build_miscompile_lit_test(
    oracle: NumericOracle, boundary: Boundary, passes: list[PipelinePass], summary: str
) -> str:
    """A test that fails while the pass prints the IR that was judged wrong.

    Nobody knows yet what the fixed pass will print.
    """
    opt, ir = oracle.opt, lit.escape_directives(to_readable_ir(oracle, boundary.last_good))
    output = (
        opt.run_and_print_ir(
            oracle.session.blobs.create_file_writer(ir), _format_pipeline_flag(passes)
        ).text
        or ""
    )
    tool = programs.get_invocation_name(opt.program)
    argv = commands.without_output_flag(commands.build_opt_argv((tool, *opt.flags), passes))
    return lit.format_negated_filecheck_test(
        argv, summary, ir, CheckWriter().generate_check_lines(output)
    )


def _computes_expected_results(boundary: Boundary, program: Program) -> bool | None:
    evaluator = boundary.bad_evaluator
    return (
        evaluator.computes_expected_results(program)
        if evaluator and evaluator.supports_program(program)
        else None
    )


def _format_pipeline_flag(passes: list[PipelinePass]) -> str:
    return f"--pass-pipeline={pipeline.to_text(passes)}"
