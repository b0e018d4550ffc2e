"""Searches with the compiler that a test script starts, while the script stays the oracle.

The compiler's own command can be stopped early, and its diagnostics point at ops.
"""

from dataclasses import replace

from interestingness import Command, MreduceError, Observation
from interestingness.execution.launches import Launch
from interestingness.execution.runner import Monitor
from reducer.compiler import argv as commands
from reducer.compiler import diagnostics, drivers
from reducer.compiler.toolchain import Toolchain
from reducer.inputs import opt_reader
from reducer.oracles.failure import first_cut
from reducer.oracles.failure.expected_failure import FailingInput
from reducer.oracles.failure.first_run import FirstRun
from reducer.session import SessionRunner, timeouts

_KEY = "the compiler in the script"  # in the journal, since a resumed run sees no process
# A script this quick may have run its compiler between two samples, while mreduce was busy reading.
QUICK_SCRIPT_SECONDS = 1.0
MAX_RERUN_COUNT = 4  # for a script that names a compiler, which a busy machine can hide twice


def record_script_compiler_failure(
    runner: SessionRunner, script: FailingInput, first: FirstRun, names_compiler: bool
) -> FailingInput | None:
    """Records the failure of the last compiler that gets the input itself, and fails on it."""
    if not script.parsed.program:
        return None
    journal = runner.session.journal
    if _KEY in journal.entries:
        return (
            _record_compiler_failure(runner, script, Command.from_argv(argv), first)
            if (argv := journal.entries[_KEY])
            else None
        )
    launches = script.launches
    for _ in range(MAX_RERUN_COUNT if names_compiler else 1):
        launches = launches or _rerun_script_to_find_compilers(runner, script)
    if any(launch.reads_copy for launch in launches) and _script_fails_on_empty_module(
        runner, script
    ):
        launches = ()
    argvs = dict.fromkeys(
        commands.to_user_facing_argv(launch.argv, runner.session.cwd) for launch in launches
    )
    failing_inputs = (
        _record_compiler_failure(runner, script, Command.from_argv(argv), first)
        for argv in reversed(argvs)
    )
    inner = next(filter(None, failing_inputs), None)
    journal.record(_KEY, inner and inner.check.command.argv)
    return inner


def _rerun_script_to_find_compilers(
    runner: SessionRunner, script: FailingInput
) -> tuple[Launch, ...]:
    session, monitor = runner.session, Monitor(finds_launches=True)
    is_replayed = not session.test_count  # The stored verdicts are then those of the script.
    if script.seconds < QUICK_SCRIPT_SECONDS and not (session.cluster or is_replayed):
        limits = session.create_limits(timeouts.get_script_compiler_timeout(script.seconds))
        session.call(
            runner.run_and_observe, script.check.command, script.file.write, limits, monitor
        )
    return tuple(monitor.launches)


def _record_compiler_failure(
    runner: SessionRunner, script: FailingInput, command: Command, first: FirstRun
) -> FailingInput | None:
    session, driver = runner.session, drivers.get_driver(command)
    session.report_progress(f"running what the script runs: {command.to_shell_text()}")
    tools, parsed = Toolchain.from_command(command, session).candidate_opt_tools, script.parsed
    try:
        if parsed.opt is None or tools[0].program != parsed.opt.program:
            parsed = session.call(opt_reader.parse_with_first_working_tool, script.file, tools)
        if parsed.program is None or parsed.program_with_filled_weights:
            return None
        observation = first.run_script_compiler(
            command, timeouts.get_script_compiler_timeout(script.seconds)
        )
        check = diagnostics.create_check_from_observation(command, observation, session.options)
    except MreduceError:  # It passes, or needs something else of the script, such as a variable.
        return None
    return replace(
        script,
        check=check,
        seconds=observation.run.seconds,
        parsed=parsed,
        diagnostic_ops=first_cut.find_diagnostic_ops(observation.run.output, parsed.program),
        latest_phase=driver.parse_failing_phase_upper_bound(observation.run.output)
        or _get_failing_phase(command, observation),
        script=script,
    )


def _get_failing_phase(command: Command, observation: Observation) -> str | None:
    """Returns None if constants were being evaluated, since a subgraph without them fails later."""
    driver = drivers.get_driver(command)
    phase = driver.get_failing_phase(observation.files)
    return None if phase and driver.without_constant_evaluation(command, phase) else phase


def _script_fails_on_empty_module(runner: SessionRunner, script: FailingInput) -> bool:
    """A script that names the user's own file by its path looks like one that makes a copy."""
    program, session = script.parsed.program, runner.session
    assert program
    limits = session.create_limits(timeouts.get_script_compiler_timeout(script.seconds))
    observation = runner.run_command_on_text(
        script.check.command, first_cut.format_empty_module(program), limits
    )
    return script.check.matches_observation(observation)
