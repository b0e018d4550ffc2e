"""Gathers what a report shows, by running the result and variants of it."""

import difflib
import importlib.metadata
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from interestingness.commands.command import format_shell_command
from interestingness.execution.tool_queries import query_version
from interestingness.failures import frames
from reducer.compiler.opt import OptTool, strip_outer_module
from reducer.diagnosis import triggers
from reducer.diagnosis.patterns import PatternDiagnosis
from reducer.diagnosis.redaction import get_redacted_summary, redact_paths
from reducer.dialects import queries
from reducer.emit import report
from reducer.finding import Evidence, Finding, Graph, Reproducer
from reducer.ir import MODULE, Program, graph
from reducer.ir.syntax import BLOB
from reducer.oracles.failure.oracle import FailureProblem
from reducer.search import Case, Tester
from reducer.session import Session

MAX_FRAMES = MAX_OUTPUT_LINES = 12
MAX_IR_LENGTH = 40_000  # GitHub takes 65,536 in an issue.
MAX_GRAPH_OPS = 40


def add_failure_evidence(
    finding: Finding,
    narrowest: FailureProblem,
    source: FailureProblem,
    compilers: Sequence[Path],
    crash_site: str,
) -> None:
    """`source` is the result at the level of the input. `narrowest` is the same, or isolated."""
    oracle, session = narrowest.oracle, narrowest.oracle.session
    run, arguments = oracle.run_and_observe(narrowest.text).run, oracle.command.typed_argv
    levels = [narrowest] if narrowest is source else [narrowest, source]
    reproducers = [
        create_reproducer(
            [redact_paths(argument, [argument]) for argument in level.oracle.command.typed_argv],
            level.text,
        )
        for level in levels
    ]
    summary = get_redacted_summary(oracle.failure, run) + crash_site
    finding.evidence = evidence = Evidence(
        summary, reproducers, query_tool_and_host_versions(compilers, session)
    )
    evidence.graph = build_op_graph(narrowest.best.program)
    ops = narrowest.best.program.ops if narrowest.best.program else []
    evidence.failing_ops = sorted(set(map(queries.get_label, filter(queries.is_compute_op, ops))))
    messages = run.output.partition("Stack dump")[0].strip()
    tested = rf"{re.escape(str(session.scratch.root))}\S*/input\.mlir"
    lines = redact_paths(re.sub(tested, report.FILE_NAMES[0], messages), arguments).splitlines()
    evidence.output = "\n".join(line[:300] for line in lines[:MAX_OUTPUT_LINES])
    top = frames.drop_signal_handler_frames(frames.parse_first_trace(run.output))[:MAX_FRAMES]
    texts = (
        redact_paths(frame.text[:160] or frame.function_or_address, arguments) for frame in top
    )
    if any(frame.function for frame in top):  # Addresses alone mean nothing on another build.
        evidence.frames = [f"#{number} {text}" for number, text in enumerate(texts)]
    # The user's own ops and flags say more than those of a lowered form.
    if source.best.program and source.oracle.opt:
        full_oracle = source.oracle.without_early_stop()
        command = full_oracle.check.command
        argv = command.argv if command.is_direct_compiler_run else ()
        find_and_add_triggers(
            finding, Tester(session, full_oracle), source.best, argv, source.oracle.opt
        )


def create_reproducer(command: Sequence[str], text: str, output: str | None = None) -> Reproducer:
    shortened = BLOB.sub('"0x...', text[:MAX_IR_LENGTH])
    return Reproducer(tuple(command), shortened, shortened == text, output)


def add_pattern_and_workaround_evidence(
    finding: Finding, pattern_diagnosis: PatternDiagnosis | None
) -> None:
    evidence = finding.evidence
    assert evidence
    evidence.pattern_diff = BLOB.sub('"0x...', pattern_diagnosis.diff if pattern_diagnosis else "")[
        : MAX_IR_LENGTH // 4
    ]
    for workaround in finding.workarounds or ():
        evidence.workarounds.append(
            format_shell_command(
                [redact_paths(argument, [argument]) for argument in workaround.command],
                "model.mlir",
            )
        )


def find_and_add_triggers(
    finding: Finding, tester: Tester, failing: Case, argv: tuple[str, ...], opt: OptTool
) -> None:
    """Varies the case and the flags of `argv`, which is empty if the test shows no flags."""
    trigger_claims, nearest = triggers.find_trigger_claims_and_variant(tester, failing, argv)
    finding.claims += trigger_claims
    if nearest and finding.evidence:
        texts = (
            strip_outer_module(opt.to_custom_form(case.text) or "") for case in (failing, nearest)
        )
        old, new = (text.splitlines() for text in texts)
        diff = difflib.unified_diff(old, new, "fails", "passes", n=len(old), lineterm="")
        finding.evidence.nearest_passing = "\n".join(diff)[:MAX_IR_LENGTH]


def build_op_graph(program: Program | None) -> Graph | None:
    ops = [op for op in program.ops if op.name != MODULE and not op.symbol] if program else []
    if not program or len(ops) > MAX_GRAPH_OPS:
        return None
    indices = {op: index for index, op in enumerate(ops)}

    def list_edges(edge_kind: graph.EdgeKind) -> list[tuple[int, int]]:
        pairs = graph.build_dependency_graph(program, edge_kind).edges
        return [
            (indices[source], indices[target])
            for source, target in pairs
            if source in indices and target in indices
        ]

    return Graph(
        list(map(queries.get_label, ops)),
        list_edges(graph.EdgeKind.VALUE),
        list_edges(graph.EdgeKind.NESTING),
    )


def query_tool_and_host_versions(tools: Iterable[Path], session: Session) -> dict[str, str]:
    version_by_name: dict[str, str] = {}
    for tool in tools:
        name = f"{tool.name} (the other one)" if tool.name in version_by_name else tool.name
        version_by_name[name] = query_version(tool, session.scratch) or "unknown"
    return {
        **version_by_name,
        "mreduce": importlib.metadata.version("mlir-mreduce"),
        "Host": platform.platform(),
    }
