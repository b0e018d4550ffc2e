"""Says whether a case still makes the command fail in the expected way."""

import dataclasses
import functools
from dataclasses import dataclass

from interestingness import Check, Command, Failure, Limits, Observation, Verdict
from interestingness.commands import fast_paths
from reducer.compiler import drivers
from reducer.compiler.opt import OptTool, list_ir_texts_by_readability
from reducer.dialects.op_checker import OpChecker
from reducer.ir import cloning
from reducer.oracles.failure import flakiness
from reducer.oracles.failure.expected_failure import FailingInput
from reducer.search import Case, Problem
from reducer.session import Session, SessionRunner, timeouts

# These extra runs accompany the final recheck, to notice a failure that is flaky.
FLAKINESS_CHECK_RUNS = 2


@dataclass(frozen=True)
class FailureOracle:
    runner: SessionRunner
    failing_input: FailingInput
    check: Check  # the expected check, with the fast paths that were shown to keep the failure
    seconds: float
    attempt_count: int = 1  # above 1 for a failure that is flaky
    needs_custom_form: bool = False
    keeps_generic_form: bool = False
    is_strict: bool = False  # It verifies every case, and gives a hang its whole time.
    # It also verifies a case that does not fail, so that invalid IR never counts as passing.
    verifies_passing_cases: bool = False

    @property
    def original_check(self) -> Check:
        return self.failing_input.check

    @property
    def command(self) -> Command:
        """The command as the user typed it."""
        return self.failing_input.check.command

    @property
    def failure(self) -> Failure:
        return self.failing_input.check.failure

    @property
    def session(self) -> Session:
        return self.runner.session

    @property
    def opt(self) -> OptTool | None:
        return self.failing_input.parsed.opt

    @property
    def identity(self) -> dict[str, object]:
        return {
            "check": self.check,
            "has_opt_tool": self.opt is not None,
            "needs_custom_form": self.needs_custom_form,
            "attempts": self.attempt_count,
            "takes_no_shortcuts": self.is_strict,
            "judges_variants": self.verifies_passing_cases,
        }

    @property
    def is_ambiguous(self) -> bool:
        return self.check.failure.is_ambiguous

    @property
    def op_checker(self) -> OpChecker:
        return self.opt.op_checker if self.opt else OpChecker()

    @property
    def tests_text_verbatim(self) -> bool:
        return not self.needs_custom_form

    @property
    def is_test_conclusive(self) -> bool:
        is_steady = self.attempt_count == 1 and not self.failure.is_measured
        return is_steady and self.tests_text_verbatim and not self.failing_input.script

    def run_and_observe(self, text: str) -> Observation:
        """Runs the command as typed on a text."""
        return self.runner.run_command_on_text(self.command, text)

    def prepare_case_for_test(self, case: Case) -> Case:
        return case

    def get_tested_text(self, case: Case) -> str | None:
        if self.opt and self.needs_custom_form:
            return self.opt.to_custom_form(
                case.text, bool(case.program and case.program.shows_locations)
            )
        return case.text

    def test(self, case: Case, limits: Limits) -> Verdict:
        text = self.get_tested_text(case)
        if text is None:
            return Verdict(False)
        check = self._get_check(case)
        verdict = self._run_until_failure(check, text, limits)
        # A flaky failure must show twice, or luck could trade a frequent failure for a rare one.
        if verdict.is_interesting and self.attempt_count > 1:
            verdict = self._run_until_failure(check, text, limits)
        if self.needs_custom_form:
            return dataclasses.replace(verdict, diagnostic_lines=())
        # Verify only after the test, since few cases fail and verifying can cost half a test.
        needs_verification = verdict.is_interesting and (
            self.is_strict
            or not check.failure_implies_valid_ir(case.text, self.failing_input.first_compiler)
        )
        if self.verifies_passing_cases and not verdict.is_interesting:
            needs_verification = not verdict.is_inconclusive and not (
                verdict.passes and check.command.compiler
            )
        if needs_verification and self.opt and not self.opt.is_valid_ir(text):
            return Verdict(False, seconds=verdict.seconds)
        return verdict

    def _get_check(self, case: Case) -> Check:
        return self.check.with_argv(case.argv) if case.argv else self.check

    def _run_until_failure(self, check: Check, text: str, limits: Limits) -> Verdict:
        for _ in range(self.attempt_count):
            verdict, observation = check.run(
                self.runner, self.session.blobs.create_file_writer(text), limits
            )
            if verdict.is_interesting:
                phase = drivers.get_driver(check.command).get_failing_phase(observation.files)
                return dataclasses.replace(verdict, phase=phase)
        return verdict

    @property
    def _final_checks(self) -> list[Check]:
        is_repeated = self.failing_input.failure_rate == 1 and not self.failure.is_measured
        checks = [self.original_check]
        if is_repeated:
            checks += [self.check] * FLAKINESS_CHECK_RUNS
        return checks

    def _list_recheck_texts(self, case: Case) -> list[str]:
        opt = None if self.keeps_generic_form else self.opt
        return list_ir_texts_by_readability(case.text, case.program, opt)

    def recheck(self, case: Case, is_final: bool) -> str | None:
        opt, is_steady = self.opt, self.failing_input.failure_rate == 1
        checks = self._final_checks if is_final else [self.check]
        for text in self._list_recheck_texts(case):
            tries = range(1 if is_steady else 2 * self.attempt_count)
            is_shown = any(all(self._run_checks(checks, text)) for _ in tries)
            if is_shown and not self._is_interesting_to_script(text):
                continue
            if is_shown and (not is_final or not opt or opt.is_valid_ir(text)):
                return text
            if (
                is_final
                and is_steady
                and not self.failure.is_measured
                and 0 < self.measure_failure_rate(text, self.check) < 1
            ):
                return None
        return None

    def _is_interesting_to_script(self, text: str) -> bool:
        script = self.failing_input.script
        checks = [script.check] * script.attempt_count if script else []
        return not script or any(self._run_checks([check], text)[0] for check in checks)

    def measure_failure_rate(self, text: str, check: Check) -> float:
        return sum(self._run_checks([check] * flakiness.RATE_RUNS, text)) / flakiness.RATE_RUNS

    @property
    def _recheck_limits(self) -> Limits:
        session = self.session
        return session.create_limits(
            timeouts.get_recheck_timeout(session.options, self.failing_input.seconds)
        )

    def _run_checks(self, checks: list[Check], text: str) -> list[bool]:
        runner, session = self.runner, self.session
        original = self.original_check
        limits = self._recheck_limits
        started = [runner.submit_run_on_text(check.command, text, limits) for check in checks]
        outcomes = []
        for check, future in zip(checks, started, strict=True):
            observation = session.wait_for_result(future)
            if check.needs_symbolized_rerun(observation):
                observation = runner.run_command_on_text(original.command, text, limits)
            outcomes.append(check.matches_observation(observation))
        control = (
            any(outcomes)
            and original.control
            and runner.run_command_on_text(original.control, text, limits)
        )
        return [
            has_matched and (not control or control.run.status == 0) for has_matched in outcomes
        ]

    def reparse_case(self, case: Case) -> Case | None:
        forms = self.session.submit(
            self._list_recheck_texts, case
        )  # The recheck will need them next.
        program = case.program and self.opt and self.opt.transform_program(case.program)
        self.session.wait_for_result(forms)
        if not (program and case.program):
            return None
        cloning.copy_uids(program, case.program)
        return Case.from_program(program)

    def create_stricter_oracle(self, case: Case) -> FailureOracle:
        note, replace = self.session.note, functools.partial(dataclasses.replace, self)
        if self.failing_input.script and not any(
            map(self._is_interesting_to_script, self._list_recheck_texts(case))
        ):
            return self._create_script_only_oracle(self.failing_input.script)
        if not self.is_strict and self.opt and not self.opt.is_valid_ir(case.text):
            return self._create_strict_mode_oracle()
        rate = self.measure_failure_rate(case.text, self.check)
        if 0 < rate < 1 and self.failing_input.failure_rate == 1:
            note("flaky", flakiness.describe_failure_rate(rate))
            failing_input = dataclasses.replace(self.failing_input, failure_rate=rate)
            return replace(failing_input=failing_input, attempt_count=failing_input.attempt_count)
        if (
            rate == 0
            and self.check != self.original_check
            and all(self._run_checks([self.original_check], case.text))
        ):
            note("shortcut", "the cheaper command misses the failure, so yours now runs as typed")
            return replace(check=self.original_check, seconds=self.failing_input.seconds)
        if rate < 1:
            note("flaky", "the best version failed only by luck, so the search goes back")
            return replace(attempt_count=max(self.attempt_count, 2))
        if self.check != self.original_check and not all(
            self._run_checks([self.original_check], case.text)
        ):
            note("shortcut", "the command as typed fails differently, so it is now run that way")
            return replace(check=self.original_check, seconds=self.failing_input.seconds)
        if self.opt and not self.needs_custom_form:
            note("test", "the custom form behaves differently, so it is tested from now on")
            return replace(needs_custom_form=True)
        note("result", "kept in generic form, since the custom form loses the failure")
        return replace(needs_custom_form=False, keeps_generic_form=True)

    def _create_script_only_oracle(self, script: FailingInput) -> FailureOracle:
        message = (
            "it disagrees with the compiler's own command, so the search goes on with the script"
        )
        self.session.note("test", message)
        program = self.failing_input.parsed.program
        is_custom = program is not None and not self._is_interesting_to_script(
            Case.from_program(program).text
        )
        check = dataclasses.replace(script.check, control=self.original_check.control)
        failing_input = dataclasses.replace(script, check=check, parsed=self.failing_input.parsed)
        return FailureOracle(
            self.runner, failing_input, check, script.seconds, script.attempt_count, is_custom
        )

    def _create_strict_mode_oracle(self) -> FailureOracle:
        self.session.note(
            "shortcut",
            "a shortcut let a wrong case through, so none is used from here on",
        )
        return dataclasses.replace(self, is_strict=True)

    def without_early_stop(self) -> FailureOracle:
        """Returns an oracle that does not stop the compiler early, for cases that may well pass."""
        command = self.command
        if command.is_direct_compiler_run:
            command = fast_paths.select_fastest_command(command)
        check = dataclasses.replace(self.original_check, command=command)
        seconds = timeouts.estimate_variant_seconds(self.failing_input.seconds)
        return dataclasses.replace(self, check=check, seconds=seconds, verifies_passing_cases=True)

    def with_whole_compile_timeout(self) -> FailureOracle:
        """Like `without_early_stop`, for the input, which may fail early and yet take long to
        compile.
        """
        seconds = timeouts.BATCH_RUN_TIMEOUT / 4 + self.failing_input.seconds
        return dataclasses.replace(
            self.without_early_stop(), seconds=seconds, verifies_passing_cases=False
        )


type FailureProblem = Problem[FailureOracle]
