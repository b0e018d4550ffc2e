"""`mreduce capture`: runs a program once, and triages the compiles in it that fail."""

from pathlib import Path

from interestingness import UsageError
from interestingness.commands import programs
from interestingness.commands.command import format_shell_command
from reducer.capture import program
from reducer.capture.records import CompileCollector
from reducer.compiler.argv import Argv
from reducer.emit import files
from reducer.emit.plurals import format_counted_noun
from reducer.emit.triage_table import TriageTable
from reducer.session import Session


def capture(session: Session) -> TriageTable:
    options, output_directory = session.options, Path(session.options.output or "")
    if not options.output or output_directory.is_file():
        raise UsageError(
            f"-o names {str(output_directory)!r}, which is no directory. Give a new directory."
        )
    session.resources.enter_context(files.lock_output_path(str(output_directory)))
    collector = CompileCollector(output_directory, session.cwd)
    if not (options.resume and collector.load()):
        _run_and_collect_compiles(collector, output_directory, session)
    by_command: dict[Argv, list[Path]] = {}
    tests: dict[str, list[str]] = {}
    for compile in collector.compiles.values():
        path = collector.directory / compile.name
        by_command.setdefault(compile.command, []).append(path)
        tests[str(path)] = compile.tests
    table = TriageTable(next(iter(by_command), ()), is_all=False, tests=tests)
    session.disable_time_limit()
    from reducer.jobs.triage import job  # here, so that the program starts sooner

    batches = [
        (job.create_classifier(command, session), paths) for command, paths in by_command.items()
    ]
    return job.find_and_reduce_bugs(batches, table, output_directory, session)


def _run_and_collect_compiles(
    collector: CompileCollector, output_directory: Path, session: Session
) -> None:
    argv = session.options.command
    if not argv:
        raise UsageError("capture needs a program: mreduce capture -o bugs -- python script.py")
    programs.require_program(argv[0], session.cwd)
    output_directory.mkdir(parents=True, exist_ok=True)
    collector.start()
    status = None
    try:
        with session.listener.pause():
            status = program.run_and_record_compiles(argv, collector, session)
    finally:  # What has failed so far outlives Ctrl-C.
        with files.defer_termination_signals():
            collector.collect_failed_compiles(has_program_ended=True)
        failed = f"{format_counted_noun(len(collector.compiles), 'compile')} did not succeed"
        if status is not None:
            session.note("captured", f"the program exited with status {status}, and {failed}")
        elif collector.compiles:
            line = format_shell_command(
                ("mreduce", "capture", "-o", str(output_directory), "--resume")
            )
            session.note("captured", f"{failed} before the stop. To reduce them, run: {line}")
