"""`mreduce verify`: rechecks a result, or each bug of a triage, with another build."""

from pathlib import Path

from interestingness import Command, UsageError
from interestingness.commands import programs
from reducer.diagnosis import builds
from reducer.diagnosis.builds import Build, Rechecker
from reducer.emit import files
from reducer.emit.build_results import VerifiedBug, VerifyResult
from reducer.inputs import results
from reducer.inputs.results import StoredBug
from reducer.session import Session


def verify(directory: str | None, session: Session) -> VerifyResult:
    bugs = load_stored_bugs(session)
    build = _select_build(directory, session)
    tools = (build.find_tool(bug.command[0], session.cwd) for bug in bugs if bug.command)
    for tool in dict.fromkeys(filter(None, tools)):
        session.note("compiler", str(tool))
    started = [
        session.submit(Rechecker(bug, build, session).recheck_on_build, build) for bug in bugs
    ]
    verification = VerifyResult([])
    for bug, future in zip(bugs, started, strict=True):
        session.report_progress(f"bug {len(verification.bugs) + 1} of {len(bugs)}")
        result, file = session.wait_for_result(future), str(bug.file) if bug.file else None
        verification.bugs.append(
            VerifiedBug(bug.name, result.status, result.detail, result.command, bug.failure, file)
        )
    verification.substitutes = list(session.substitutes)
    if session.options.json:
        files.write_json(session.options.json, verification.to_json())
    return verification


def _select_build(bin_directory: str | None, session: Session) -> Build:
    """The build is that of `--bin`, that of the compiler's path after `--`, or else PATH."""
    compiler = Command.from_argv(session.options.command).compiler or ""
    if "/" not in compiler:
        return create_build_from_directory(bin_directory) if bin_directory else Build("PATH", None)
    directory = programs.require_program(compiler, session.cwd).parent
    if bin_directory and Path(bin_directory).resolve() != directory.resolve():
        raise UsageError(
            f"--bin names {bin_directory!r}, but the command runs {compiler!r}. Drop one."
        )
    return create_build_from_directory(str(directory))


def create_build_from_directory(directory: str) -> Build:
    if not Path(directory).is_dir():
        raise UsageError(
            f"--bin names {directory!r}, which is no directory. Give the one with the tools."
        )
    return Build(directory, Path(directory).absolute())


def load_stored_bugs(session: Session) -> list[StoredBug]:
    options = session.options
    bugs = results.read_stored_bugs(options.input)
    protected = [Path(options.input), Path(options.input, "triage.json")]
    protected += [bug.file for bug in bugs if bug.file]
    files.validate_output_paths({"--json": options.json, "--report": options.report}, protected)
    if options.command and not any(map(programs.has_compiler_name, options.command)):
        raise UsageError("the command must be an X-compile or an X-opt, which each build then has.")
    return builds.override_bug_commands(bugs, options.command) if options.command else bugs
