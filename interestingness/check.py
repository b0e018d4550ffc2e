"""A command together with the failure that it must show."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from interestingness.commands import fast_paths
from interestingness.commands.command import (
    NO_SYMBOLS_VARIABLE,
    SYMBOLIZER_MARKUP_VARIABLE,
    Command,
)
from interestingness.errors import NotReproducedError, format_output_excerpt
from interestingness.execution.process import Limits, RunStopReason
from interestingness.execution.runner import Observation, Runner
from interestingness.execution.workdir import Writer
from interestingness.failures import classification, diagnostic, frames
from interestingness.failures.crash import Crash
from interestingness.failures.diagnostic import SubjectParser
from interestingness.failures.failure import ExitStatus, Failure, Hang, OutputMatch, ScriptVerdict
from interestingness.failures.sanitizer import SanitizerReport
from interestingness.serialization import serializable

SYMBOLIZER_TIMEOUT_SECONDS = 60  # llvm-symbolizer reads gigabytes of debug information
# A test must exceed its budget by this factor. Without a margin, the search would end at the very
# edge of the budget, and the result would not fail reliably.
BUDGET_MARGIN = 1.5


@serializable(
    "fails=is_interesting passes seconds blamed=diagnostic_lines other=other_summary "
    "other_identity is_cut_short=is_inconclusive phase"
)
@dataclass(frozen=True)
class Verdict:
    is_interesting: bool  # The run shows the expected failure.
    passes: bool = False  # The run shows no failure at all, as far as the test can tell.
    seconds: float = 0.0
    diagnostic_lines: tuple[int, ...] = ()  # the lines that the diagnostic points at
    other_summary: str | None = None  # the summary of a different failure
    other_identity: str | None = None  # the `Failure.identity` of that different failure
    is_inconclusive: bool = False  # With more time, or the machine to itself, it might have failed.
    phase: str | None = None  # the compiler phase that failed, if the command lists its phases


@serializable("command failure needs_acceptance control step", unstored="subject_parser")
@dataclass(frozen=True)
class Check:
    command: Command
    failure: Failure
    subject_parser: SubjectParser
    needs_acceptance: bool = False  # The script or pipe must also accept the file.
    control: Command | None = None  # the command of --passes-with, which must succeed
    step: int | None = None  # in a chain of tools, the number of the step that must fail

    def failure_implies_valid_ir(self, text: str, first_compiler: Command | None = None) -> bool:
        """Whether this text, if it shows the failure, has passed the compiler's own verifier.

        The answer is a heuristic, so each recheck verifies the text. For a script,
        `first_compiler` is the one that gets the text.
        """
        command = first_compiler or self.command
        is_unverified = any("verif" in argument for argument in command.argv[1:])
        rejected_op = re.match(r"'([\w.]+)' op ", self.failure.summary)
        is_after_verifier = not self.failure.is_ambiguous or self.failure.is_diagnostic
        is_after_verifier &= not (
            self.failure.names_rejected_op and rejected_op and f'"{rejected_op[1]}"' in text
        )
        return bool(command.compiler and is_after_verifier) and not is_unverified

    def with_argv(self, argv: Sequence[str]) -> Check:
        """Returns a check for the same failure under another command, with the same fast paths."""
        old_command = self.command
        command = replace(
            Command.from_argv(argv),
            env=old_command.env,
            is_native=old_command.is_native,
            budget=old_command.budget,
        )
        return replace(self, command=command, needs_acceptance=False, step=None)

    def with_scaled_budget(self, factor: float) -> Check:
        budget = self.command.budget and self.command.budget.scale(factor)
        return replace(self, command=replace(self.command, budget=budget))

    def apply_hang_timeout(self, limits: Limits) -> Limits:
        if isinstance(self.failure, Hang):
            return replace(limits, timeout=self.failure.seconds)
        return limits

    def matches_observation(self, observation: Observation) -> bool:
        if (self.needs_acceptance and not observation.is_accepted) or observation.step != self.step:
            return False
        return classification.run_shows_failure(self.failure, observation.run)

    def run(self, runner: Runner, write: Writer, limits: Limits) -> tuple[Verdict, Observation]:
        command = self.with_scaled_budget(BUDGET_MARGIN).command
        observation = self._run_without_symbol_lookup(runner, write, limits)
        observation = observation or runner.run_and_observe(
            command, write, self.apply_hang_timeout(limits)
        )
        if self.needs_symbolized_rerun(observation):
            symbolizer_limits = replace(
                limits, timeout=(limits.timeout or 0) + SYMBOLIZER_TIMEOUT_SECONDS
            )
            observation = runner.run_and_observe(
                fast_paths.with_symbolization(self.command), write, symbolizer_limits
            )
        verdict = self.get_verdict(observation)
        if verdict.is_interesting and self.control:
            control = runner.run_and_observe(self.control, write, limits).run
            seconds = max(verdict.seconds, control.seconds)
            has_timed_out = control.stop_reason is RunStopReason.TIME
            verdict = replace(verdict, seconds=seconds, is_inconclusive=has_timed_out)
            verdict = replace(verdict, is_interesting=control.status == 0)
        return verdict, observation

    def _run_without_symbol_lookup(
        self, runner: Runner, write: Writer, limits: Limits
    ) -> Observation | None:
        """Tries a run whose stack trace has no names at all. Returns None if that cannot decide.

        Without the symbolizer, LLVM still looks up each frame among the exported symbols. That can
        take as long as the rest of the run.
        """
        has_addresses = isinstance(self.failure, Crash) and self.failure.top_frames
        if (
            not has_addresses
            or self.needs_acceptance
            or NO_SYMBOLS_VARIABLE not in dict(self.command.env)
        ):
            return None
        observation = runner.run_and_observe(
            self.command.with_env(**{SYMBOLIZER_MARKUP_VARIABLE: "1"}), write, limits
        )
        return (
            observation
            if self.matches_observation(observation)
            or not frames.has_symbolizer_markup(observation.run.output)
            else None
        )

    def needs_symbolized_rerun(self, observation: Observation) -> bool:
        """Whether a run with symbols could match: one function can crash at several addresses."""
        if NO_SYMBOLS_VARIABLE not in dict(self.command.env) or self.matches_observation(
            observation
        ):
            return False
        if isinstance(self.failure, SanitizerReport):
            # Suppressions name functions, so without symbols any other report may be false.
            return SanitizerReport.from_run(observation.run) is not None
        return isinstance(self.failure, Crash) and self.failure.matches_ignoring_frames(
            observation.run
        )

    def get_verdict(self, observation: Observation) -> Verdict:
        run = observation.run
        if self.matches_observation(observation):
            diagnostic_lines = diagnostic.parse_error_line_numbers(run.output, "input.mlir")
            return Verdict(True, False, run.seconds, diagnostic_lines)
        if run.stop_reason in (RunStopReason.TIME, RunStopReason.SHARED_MEMORY):
            return Verdict(False, seconds=run.seconds, is_inconclusive=True)
        other = classification.classify_run(run, self.subject_parser) if run.status else None
        is_clean = (
            run.status == 0 if observation.sees_compiler else not run.stop_reason and not other
        )
        # A run just under the budget is the same blow-up, or noise.
        if budget := self.command.budget:
            is_clean &= run.usage < budget.limit / 2
        if other is None or other == self.failure:
            return Verdict(False, is_clean, run.seconds)
        return Verdict(False, False, run.seconds, (), other.summary, other.identity)


def record_failure(
    command: Command,
    observation: Observation,
    subject_parser: SubjectParser,
    match: str | None,
    hang: float | None,
) -> Check:
    """Records the expected failure from the first run. Raises `NotReproducedError` without one."""
    return replace(
        _create_check_from_observation(command, observation, subject_parser, match, hang),
        step=observation.step,
    )


def _create_check_from_observation(
    command: Command,
    observation: Observation,
    subject_parser: SubjectParser,
    match: str | None,
    hang: float | None,
) -> Check:
    run = observation.run
    failure: Failure | None
    if hang is not None:
        if run.stop_reason is not RunStopReason.TIME:
            raise _create_not_reproduced_error(
                f"the command {run.describe_exit()} before {hang:g} s", "Lower --hang.", observation
            )
        return Check(command, Hang(hang), subject_parser)
    if run.stop_reason is RunStopReason.TIME:
        fix = "If the hang is the bug, use --hang TIME; otherwise allow more with --timeout."
        raise _create_not_reproduced_error(f"the test {run.describe_exit()}", fix, observation)
    if run.stop_reason:
        raise _create_not_reproduced_error(
            f"the test {run.describe_exit()}", "Raise --memory-limit, or print less.", observation
        )
    failure = classification.classify_run(run, subject_parser)
    is_always_bug = failure is not None and failure.is_always_bug
    # A crash prints no "error", so the pipe that looks for one says no.
    is_hidden_crash = observation.sees_compiler and is_always_bug
    needs_acceptance = bool(observation.is_accepted)
    if command.has_script_or_pipe_verdict and not observation.is_accepted and not is_hidden_crash:
        raise _create_not_reproduced_error(
            "the test says that the input does not fail",
            _format_test_fix_hint(command, observation),
            observation,
        )
    if match is not None:
        if not OutputMatch(match).matches(run):
            raise _create_not_reproduced_error(
                f"the output does not match {match!r}", "Change --match.", observation
            )
        return Check(command, OutputMatch(match), subject_parser, needs_acceptance)
    if not command.has_script_or_pipe_verdict and run.status == 0 and not is_always_bug:
        fix = "Give a command that fails, or use --test for a script whose exit 0 means 'fails'."
        raise _create_not_reproduced_error("the command succeeds on the input", fix, observation)
    if isinstance(failure, diagnostic.Diagnostic) and observation.pipe_output:
        errors = diagnostic.parse_errors(run, subject_parser)
        piped_errors = (error for error in errors if error.text[:80] in observation.pipe_output)
        failure = next(piped_errors, failure)
    fallback = ScriptVerdict() if command.has_script_or_pipe_verdict else ExitStatus.from_run(run)
    return Check(command, failure or fallback, subject_parser, needs_acceptance)


def _format_test_fix_hint(command: Command, observation: Observation) -> str:
    if command.must_fail:
        return "With --test-must-fail, the test must exit with a status other than 0."
    if command.pipe is not None:
        return f"The compiler {observation.run.describe_exit()}; check the pattern after the `|`."
    return (
        "A --test exits 0 when the file still fails. If yours exits with another status then, as "
        "mlir-reduce's do, add --test-must-fail; a failing compiler command goes after `--`."
    )


def _create_not_reproduced_error(
    cause: str, fix: str, observation: Observation
) -> NotReproducedError:
    return NotReproducedError(
        f"{cause}. {fix}\nIts output:\n{format_output_excerpt(observation.run.output)}"
    )
