"""What every job goes through: opening its test and its state, stopping, and delivering."""

import contextlib
import errno
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from interestingness import MreduceError, NotReproducedError, TestSpec, UsageError
from interestingness.commands import programs
from reducer.dialects import queries
from reducer.digests import compute_digest
from reducer.emit import files
from reducer.jobs import all_passes
from reducer.options import Options
from reducer.session import SessionRunner
from reducer.session import session as sessions
from reducer.session.session import STOP_EXCEPTIONS, Listener, Session, StopReason

# What saved outcomes depend on, by the name that it has in the state. A resumed run may differ in
# the other options.
_BINDING_OPTIONS = (
    "command", "test", "test_arguments", "test_must_fail", "opt", "match", "passes_with", "hang",
    "keep_signature", "timeout", "only_passes", "skipped_passes", "isolate", "opset",
    "time_factor", "memory_factor", "compared_to",
)  # fmt: skip


class JobResult(Protocol):
    def to_json(self) -> dict[str, Any]: ...


class Interrupted(KeyboardInterrupt):
    """The user pressed Ctrl-C, and the best result so far has been delivered."""

    def __init__(self, outcome: JobResult | None) -> None:
        self.outcome = outcome


def run_job[AnyOutcome: JobResult](
    job: Callable[[Session], AnyOutcome], options: Options, listener: Listener
) -> AnyOutcome:
    try:
        queries.load_dialects()
    except queries.PluginError as error:
        raise UsageError(str(error)) from None
    all_passes.check_requested_pass_names(options)
    with translate_os_errors(), sessions.open_session(options, listener) as session:
        try:
            return job(session)
        except NotReproducedError as error:
            if session.substitute_compiler:
                raise NotReproducedError(
                    f"{error}\n{describe_substitute_compiler(session)}"
                ) from None
            raise


def describe_substitute_compiler(session: Session) -> str:
    assert session.substitute_compiler
    return (
        f"PATH has no {session.substitute_compiler.name}, so mreduce ran its own, which says "
        f"nothing of yours: {session.substitute_compiler}. Put yours on PATH, or give its path."
    )


@contextlib.contextmanager
def write_result_on_exit(
    session: Session, finish: Callable[[bool], JobResult | None]
) -> Iterator[None]:
    """Runs the body of a job, and delivers what it has found, also if it is stopped.

    `finish` is told whether the job was stopped. It returns None if nothing was found yet.
    """
    try:
        with catch_interrupt_or_time_limit(session):
            yield
    except Exception as error:
        if session.is_search_over:  # The result stands even if a report cannot be made.
            _finish_job_and_write_json(session, finish)
        elif isinstance(error, UsageError | NotReproducedError) and not session.journal.is_kept:
            session.journal.delete_file_and_close()
        raise
    outcome = _finish_job_and_write_json(session, finish)
    if session.stop_reason is StopReason.INTERRUPT:
        raise Interrupted(outcome)
    if outcome is None:
        raise NotReproducedError(
            f"--time-limit passed while mreduce was {session.activity}. Raise it."
        )
    if session.stop_reason is None:
        session.journal.delete_file_and_close()
        session.wait_for_started_runs()


def _finish_job_and_write_json(
    session: Session, finish: Callable[[bool], JobResult | None]
) -> JobResult | None:
    while queries.plugin_errors:
        name, error = queries.plugin_errors.popitem()
        session.note("warning", f"the dialect plug-in {name!r} left ops unchecked: its {error}")
    options = session.options
    # A pipe that nobody reads blocks the writer, so Ctrl-C must be able to end that wait.
    may_block = any(map(files.is_stream, filter(None, (options.output, options.json))))
    with contextlib.nullcontext() if may_block else files.defer_termination_signals():
        outcome = finish(session.stop_reason is not None)
        if outcome and options.json:
            files.write_json(options.json, outcome.to_json())
    return outcome


@contextlib.contextmanager
def catch_interrupt_or_time_limit(session: Session) -> Iterator[None]:
    """Ends the block at Ctrl-C or at the time limit, and notes which of the two it was."""
    try:
        yield
    except STOP_EXCEPTIONS as stop:
        session.record_stop_and_cancel_runs(stop)


def end_search_unless_interrupted(session: Session) -> None:
    """Goes on to explain the result, in the time held back for that. Ctrl-C skips this part."""
    if session.stop_reason is StopReason.INTERRUPT:
        raise KeyboardInterrupt
    session.mark_search_finished()


def create_test_runner(session: Session, spec: TestSpec) -> SessionRunner:
    """Makes the commands of `spec` ready to run. Call it once they are all added."""
    for text in dict.fromkeys(spec.notes):
        session.note("test", text)
    for program in sorted(spec.substitutes):
        session.report_substitute_tool(program, f"PATH has no {program.name}")
    substitutes = (compiler for compiler in spec.list_compilers() if compiler in spec.substitutes)
    session.substitute_compiler = next(substitutes, session.substitute_compiler)

    compilers = spec.list_compilers()
    session.scratch.compilers |= {*compilers, *map(programs.resolve_native_binary, compilers)}
    return SessionRunner.from_test(spec, session)


def open_resume_state(
    session: Session, path: str, resume: bool, spec: TestSpec, input: str, *data: object
) -> None:
    """Keeps the journal in `path`. It holds for the digest `input`, the test and its `data`."""
    options, journal = session.options, session.journal

    def get_header_digests() -> dict[str, str]:
        # Only the options that are set count, so that a release with more options reads this state.
        settings = [(name, value) for name in _BINDING_OPTIONS if (value := getattr(options, name))]
        names = [item if isinstance(item, str) else journal.get_name(item) for item in data]
        return {
            "input": input,
            "command": compute_digest(
                sorted(settings), [*names, *spec.references.scripts.values()]
            ),
            "compiler": compute_digest(
                *map(programs.compute_build_fingerprint, spec.list_compilers())
            ),
        }

    journal.attach_state_file(Path(path), replace(options, resume=resume), get_header_digests)
    if options.resume:
        entry_count = len(journal.entries) if journal.is_kept else 0
        session.note(
            "resume", f"{entry_count} outcomes are known" if entry_count else "nothing was saved"
        )


@contextlib.contextmanager
def translate_os_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except MemoryError:
        raise MreduceError(
            "mreduce ran out of memory. Whatever result was written before is intact. Raise the "
            "limit (`ulimit -v`), or give a smaller input."
        ) from None
    except OSError as error:
        path = error.filename2 or error.filename  # a copy names its target second
        location = f" ({path})" if path else ""
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        fix = "Make room there (TMPDIR moves the scratch directory)" if is_full else "Fix that"
        raise MreduceError(
            f"{error.strerror or error}{location}. Whatever result was written before is intact. "
            f"{fix}, and continue with --resume."
        ) from None
