"""The first runs: which of the input's programs fails, how, and how often."""

import re
import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace

from interestingness import (
    Check,
    Command,
    Failure,
    NotReproducedError,
    Observation,
    Run,
    UsageError,
    format_output_excerpt,
)
from interestingness.execution.launches import Launch
from reducer.compiler import diagnostics, drivers
from reducer.inputs import weights
from reducer.inputs.input_commands import InputCommand
from reducer.inputs.opt_reader import ParsedInput
from reducer.inputs.source import InputFile
from reducer.ir import Op, Program, printer
from reducer.oracles.failure import first_cut, flakiness
from reducer.oracles.failure.first_run import FirstRun
from reducer.session import SessionRunner, timeouts

MAX_FIRST_TRIES = 8  # a failure that shows half of the time escapes these once in 256
_UNKNOWN_DIALECT = re.compile(r"Dialect `\w+' not found|with (an )?unregistered dialect")


@dataclass(frozen=True)
class FailingInput:
    """An input that fails, and what its first run has shown."""

    file: InputFile
    check: Check  # It has the command as typed.
    seconds: float  # of one run
    parsed: ParsedInput
    failure_rate: float = 1.0
    diagnostic_ops: tuple[Op, ...] = ()  # the ops that the first run's diagnostic points at
    latest_phase: str | None = None  # The first run's messages say that no later phase failed.
    generated_types: frozenset[str] = frozenset()  # the types of constants that were generated
    # If this is the compiler inside the user's script, that script must accept each result too.
    script: FailingInput | None = None
    launches: tuple[Launch, ...] = ()  # the compilers that a script was seen to give the file to

    @property
    def first_compiler(self) -> Command | None:
        return Command.from_argv(self.launches[0].argv) if self.launches else None

    @property
    def attempt_count(self) -> int:
        return flakiness.get_attempt_count(self.failure_rate)


def find_failing_input(
    runner: SessionRunner, input_commands: Sequence[InputCommand], first: FirstRun
) -> FailingInput:
    """Records the first of `input_commands` that fails.

    The likeliest is parsed while `first` runs it.
    """
    session = runner.session
    likeliest = input_commands[0]
    session.report_progress("running the test on the input, and reading the input")
    parsed = likeliest.parse_input_file(session)
    if parsed.program and parsed.opt:
        parsed.opt.op_checker.preload_frameworks(parsed.program)
    input_command, check, run, has_passed = _find_first_failing_command(
        runner, input_commands, first.wait()
    )
    launches = tuple(first.monitor.launches)
    if input_command is not likeliest:
        parsed, launches = input_command.parse_input_file(session), ()
    if not check.failure.is_always_bug and not session.options.match:
        _raise_if_parser_error(parsed, check.failure, run)
    diagnostic_ops = (
        first_cut.find_diagnostic_ops(run.output, parsed.program) if parsed.program else ()
    )
    phase = drivers.get_driver(check.command).parse_failing_phase_upper_bound(run.output)
    failing_input = FailingInput(
        input_command.file,
        check,
        run.seconds,
        parsed,
        diagnostic_ops=diagnostic_ops,
        latest_phase=phase,
    )
    failing_input = replace(failing_input, launches=launches)
    if parsed.program_with_filled_weights:
        return _retry_with_filled_weights(runner, failing_input, parsed.program_with_filled_weights)
    return measure_flakiness(runner, failing_input, True) if has_passed else failing_input


def reproduce_on_file(
    runner: SessionRunner, original: FailingInput, check: Check, file: InputFile
) -> FailingInput | None:
    """Records a known failure on another file or command.

    None means that it does not show there.
    """
    for _ in range(original.attempt_count):
        observation = runner.session.wait_for_result(_start_run(runner, file, check.command))
        if check.matches_observation(observation):
            return FailingInput(
                file, check, observation.run.seconds, original.parsed, original.failure_rate
            )
    return None


def _start_run(runner: SessionRunner, file: InputFile, command: Command) -> Future[Observation]:
    return runner.submit_run(command, file.write, file.digest)


def _raise_if_parser_error(parsed: ParsedInput, failure: Failure, run: Run) -> None:
    """Reducing such an error would end at one word, and tell the user nothing."""
    fix = "If the parser's error is the bug, name it with --match."
    if _UNKNOWN_DIALECT.search(failure.summary):
        raise UsageError(
            "the input uses a dialect that this compiler lacks. Give a compiler that has it, or "
            f"convert the input first. {fix}\n{format_output_excerpt(run.output, 3)}"
        )
    if parsed.paste_error:
        raise UsageError(f"{parsed.paste_error} {fix}")


def _find_first_failing_command(
    runner: SessionRunner, input_commands: Sequence[InputCommand], first: Observation
) -> tuple[InputCommand, Check, Run, bool]:
    """Returns the input command, its check, its run, and whether it had passed before."""
    session, errors = runner.session, []
    deadline = time.monotonic() + timeouts.TOTAL_RETRY_TIMEOUT
    retries = [] if first.run.stop_reason else [input_commands[0]] * (MAX_FIRST_TRIES - 1)
    for index, input_command in enumerate([*input_commands, *retries]):
        is_retry = index >= len(input_commands)
        if is_retry and time.monotonic() + first.run.seconds > deadline:
            break
        observation = (
            session.wait_for_result(_start_run(runner, input_command.file, input_command.command))
            if index
            else first
        )
        try:
            check = diagnostics.create_check_from_observation(
                input_command.command, observation, session.options
            )
        except NotReproducedError as error:
            errors.append(error)
        else:
            return input_command, check, observation.run, is_retry
    raise errors[0]


def measure_flakiness(
    runner: SessionRunner, failing_input: FailingInput, has_passed: bool = False
) -> FailingInput:
    """Runs the input again, to learn how often it fails and which of its frames are stable."""
    check, failure_count, run_count = failing_input.check, 0, 0
    for batch in (flakiness.STEADY_RUNS, flakiness.RATE_RUNS - flakiness.STEADY_RUNS):
        for future in [_start_run(runner, failing_input.file, check.command) for _ in range(batch)]:
            observation = runner.session.wait_for_result(future)
            check = flakiness.drop_varying_frames(check, observation)
            run_count += 1
            if check.matches_observation(observation):
                failure_count += 1
        if failure_count == run_count and not has_passed:
            return replace(failing_input, check=check)
    return replace(
        failing_input, check=check, failure_rate=(failure_count + 1) / (run_count + 1 + has_passed)
    )


def _retry_with_filled_weights(
    runner: SessionRunner, failing_input: FailingInput, filled: Program
) -> FailingInput:
    """Records the failure that the input shows once its elided weights are filled in."""
    session, old, program = runner.session, failing_input.check, failing_input.parsed.program
    file = InputFile.from_text(printer.to_text(filled, locations=True), session.blobs)
    input_command = InputCommand(file, old.command, [])
    before = old.failure.summary[:150]
    try:
        _, check, run, has_passed = _find_first_failing_command(
            runner, [input_command], session.wait_for_result(_start_run(runner, file, old.command))
        )
    except NotReproducedError:
        if session.options.match:
            return failing_input
        raise NotReproducedError(
            f"the input fails only because its weights are elided: with ones in their place, this "
            f"goes away: {before}. Give the file with its weights or, if that failure is the "
            "bug, name it with --match."
        ) from None
    past = f", to get past: {before}" if check.failure != old.failure else ""
    session.note("input", f"its elided weights were filled with ones{past}")
    generated_types = (
        weights.find_elided_required_constant_types(program) if program else frozenset()
    )
    filled_input = FailingInput(
        file,
        check,
        run.seconds,
        ParsedInput(failing_input.parsed.opt, filled),
        generated_types=generated_types,
    )
    return measure_flakiness(runner, filled_input, True) if has_passed else filled_input


def with_validated_control(
    runner: SessionRunner, failing_input: FailingInput, control: Command
) -> FailingInput:
    """Adds `--passes-with`, which must succeed on the input."""
    run = runner.session.wait_for_result(_start_run(runner, failing_input.file, control)).run
    if run.status != 0:
        raise NotReproducedError(
            f"the --passes-with command {run.describe_exit()} on the input. It must succeed "
            "there: give a compiler or flags without the bug.\n"
            f"Its output:\n{format_output_excerpt(run.output)}"
        )
    check = replace(failing_input.check, control=control)
    return replace(failing_input, check=check, seconds=max(run.seconds, failing_input.seconds))
