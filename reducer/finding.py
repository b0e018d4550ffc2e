"""What a job has found out, as plain data. `--json` writes it, and docs/api.md explains it.

A field that is None does not apply, or was not reached before a stop, and is left out of the JSON.
"""

import enum
from dataclasses import dataclass, field
from typing import Any

from interestingness import UsageError
from interestingness.serialization import deserialize, serializable, serialize

JSON_VERSION = 1
# The values of `validated_by` that name no op checker. They are part of the format.
ONLY_CUTS, PASSING_VARIANT = "cuts alone", "the twin"


@serializable("kind summary")
@dataclass
class FailureRecord:
    kind: str
    summary: str


@serializable("before after")
@dataclass
class OpCounts:
    before: int | None  # Both are None for an input that was reduced as text.
    after: int | None


@serializable("command ir is_whole output")
@dataclass
class Reproducer:
    command: tuple[str, ...]  # `{}` stands for the file
    ir: str = ""
    is_whole: bool = True  # It is false if `ir` was cut short, or lacks its weights.
    output: str | None = None  # the file that has it, if one was written


class RunOutcome(enum.StrEnum):
    FAILS = "fails"  # in the way of the finding
    PASSES = "passes"
    OTHER = "other"  # It does neither, for example because it fails in another way.


class Topic(enum.StrEnum):
    """What a claim is about. This is the label of its line in the summary."""

    RESULT = "result"
    SOURCE = "source"
    DIAGNOSIS = "diagnosis"
    CHECKED = "checked"
    SLICE = "slice"
    ISOLATE = "isolate"
    PATTERN = "pattern"
    WORKAROUND = "workaround"
    RELEASES = "releases"
    NEEDS = "needs"
    LIT = "lit test"
    OTHER_BUG = "other bug"


@serializable("command outcome file ir")
@dataclass
class RunRecord:
    """One run. With neither `file` nor `ir`, its program had the input's weights or names."""

    command: tuple[str, ...]  # `{}` stands for the program
    outcome: RunOutcome
    file: str | None = None
    ir: str | None = None


@serializable("topic sentence runs")
@dataclass
class Claim:
    """A sentence about the result, and the runs that it rests on."""

    topic: Topic
    sentence: str
    runs: list[RunRecord] = field(default_factory=list)


@serializable("op reason")
@dataclass
class IllFormedOp:
    op: str
    reason: str


@serializable("file judge=evaluator")
@dataclass
class EvaluatedIr:
    file: str | None
    evaluator: str  # what ran it


@serializable("command change remarks")
@dataclass
class Workaround:
    command: tuple[str, ...]  # `{}` stands for the file
    change: str  # how it differs from the user's command
    remarks: list[str]  # what it costs, and what is known of its numbers


@serializable("function atol rtol run_flags has_own_programs")
@dataclass
class ComparisonSettings:
    """What it takes to run a numeric result again, beside its files."""

    function: str | None = None
    atol: float | None = None
    rtol: float | None = None
    run_flags: tuple[str, ...] = ()
    has_own_programs: bool = False  # The user's runner or script is needed.


@serializable("file summary")
@dataclass
class OtherBug:
    file: str
    summary: str


@serializable("op ordinal namesakes=same_name_count source operands result")
@dataclass(frozen=True)
class Origin:
    """An op where a wrong value first appears, or one that leads to that op."""

    op: str
    ordinal: int  # among the ops of this name
    same_name_count: int
    source: str | None
    operands: list[str]  # the range of each
    result: str | None

    @property
    def name(self) -> str:
        return (
            f"{self.op} ({self.ordinal} of {self.same_name_count})"
            if self.same_name_count > 1
            else self.op
        )

    @property
    def name_with_location(self) -> str:
        return f"{self.name} at {self.source}" if self.source else self.name

    @property
    def operand_ranges(self) -> str:
        return " and ".join(f"[{text}]" for text in self.operands)

    @property
    def operand_and_result_ranges(self) -> str:
        operands = self.operand_ranges
        return f"{operands} -> [{self.result}]".lstrip() if self.result else operands


@serializable("ops uses nesting")
@dataclass
class Graph:
    ops: list[str]
    uses: list[tuple[int, int]]  # from the position of an op to that of its user
    nesting: list[tuple[int, int]]


@serializable(
    "summary reproducers versions graph failing_ops output frames nearest_passing pass_diff "
    "pattern_diff workarounds inputs script"
)
@dataclass
class Evidence:
    """What a report shows. It names no directory, node or source file of the user's."""

    summary: str  # of the failure, as the result words it
    reproducers: list[Reproducer]  # the narrowest, and then the one at the level of the input
    versions: dict[str, str]
    graph: Graph | None = None
    failing_ops: list[str] = field(default_factory=list)  # the working ops of the narrowest
    output: str = ""  # of the compiler on the narrowest reproducer
    frames: list[str] = field(default_factory=list)
    nearest_passing: str = ""  # a diff from the result to a variant that passes
    pass_diff: str = ""  # from the last right IR to the first wrong one
    pattern_diff: str = ""  # from the IR before the offending pattern to the IR after it
    workarounds: list[str] = field(default_factory=list)  # each as a line for the shell
    inputs: list[str] = field(default_factory=list)  # of a numeric result
    script: str = ""  # the commands of its repro.sh


@serializable(
    "output command failure ops signature input compiler_version substitutes tests=test_count "
    "seconds fixed_point stopped not_written failure_rate claims vouched_by=validated_by "
    "unvouched=unvalidated ill_formed passes_without passes patterns workarounds source isolated "
    "slice model other_bugs report lit lit_passes_on_twin=lit_passes_on_control evidence inputs "
    "script compile comparing=comparison_settings origin worst second_opinion=cross_check "
    "precision pass_range last_right=last_good first_wrong=first_bad may_be_later"
)
@dataclass
class Finding:
    output: str | None  # None stands for standard output.
    command: tuple[str, ...]
    failure: FailureRecord
    ops: OpCounts
    signature: dict[str, Any] | None = None  # all that it takes to recognise the failure again
    input: str | None = None  # the file that was reduced, as the user named it
    compiler_version: str | None = None  # as its --version says
    substitutes: list[str] | None = None  # the tools that mreduce used in place of the user's
    test_count: int = 0
    seconds: float = 0.0
    fixed_point: bool = False
    stopped: bool = False
    not_written: list[str] | None = None
    failure_rate: float | None = None
    claims: list[Claim] = field(default_factory=list)
    # How the result was checked.
    validated_by: list[str] | None = None
    unvalidated: list[str] | None = None
    ill_formed: list[IllFormedOp] | None = None
    passes_without: str | None = None
    # What isolation found. `passes` is empty, and null in JSON, if no pass fails by itself.
    passes: list[str] | None = None
    patterns: list[str] | None = None
    workarounds: list[Workaround] | None = None
    source: Reproducer | None = None
    isolated: Reproducer | None = None
    # The files that were written beside the result.
    slice: str | None = None
    model: str | None = None
    other_bugs: list[OtherBug] | None = None
    report: str | None = None
    lit: str | None = None
    lit_passes_on_control: bool | None = None
    evidence: Evidence | None = None
    # These are for wrong numbers.
    inputs: str | None = None
    script: str | None = None
    compile: tuple[str, ...] | None = None
    comparison_settings: ComparisonSettings | None = None
    origin: list[Origin] | None = None
    worst: list[str] | None = None
    cross_check: str | None = None
    precision: str | None = None
    pass_range: list[str] | None = None  # the passes from the last right IR to the first wrong one
    last_good: EvaluatedIr | None = None
    first_bad: EvaluatedIr | None = None
    may_be_later: bool = False  # The tested build judged that IR, and a later pass may spoil it.

    def list_claim_sentences(self, topic: Topic) -> list[str]:
        return [claim.sentence for claim in self.claims if claim.topic == topic]

    def to_json(self) -> dict[str, Any]:
        fields = {key: value for key, value in serialize(self).items() if value is not None}
        if self.passes == []:
            fields["passes"] = None
        return {"version": JSON_VERSION, "output": self.output, **fields}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Finding:
        """Also reads what earlier releases wrote, which lacks the newer fields."""
        if fields.get("version") != JSON_VERSION:
            raise UsageError(
                f"this result has format version {fields.get('version')}. Upgrade mreduce."
            )
        if "passes" in fields:
            fields = {**fields, "passes": fields["passes"] or []}
        return deserialize(fields, cls)
