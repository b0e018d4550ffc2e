"""Names the rewrite pattern behind a failure of an opt tool, or behind wrong numbers.

The action log lists each pattern that was tried, and the debug counter stops after any number of
them. So the offending one is the first after which things go wrong.
"""

import bisect
import difflib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from interestingness import Command, Verdict
from interestingness.failures.diagnostic import Diagnostic
from reducer.compiler import actions
from reducer.compiler import argv as commands
from reducer.compiler.actions import ActionLog, PatternApplication
from reducer.compiler.opt import OptTool
from reducer.diagnosis import claims, op_provenance
from reducer.finding import Claim, Topic
from reducer.ir import Program
from reducer.oracles.failure.oracle import FailureProblem
from reducer.search import Case, Tester

MIN_CYCLE_APPLICATIONS = 2000  # A hang with more than these on a few ops is a cycle.
CYCLE_LENGTH = 100  # The last this many applications stand for that cycle.
_RAW_PRINT_FLAGS = ("--verify-each=false", "--mlir-print-op-generic", "--mlir-print-local-scope")


@dataclass
class PatternDiagnosis:
    names: list[str] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    diff: str = ""  # from the IR before the first offending pattern to the IR after it

    def add_patterns_and_claim(
        self, applications: Sequence[PatternApplication], claim: Claim
    ) -> PatternDiagnosis:
        names = (*self.names, *(application.pattern for application in applications))
        self.names = list(filter(None, dict.fromkeys(names)))
        self.claims.append(claim)
        return self


def diagnose_failure_pattern(problem: FailureProblem) -> PatternDiagnosis:
    """`problem` has an opt tool as its command, which runs only the passes that matter."""
    oracle, opt = problem.oracle, problem.oracle.opt
    if opt is None or oracle.command.budget or not opt.supports_flag(actions.LOG_FLAG):
        return _create_no_pattern_diagnosis("mreduce could not look for a pattern here")
    oracle.session.report_progress("finding the pattern")
    log, failure = _PatternSearch(problem, opt), oracle.failure
    if not log.actions.applications:
        return _create_no_pattern_diagnosis("no pattern is guilty, since the pass has tried none")
    if failure.is_measured:
        return log.diagnose_hang()
    if failure.is_always_bug and log.actions.ends_inside_pass:
        return log.diagnose_crash()
    if isinstance(failure, Diagnostic) and failure.is_ambiguous:
        return log.diagnose_legalization_failure(failure)
    if any(
        pipeline_pass.is_verification_pass
        for pipeline_pass in commands.parse_pipeline_flag(oracle.command.argv)[-1:]
    ):
        # A pattern that the failure needs may only have brought the fault into the checker's view.
        return _create_no_pattern_diagnosis(
            "no pattern is named, since the IR verifies until a checker refuses it"
        )
    return log.diagnose_invalid_ir()


def diagnose_mismatch_pattern(
    opt: OptTool, before: Program, flag: str, is_correct: Callable[[Program], bool | None]
) -> PatternDiagnosis:
    """`flag` runs the pass that makes `before` wrong."""
    if not opt.supports_flag(actions.LOG_FLAG):
        return _create_no_pattern_diagnosis("mreduce could not look for a pattern here")
    log = bytearray()
    with actions.capture_action_log(log) as flags:
        opt.transform_program(before, flag, *flags)
    applications = actions.parse_action_log(log.decode(errors="replace")).applications

    @functools.cache
    def evaluate_with_pattern_limit(count: int) -> bool | None:
        output = opt.transform_program(before, flag, *actions.get_pattern_limit_flags(count))
        return is_correct(output) if output else None

    count = _bisect_min_count(
        len(applications), lambda count: evaluate_with_pattern_limit(count) is False
    )
    if count == 0:
        return _create_no_pattern_diagnosis(
            "no pattern is guilty, since the IR is wrong without any"
        )
    if count > len(applications) or not evaluate_with_pattern_limit(count - 1):
        return _create_no_pattern_diagnosis(
            "no pattern is named, since the IR between the patterns cannot be run"
        )
    application = applications[count - 1]
    sentence = f"the IR is right until {_describe_application(application)}, and wrong after that"
    diagnosis = PatternDiagnosis().add_patterns_and_claim(
        [application], Claim(Topic.PATTERN, sentence)
    )
    return replace(
        diagnosis, diff=_diff_ir_across_pattern(opt, Case.from_program(before).text, [flag], count)
    )


class _PatternSearch:
    def __init__(self, problem: FailureProblem, opt: OptTool) -> None:
        self.opt, self.text = opt, problem.text
        self.oracle = problem.oracle.without_early_stop()
        self.tester = Tester(opt.session, self.oracle)
        command, log = self.oracle.check.command, bytearray()
        limits = self.oracle.check.apply_hang_timeout(opt.session.create_limits(opt.timeout))
        with actions.capture_action_log(log) as flags:
            write = opt.session.blobs.create_file_writer(self.text)
            run_and_observe = self.oracle.runner.local.run_and_observe
            self.run = opt.session.call(
                run_and_observe, command.with_flags(*flags), write, limits
            ).run
        self.actions: ActionLog = actions.parse_action_log(log.decode(errors="replace"))

    def diagnose_crash(self) -> PatternDiagnosis:
        innermost = self.actions.unfinished[-1]
        if isinstance(innermost, str):
            return _create_no_pattern_diagnosis(
                "no pattern is guilty, since the pass crashes outside of any"
            )
        application = self.actions.applications[innermost]
        if self._test_with_pattern_limit(innermost).is_interesting:
            return _create_no_pattern_diagnosis(
                f"it crashes when {_describe_application(application)}, but also if that is skipped"
            )
        sentence = f"it crashes when {_describe_application(application)}: `{application.op[:200]}`"
        return PatternDiagnosis().add_patterns_and_claim(
            [application], self._create_pattern_claim(sentence, innermost + 1)
        )

    def diagnose_hang(self) -> PatternDiagnosis:
        applications = self.actions.applications
        if len(applications) < MIN_CYCLE_APPLICATIONS:
            sentence = (
                f"the last step before it hangs is that {_describe_application(applications[-1])}"
            )
            return PatternDiagnosis().add_patterns_and_claim(
                applications[-1:], Claim(Topic.PATTERN, sentence)
            )
        sentence = f"it goes on trying {_format_pattern_names(applications[-CYCLE_LENGTH:])}"
        return PatternDiagnosis().add_patterns_and_claim(
            applications[-CYCLE_LENGTH:], Claim(Topic.PATTERN, sentence)
        )

    def diagnose_legalization_failure(self, failure: Diagnostic) -> PatternDiagnosis:
        wrapped = [label for label in failure.subject if "." in label and label[0].isalpha()]
        names = (op_provenance.parse_failing_op_name(self.run.output), *wrapped[:1])
        declined = [
            application
            for application in self.actions.applications
            if application.op_names == names
        ]
        if not declined:
            return _create_no_pattern_diagnosis(f"no pattern was tried on `{names[-1]}`")
        sentence = f"`{names[-1]}` is left as it is by {_format_pattern_names(declined)}"
        return PatternDiagnosis().add_patterns_and_claim(declined, Claim(Topic.PATTERN, sentence))

    def diagnose_invalid_ir(self) -> PatternDiagnosis:
        applications, diagnosis = self.actions.applications, PatternDiagnosis()
        failing = _bisect_min_count(
            len(applications), lambda count: self._test_with_pattern_limit(count).is_interesting
        )
        if failing == 0:
            return _create_no_pattern_diagnosis(
                "no pattern is guilty, since it fails alike without any"
            )
        if failing > len(applications):
            return _create_no_pattern_diagnosis(
                "no pattern is named, since the failure goes away under the debug counter"
            )
        # A conversion that is cut short fails for that. Any other pass may have broken the IR
        # earlier, with another message.
        breaking = failing
        if self._test_with_pattern_limit(0).passes:
            breaking = _bisect_min_count(
                failing, lambda count: not self._test_with_pattern_limit(count).passes
            )
        if breaking < failing:
            sentence = (
                f"it passes until {_describe_application(applications[breaking - 1])}, which "
                "breaks the IR"
            )
            diagnosis.add_patterns_and_claim(
                [applications[breaking - 1]], self._create_pattern_claim(sentence, breaking)
            )
        sentence = (
            f"the failure shows as soon as {_describe_application(applications[failing - 1])}"
        )
        diagnosis.add_patterns_and_claim(
            [applications[failing - 1]], self._create_pattern_claim(sentence, failing)
        )
        flags = [
            argument
            for argument in self.oracle.command.argv
            if argument.startswith("--pass-pipeline=")
        ]
        return replace(
            diagnosis, diff=_diff_ir_across_pattern(self.opt, self.text, flags, breaking)
        )

    def _create_case_with_pattern_limit(self, count: int) -> Case:
        command: Command = self.oracle.command
        return Case(self.text, argv=(*command.argv, *actions.get_pattern_limit_flags(count)))

    def _test_with_pattern_limit(self, count: int) -> Verdict:
        return self.tester.test_case(self._create_case_with_pattern_limit(count))

    def _create_pattern_claim(self, sentence: str, count: int) -> Claim:
        """Its runs stop just before and just after the pattern."""
        runs = [
            claims.create_run_record_from_case(
                self.oracle,
                self._create_case_with_pattern_limit(limit),
                self._test_with_pattern_limit(limit),
            )
            for limit in (count - 1, count)
        ]
        return Claim(Topic.PATTERN, sentence, runs)


def _bisect_min_count(max_count: int, predicate: Callable[[int], bool]) -> int:
    """The least count up to `max_count` that satisfies `predicate`, or else `max_count + 1`."""
    return 0 if predicate(0) else bisect.bisect(range(max_count + 1), False, 1, key=predicate)


def _create_no_pattern_diagnosis(sentence: str) -> PatternDiagnosis:
    return PatternDiagnosis(claims=[Claim(Topic.PATTERN, sentence)])


def _describe_application(application: PatternApplication) -> str:
    pattern = f"`{application.pattern}`" if application.pattern else "a pattern without a name"
    return f"{pattern} runs on `{application.op_names[-1]}`"


def _format_pattern_names(applications: Sequence[PatternApplication]) -> str:
    names = (
        f"`{application.pattern}`" if application.pattern else "a pattern without a name"
        for application in applications
    )
    return ", ".join(dict.fromkeys(names))


def _diff_ir_across_pattern(opt: OptTool, text: str, flags: Sequence[str], count: int) -> str:
    """What pattern number `count` changes. A conversion shows no IR until it is complete."""
    write = opt.session.blobs.create_file_writer(text)
    before, after = (
        opt.run_and_print_ir(
            write, *flags, *_RAW_PRINT_FLAGS, *actions.get_pattern_limit_flags(limit)
        ).text
        for limit in (count - 1, count)
    )
    before = before or opt.run_and_print_ir(write, *_RAW_PRINT_FLAGS).text
    if not before or not after:
        return ""
    lines = difflib.unified_diff(
        before.splitlines(), after.splitlines(), "before", "after", lineterm=""
    )
    return "\n".join(lines)
