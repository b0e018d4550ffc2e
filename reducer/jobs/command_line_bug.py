"""Records the failure of a file under a typed command, so that other builds can be asked for it."""

from pathlib import Path

from interestingness import TestSpec, UsageError
from reducer.compiler import argv as commands
from reducer.compiler import diagnostics
from reducer.compiler.toolchain import Toolchain
from reducer.emit import files
from reducer.finding import FailureRecord, Finding, OpCounts
from reducer.inputs import load, source
from reducer.inputs.results import StoredBug
from reducer.jobs import lifecycle
from reducer.session import Session


def find_single_program_text_file(path: Path, session: Session) -> Path | None:
    """The file as MLIR text. None means that it is anything else, or more than one program."""
    try:
        loaded = source.load_source(str(path), session.blobs) if path.is_file() else None
    except UsageError:
        return None
    is_plain = loaded and loaded.extracted_texts == [loaded.text] and not loaded.is_reproducer
    return loaded.original.path if loaded and loaded.original and is_plain else None


def run_command_and_record_bug(session: Session) -> StoredBug:
    options = session.options
    loaded = source.load_source(options.input, session.blobs)
    files.validate_output_paths({"--json": options.json}, [loaded.path])
    spec = TestSpec(loaded.path, session.cwd)
    command = spec.from_argv(options.command)
    if not command.compiler:
        raise UsageError("the command must be an X-compile or an X-opt, which each build then has.")
    file = load.list_input_files(loaded, spec, session, session.create_directory())[0]
    if file.producer:
        raise UsageError("older releases may not read this bytecode. Give the IR as text.")
    session.report_progress("running the command")
    runner = lifecycle.create_test_runner(session, spec)
    observation = session.wait_for_result(runner.submit_run(command, file.write, file.digest))
    failure = diagnostics.create_check_from_observation(command, observation, options).failure
    session.note("failure", f"{failure.kind}: {failure.summary}")
    record = FailureRecord(failure.kind, failure.summary)
    finding = Finding(None, command.typed_argv, record, OpCounts(None, None))
    finding.compiler_version = Toolchain.from_command(command, session).get_version()
    tool, *arguments = commands.extract_compiler_argv(command.typed_argv)
    argv = (Path(tool).name, *arguments)
    return StoredBug(options.input, record, file.path, argv, finding=finding, is_typed=True)
