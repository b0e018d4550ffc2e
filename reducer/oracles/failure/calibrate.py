"""Finds the fastest test that still shows the expected failure, before the search starts."""

from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import replace

from interestingness import Check, Command, Observation, UsageError, Verdict, format_output_excerpt
from interestingness.commands import fast_paths
from interestingness.failures.sanitizer import SanitizerReport
from reducer.compiler import drivers
from reducer.ir import MODULE, Program, printer
from reducer.oracles.failure import expected_failure, first_cut, flakiness
from reducer.oracles.failure.expected_failure import FailingInput
from reducer.oracles.failure.hang import HangOracle
from reducer.oracles.failure.oracle import FailureOracle, FailureProblem
from reducer.search import Case, Problem, Tester
from reducer.session import SessionRunner, timeouts

MAX_UNTHREADED_OPS = 300  # A larger program has enough dispatches to keep several threads busy.


def calibrate(runner: SessionRunner, failing_input: FailingInput) -> FailureProblem:
    """Returns the problem that the search starts from: the first case, and its oracle."""
    session, program = runner.session, failing_input.parsed.program
    calibration = _Calibration(runner, failing_input)
    initial = calibration.try_create_parsed_problem(program) if program else None
    if initial is None:
        reason = failing_input.parsed.error or "the failure goes away when the IR is printed again"
        if failing_input.file.producer is not None:
            raise UsageError(f"cannot reduce this bytecode: {reason}. Give the IR as text.")
        session.note("input", f"reduced as text, since {reason}")
        initial = calibration.create_text_problem()
    initial = calibration.disable_threading_if_safe(calibration.skip_serialization_if_safe(initial))
    if calibration.failing_input.failure_rate < 1:
        session.note(
            "flaky", flakiness.describe_failure_rate(calibration.failing_input.failure_rate)
        )
    return initial


class _Calibration:
    def __init__(self, runner: SessionRunner, failing_input: FailingInput) -> None:
        self.runner = runner
        self.session = runner.session
        # If a run does not fail, its rate and stable frames are measured.
        self.failing_input = failing_input
        self.opt = failing_input.parsed.opt
        self.op_count = failing_input.parsed.program and failing_input.parsed.program.op_count
        _, self.native, self.original = fast_paths.list_commands_fastest_first(
            failing_input.check.command
        )
        self.driver = drivers.get_driver(self.original)
        self.fastest = fast_paths.select_fastest_command(self.original)
        failure = failing_input.check.failure
        has_addresses = isinstance(failure, SanitizerReport) and any(failure.offsets)
        # A script or a pipe may look for the name of a function.
        if has_addresses and not failing_input.check.needs_acceptance:
            self.fastest = fast_paths.without_sanitizer_symbolization(self.fastest)

    def create_check(self, command: Command) -> Check:
        control = self.failing_input.check.control
        control = control and replace(control, is_native=command.is_native)
        return replace(self.failing_input.check, command=command, control=control)

    def create_oracle(
        self, command: Command, seconds: float, is_custom: bool = False
    ) -> FailureOracle:
        failing_input, check = self.failing_input, self.create_check(command)
        seconds = failing_input.seconds if check.control else seconds
        oracle_class = HangOracle if self.session.options.hang else FailureOracle
        return oracle_class(
            self.runner, failing_input, check, seconds, failing_input.attempt_count, is_custom
        )

    def start_run(self, command: Command, text: str) -> Future[Observation]:
        timeout = timeouts.get_recheck_timeout(self.session.options, self.failing_input.seconds)
        return self.runner.submit_run_on_text(command, text, self.session.create_limits(timeout))

    def run_until_failure(self, command: Command, text: str) -> Observation | None:
        runs = (
            self.session.wait_for_result(self.start_run(command, text))
            for _ in range(self.failing_input.attempt_count)
        )
        return next(filter(self.create_check(command).matches_observation, runs), None)

    def create_text_problem(self) -> FailureProblem:
        text = self.session.blobs.read_text(self.failing_input.file.path)
        cheaper = (self.fastest, self.native)
        command = next(
            (candidate for candidate in cheaper if self.run_until_failure(candidate, text)),
            self.original,
        )
        case = Case(text)
        self.check_test_depends_on_input(command, case)
        return Problem(case, case, text, self.create_oracle(command, self.failing_input.seconds))

    def try_create_parsed_problem(self, program: Program) -> FailureProblem | None:
        """Builds the problem for a parsed program, or returns None if the printed IR does not fail.

        For a large program, the fast paths are tried on a failing subgraph of it, if there is one.
        """
        session, command = self.session, self.fastest
        if first_cut.is_large_program(program):
            if initial := self.try_create_first_phase_problem(
                program
            ) or self.try_create_subgraph_problem(program):
                return initial
        session.report_progress("trying the generic form", program.op_count)
        listing = self.driver.with_phase_dumps(command)
        return self.try_create_whole_program_problem(
            program, self.runner.run_command_on_text(listing, printer.to_text(program))
        )

    def try_create_first_phase_problem(self, program: Program) -> FailureProblem | None:
        """Tests whether the first phase fails, since a passing subgraph would run all phases."""
        phase = next(iter(self.driver.list_phases(self.fastest)), None)
        if phase is None or self.failing_input.latest_phase not in (None, phase):
            return None
        self.session.report_progress("trying the first phase", program.op_count)
        case = Case.from_program(program)
        observation = self.runner.run_command_on_text(
            self.driver.with_stop_after_phase(self.fastest, phase), case.text
        )
        if not self.create_check(self.original).matches_observation(observation):
            return None
        return self.create_problem(self.with_last_phase(self.fastest, phase), case, observation)

    def create_input_case(self, program: Program) -> Case:
        """Returns the input as a case. It keeps the user's text, which is known to fail already."""
        file = self.failing_input.file
        return (
            Case.from_program(program)
            if file.producer
            else Case(self.session.blobs.read_text(file.path), program)
        )

    def try_create_subgraph_problem(self, program: Program) -> FailureProblem | None:
        session, command = self.session, self.fastest
        listing = self.driver.with_phase_dumps(command)
        if (latest := self.failing_input.latest_phase) and self.driver.list_phases(command):
            listing = self.driver.with_stop_after_phase(listing, latest)
        cases = map(
            Case.from_program,
            first_cut.iter_first_cut_subgraphs(
                program, self.failing_input.diagnostic_ops, session.options
            ),
        )
        tried: dict[Case, Verdict] = {}
        interesting = Tester(
            session, self.create_oracle(listing, self.failing_input.seconds)
        ).find_first(
            ((case, case) for case in cases),
            tried.__setitem__,
            lambda case: session.report_progress("first cut", program.op_count),
        )
        if interesting is None:
            return None
        best, verdict = interesting
        command = self.with_stop_after_failing_phase(command, best.text, verdict.phase)
        best = best.with_diagnostic_lines(verdict.diagnostic_lines)
        self.check_test_depends_on_input(command, best)
        oracle = self.create_oracle(command, verdict.seconds)
        for case, verdict in tried.items():
            if verdict.passes:  # It also passes if the compiler stops earlier.
                Tester(session, oracle).record_verdict(case, verdict)
        rejected = tuple(case for case, verdict in tried.items() if not verdict.is_interesting)
        return Problem(self.create_input_case(program), best, best.text, oracle, rejected=rejected)

    def try_create_whole_program_problem(
        self, program: Program, observation: Observation
    ) -> FailureProblem | None:
        command = self.fastest
        is_custom = False
        case = Case.from_program(program)
        text = case.text
        if not self.create_check(command).matches_observation(observation):
            if (slower_form := self.find_failing_fallback_config(program)) is None:
                return None
            command, case, text, observation = slower_form
            is_custom = text != case.text
        if self.driver.list_phases(command) and not is_custom:
            listing = self.driver.with_phase_dumps(command)
            listed = (
                observation
                if observation.files is not None
                else self.run_until_failure(listing, text)
            )
            command = self.with_stop_after_failing_phase(
                command, text, self.driver.get_failing_phase(listed.files) if listed else None
            )
        return self.create_problem(command, case, observation, text if is_custom else None)

    def create_problem(
        self, command: Command, case: Case, observation: Observation, custom: str | None = None
    ) -> FailureProblem:
        oracle = self.create_oracle(command, observation.run.seconds, bool(custom))
        text = custom or case.text
        case = case.with_diagnostic_lines(
            () if custom else oracle.check.get_verdict(observation).diagnostic_lines
        )
        self.check_test_depends_on_input(command, case)
        if self.failing_input.file.producer is None and case.op_count == self.op_count:
            # the user's own reads better
            text = self.session.blobs.read_text(self.failing_input.file.path)
        return Problem(case, case, text, oracle)

    def find_failing_fallback_config(
        self, program: Program
    ) -> tuple[Command, Case, str, Observation] | None:
        """Looks for a costlier command, or another form of the program, that still fails.

        Returns the command, the case, the text that was run, and that run.
        """
        if self.failing_input.failure_rate == 1:
            self.failing_input = expected_failure.measure_flakiness(self.runner, self.failing_input)
        for command, form, is_custom in self.iter_fallback_configs(program):
            case, opt = Case.from_program(form), self.opt
            text = (
                opt.to_custom_form(case.text, form.shows_locations)
                if is_custom and opt
                else case.text
            )
            if text and (observation := self.run_until_failure(command, text)):
                if is_custom:
                    self.session.note(
                        "test", "the test fails only on the custom form, which is slower"
                    )
                return command, case, text, observation
        case = Case.from_program(program)
        observation = self.session.wait_for_result(self.start_run(self.original, case.text))
        if (
            relaxed := flakiness.drop_varying_frames(self.failing_input.check, observation)
        ).matches_observation(observation):
            self.failing_input = replace(self.failing_input, check=relaxed)
            self.session.note("failure", f"its frames vary; keeping {relaxed.failure.summary}")
            return self.original, case, case.text, observation
        return None

    def iter_fallback_configs(self, program: Program) -> Iterator[tuple[Command, Program, bool]]:
        located = replace(program, shows_locations=True)
        yield from (
            (variant_command, program, False)
            for variant_command in (self.fastest, self.native, self.original)
        )
        for form, is_custom in ((program, True), (located, False), (located, True)):
            yield from ((command, form, is_custom) for command in (self.fastest, self.original))

    def with_stop_after_failing_phase(
        self, command: Command, text: str, phase: str | None
    ) -> Command:
        """Makes the command stop after the failing phase, without testing that fast path.

        The first test that fails shows that it works. If none fails, the final recheck tells.
        """
        if phase and (without_consteval := self.driver.without_constant_evaluation(command, phase)):
            # With its constants turned into arguments, the program would fail in a later phase.
            listing = self.driver.with_phase_dumps(without_consteval)
            later = self.run_until_failure(listing, text)
            phase = self.driver.get_failing_phase(later.files) if later else phase
        return self.with_last_phase(command, phase) if phase else command

    def with_last_phase(self, command: Command, phase: str) -> Command:
        self.session.note(
            "shortcut", f"to save time, each test stops the compiler after its phase {phase!r}"
        )
        return self.driver.with_stop_after_phase(command, phase)

    def skip_serialization_if_safe(self, initial: FailureProblem) -> FailureProblem:
        oracle = initial.oracle
        command = self.driver.without_executable_serialization(oracle.check.command)
        if not command or not self.run_until_failure(command, initial.text):
            return initial
        self.session.note(
            "shortcut", "to save time, each test stops before the dispatch is serialized"
        )
        return replace(initial, oracle=replace(oracle, check=self.create_check(command)))

    def disable_threading_if_safe(self, initial: FailureProblem) -> FailureProblem:
        """Turns threads off for a small program.

        That is faster, and two threads that crash at once no longer garble the stack trace. A race
        may be the cause of a crash, so for a crash the fast path is tested. A pipe may look for any
        of the errors that several threads print, so it does not get the fast path.
        """
        oracle, op_count = initial.oracle, initial.best.op_count
        command, failure = self.driver.without_threading(oracle.check.command), oracle.failure
        is_small = op_count is not None and op_count <= MAX_UNTHREADED_OPS
        is_plain = self.failing_input.failure_rate == 1 and not (
            command.has_script_or_pipe_verdict or failure.is_measured
        )
        if command == oracle.check.command or not (is_small and is_plain):
            return initial
        if not failure.is_diagnostic and not self.run_until_failure(command, initial.text):
            return initial
        return replace(initial, oracle=replace(oracle, check=self.create_check(command)))

    def check_test_depends_on_input(self, command: Command, failing: Case) -> None:
        """Refuses a test that does not depend on its file.

        A compiler that points at an op of the failing case has shown that it does.
        """
        program, failure = self.failing_input.parsed.program, self.failing_input.check.failure
        diagnostic_op_names = [op.name for op in failing.diagnostic_ops]
        if (
            diagnostic_op_names
            and MODULE not in diagnostic_op_names
            and failure.is_diagnostic
            and not command.is_script
        ):
            return
        empty = (
            first_cut.format_empty_module(program)
            if program and failing.program
            else "module {\n}\n"
        )
        observation = self.session.wait_for_result(self.start_run(command, empty))
        if not self.create_check(command).matches_observation(observation):
            return
        options = self.session.options
        # A command that came from the input surely reads it, and a wrong flag would print an error.
        if not (options.command or options.test) and (
            failure.is_always_bug or not observation.run.output
        ):
            self.session.note("warning", "the input's own pipeline fails on an empty module too")
        else:
            fix = (
                "Narrow the pattern of --match."
                if options.match
                else "Fix its flags, or what else its output names."
                if command.is_direct_compiler_run
                else "Make it read the file (as {}, $1, standard input or by the input's relative "
                "name), or narrow it with --match."
            )
            raise UsageError(
                f"the test also accepts an empty module, so it does not depend on the input. {fix}"
                f"\nIts output:\n{format_output_excerpt(observation.run.output)}"
            )
