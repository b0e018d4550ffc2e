"""Goes from a failing chain of tools to its failing step, and the IR which that step gets."""

import shutil
from dataclasses import replace

from interestingness import Command, UsageError
from interestingness.execution import shell_steps
from interestingness.execution.runner import RunContext
from reducer.compiler import argv as commands
from reducer.compiler.toolchain import Toolchain
from reducer.inputs import opt_reader, source
from reducer.inputs.source import InputFile
from reducer.oracles.failure import expected_failure, search
from reducer.oracles.failure.calibrate import calibrate
from reducer.oracles.failure.oracle import FailureOracle, FailureProblem
from reducer.session import timeouts


def reduce_failing_step(problem: FailureProblem) -> FailureProblem | None:
    """The input of the failing step, reduced under that step. None if it needs the other steps."""
    oracle, session = problem.oracle, problem.oracle.session
    session.report_progress("going into the failing step")
    try:
        command, file = _extract_failing_step(oracle, problem.text)
        check = replace(oracle.original_check.with_argv(command.argv), control=None)
        if (
            failing_input := expected_failure.reproduce_on_file(
                oracle.runner, oracle.failing_input, check, file
            )
        ) is None:
            raise UsageError("it does not fail the same way by itself")
        session.note("step", command.to_shell_text())
        parsed = opt_reader.parse_with_first_working_tool(
            file, Toolchain.from_command(command, session).candidate_opt_tools
        )
        initial = calibrate(oracle.runner, replace(failing_input, parsed=parsed))
    except UsageError as error:
        step = oracle.original_check.step
        session.note("warning", f"cannot go into step {step} of the chain: {error}")
        return None
    return search.reduce_failure(initial)


def _extract_failing_step(oracle: FailureOracle, text: str) -> tuple[Command, InputFile]:
    session = oracle.session
    limits = session.create_limits(
        timeouts.get_recheck_timeout(session.options, oracle.failing_input.seconds)
    )
    copy = session.create_directory() / "input"

    def run_chain(context: RunContext) -> list[str]:
        step = shell_steps.read_failed_step(
            context.workdir, context.run_and_observe(oracle.command).run
        )
        if step is None:
            raise UsageError("no step of it fails")
        argv, path = shell_steps.extract_step_argv_and_input(step, context.workdir)
        shutil.copyfile(path, copy)
        return argv

    argv = session.call(
        oracle.runner.local.run_in_fresh_workdir,
        session.blobs.create_file_writer(text),
        run_chain,
        limits,
    )
    command = Command.from_argv((*commands.without_output_flag(argv), *commands.DISCARD_OUTPUT))
    if not command.compiler:
        raise UsageError(f"{argv[0]!r} is no X-opt, X-compile or X-translate")
    step_source = source.load_source(str(copy), session.blobs)
    if step_source.original is None or step_source.log:
        raise UsageError("its input is no MLIR")
    return command, step_source.original
