"""Narrows a result down from the user's command: into the failing tool, and then to one pass."""

from dataclasses import dataclass, field

from reducer.compiler import argv as commands
from reducer.diagnosis import failing_step, patterns
from reducer.diagnosis.isolate import Isolation
from reducer.diagnosis.patterns import PatternDiagnosis
from reducer.finding import Claim, Topic
from reducer.oracles.failure.oracle import FailureProblem


@dataclass
class Narrowing:
    source: FailureProblem  # at the level of the input
    one_tool: FailureProblem  # the same, or the failing step of a chain with what that step gets
    isolated: FailureProblem | None = None  # the failing passes with what they get
    passes: list[str] | None = None  # their names; empty if no pass fails by itself
    starts_at_root_cause: bool = True  # The first of the passes is the one to fix.
    claims: list[Claim] = field(default_factory=list)  # of isolation
    pattern_diagnosis: PatternDiagnosis | None = None
    crash_site: str = ""  # a phrase for a crash without symbols; see `crash_site.py`

    @property
    def narrowest_problem(self) -> FailureProblem:
        return self.isolated or self.one_tool


def narrow_failure(source: FailureProblem, isolates: bool) -> Narrowing:
    step = failing_step.reduce_failing_step(source) if source.oracle.command.is_chain else None
    narrowing = Narrowing(source, step or source, passes=[] if isolates else None)
    if not isolates or not narrowing.one_tool.oracle.command.compiler:
        return narrowing
    isolation = Isolation(narrowing.one_tool)
    narrowing.one_tool = isolation.minimize_command_flags()
    if step is None:
        narrowing.source = narrowing.one_tool
    if isolated := isolation.isolate_offending_pass():
        narrowing.passes = [
            pipeline_pass.name
            for pipeline_pass in commands.parse_pipeline_flag(isolated.oracle.command.argv)
        ]
        narrowing.isolated = isolation.embed_pipeline_if_reproducer(isolated)
        narrowing.starts_at_root_cause = isolation.has_root_cause
        narrowing.pattern_diagnosis = patterns.diagnose_failure_pattern(isolated)
        isolation.claims += narrowing.pattern_diagnosis.claims
    else:
        note = (
            "mreduce found no pass that shows the failure by itself, so only the flags were reduced"
        )
        isolation.claims.append(Claim(Topic.ISOLATE, note))
    narrowing.claims = isolation.claims
    return narrowing
