"""`mreduce triage`: sorts the files, finds what blocks each, groups that, and reduces each bug."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from interestingness import MreduceError, TestSpec, UsageError
from interestingness.execution.process import RunCancelledError
from interestingness.serialization import serialize
from reducer.compiler.toolchain import Toolchain
from reducer.digests import compute_digest
from reducer.emit import files, triage_baseline
from reducer.emit.triage_table import BugGroup, TriageTable
from reducer.inputs import python_hints
from reducer.inputs.source import Source
from reducer.jobs import lifecycle
from reducer.jobs.triage import classification
from reducer.jobs.triage.blockers import BlockerFinder, FileBugs, Occurrence
from reducer.jobs.triage.bug import reduce_bug
from reducer.jobs.triage.classification import Classification, Classifier, FileStatus
from reducer.jobs.triage.grouping import Bug, group_into_bugs, merge_groups_with_same_result
from reducer.options import Options
from reducer.search.candidates import STRICT_VARIABLE
from reducer.session import Session, journal
from reducer.session.session import TimeLimitReached

MAX_TRIED_FILES = 3  # of a group, in case the smallest cannot be reduced
IMPORT_BATCH_SIZE = 32  # small models that one run of the importer takes


def get_output_directory(options: Options) -> Path:
    return Path(options.output or f"{Path(options.input).resolve().name}.triage")


def triage(session: Session) -> TriageTable:
    options, output_directory = session.options, get_output_directory(session.options)
    paths = _list_input_paths(options, output_directory)
    baseline = (
        triage_baseline.read_baseline(options.baseline, output_directory)
        if options.baseline
        else None
    )
    session.disable_time_limit()  # It holds for each reduction, and not for the whole.
    classifier = create_classifier(options.command, session)
    _lock_output_and_open_state(session, output_directory, classifier.spec)
    table = TriageTable(classifier.command.typed_argv, options.all, baseline)
    return find_and_reduce_bugs([(classifier, paths)], table, output_directory, session)


def find_and_reduce_bugs(
    batches: Sequence[tuple[Classifier, list[Path]]],
    table: TriageTable,
    output_directory: Path,
    session: Session,
) -> TriageTable:
    """Each batch has the files for one command."""
    with lifecycle.write_result_on_exit(
        session, partial(_write_final_table, table, output_directory)
    ):
        occurrences = []
        for classifier, paths in batches:
            failing = _classify_files(classifier, paths, table)
            file_occurrences = _collect_occurrences(
                classifier, failing, table, is_alone=len(batches) == 1
            )
            occurrences += [
                replace(occurrence, command=classifier.typed_argv)
                for occurrence in file_occurrences
            ]
        bugs = group_into_bugs(occurrences)
        groups = [_create_bug_group(bug) for bug in bugs]
        table.rank_groups_by_unblocked_files(groups)
        table.substitutes = session.substitutes
        table.write_markdown_and_json(output_directory)
        session.note("sorted", table.summary_line)
        jobs = [
            partial(_reduce_bug_and_update_group, session, output_directory, *pair)
            for pair in zip(bugs, groups, strict=True)
        ]
        for _ in _run_in_parallel(session, "reducing", "bugs", jobs):
            table.write_markdown_and_json(output_directory)
        table.rank_groups_by_unblocked_files(
            merge_groups_with_same_result(zip(bugs, groups, strict=True))
        )
    return table


def _list_input_paths(options: Options, output_directory: Path) -> list[Path]:
    directory = options.input
    if not os.path.isdir(directory) and not os.path.isfile(directory):
        raise UsageError(f"{directory!r} is no directory or file. Check the path.")
    if not options.command:
        python_hints.raise_if_iree_save_temps(Path(directory))
        raise UsageError("triage needs a command: mreduce triage DIRECTORY -- iree-compile {} ...")
    if output_directory.is_file() or Path(directory).resolve().is_relative_to(
        output_directory.resolve()
    ):
        raise UsageError(
            f"-o names {str(output_directory)!r}, which is a file or holds the inputs. Give a new "
            "directory."
        )
    paths = (
        [Path(directory)]
        if os.path.isfile(directory)
        else classification.find_input_files(Path(directory), output_directory)
    )
    if not paths:
        raise UsageError(
            f"there is no .mlir, .mlirbc, .onnx or .pt2 file below {directory!r}. Check the path."
        )
    return paths


def create_classifier(argv: Sequence[str], session: Session) -> Classifier:
    spec = TestSpec(session.directory / "input.mlir", session.cwd)
    command = replace(spec.from_argv(argv), is_native=True)
    runner = lifecycle.create_test_runner(session, spec)
    return Classifier(runner, command, tuple(argv), Toolchain.from_test(spec, session), spec)


def _lock_output_and_open_state(session: Session, output_directory: Path, spec: TestSpec) -> None:
    session.resources.enter_context(files.lock_output_path(str(output_directory)))
    output_directory.mkdir(parents=True, exist_ok=True)
    try:  # The same command goes on where it stopped, even without --resume.
        lifecycle.open_resume_state(session, str(output_directory / "triage.state"), True, spec, "")
    except UsageError:
        if session.options.resume:
            raise
        lifecycle.open_resume_state(
            session, str(output_directory / "triage.state"), False, spec, ""
        )


def _write_final_table(
    table: TriageTable, output_directory: Path, is_stopped: bool
) -> TriageTable | None:
    if not table.is_listed:
        return None
    if not is_stopped:
        # A complete triage is the next baseline, so it must not be reported as stopped.
        files.ignore_termination_signals()
    table.is_complete = not is_stopped
    table.write_markdown_and_json(output_directory)
    return table


def _run_in_parallel[T](
    session: Session, verb: str, noun: str, jobs: Sequence[Callable[[int], T]]
) -> Iterator[T]:
    """Runs the jobs on the workers, and tells each job how many of them are its share."""
    worker_count = max(1, session.worker_count // max(1, len(jobs)))
    started = [session.submit(job, worker_count) for job in jobs]
    for done_count, future in enumerate(started):
        while not future.done():
            activity = f"{verb}, {done_count} of {len(started)} {noun} done"
            if len(jobs) == 1 and session.activity_of_child:
                activity += f": {session.activity_of_child}"
            session.report_progress(activity)
            session.wait_for_any_or_tick([future])
        yield future.result()


def _classify_files(
    classifier: Classifier, paths: list[Path], table: TriageTable
) -> dict[Path, Classification]:
    """Runs the command on each file. The table gets those that pass or cannot be used."""
    session, failing = classifier.runner.session, {}
    small = list(filter(classification.is_small_onnx_model, paths))
    size = max(1, min(IMPORT_BATCH_SIZE, len(small) // session.worker_count))
    batches = list(map(list, itertools.batched(small, size, strict=False)))
    batches += [[path] for path in paths if not classification.is_small_onnx_model(path)]
    started = [session.submit(classifier.classify_files, batch) for batch in batches]
    outcomes: dict[Path, Classification] = {}
    for batch, future in zip(batches, started, strict=True):
        session.report_progress(f"file {len(outcomes) + 1} of {len(paths)}")
        outcomes.update(zip(batch, session.wait_for_result(future), strict=True))
        if any(outcomes[path].status != FileStatus.UNUSABLE for path in batch):
            session.journal.start_persisting()
    for path, entry in sorted(outcomes.items()):
        if entry.status == FileStatus.PASSES and table.tests is not None:
            table.unusable[str(path)] = "it failed in the program, but not on the command line"
        elif entry.status == FileStatus.PASSES and session.substitute_compiler:
            table.unusable[str(path)] = (
                f"it compiles. {lifecycle.describe_substitute_compiler(session)}"
            )
        elif entry.status == FileStatus.PASSES:
            table.passed.append(str(path))
        elif entry.status == FileStatus.UNUSABLE:
            table.unusable[str(path)] = entry.text
        else:
            failing[path] = entry
    return failing


def _collect_occurrences(
    classifier: Classifier, failing: dict[Path, Classification], table: TriageTable, is_alone: bool
) -> list[Occurrence]:
    session, occurrences = classifier.runner.session, []
    # The first bug of a single file has nothing to be grouped with, so its cause is not needed.
    if session.options.all or len(failing) > 1 or not is_alone:
        jobs = [partial(_find_file_bugs, classifier, path) for path in failing]
        narrowed = list(_run_in_parallel(session, "finding causes", "files", jobs))
    else:
        narrowed = [FileBugs() for _ in failing]
    for (path, first), file_bugs in zip(failing.items(), narrowed, strict=True):
        occurrences += file_bugs.occurrences or [
            Occurrence(str(path), first.kind, first.text, first.signature)
        ]
        if session.options.all and session.substitute_compiler:
            file_bugs.incomplete_reasons.append(lifecycle.describe_substitute_compiler(session))
        if session.options.all and (file_bugs.incomplete_reasons or not file_bugs.occurrences):
            table.incomplete_reasons[str(path)] = file_bugs.incomplete_reasons or [
                "its failure did not show again"
            ]
    return occurrences


def _find_file_bugs(classifier: Classifier, path: Path, worker_count: int) -> FileBugs:
    session = classifier.runner.session
    with session.open_child_session(session.options, worker_count, shares_journal=True) as child:
        blockers = BlockerFinder(replace(classifier.runner, session=child), classifier, path)
        if reason := _run_and_get_error(blockers.find_bugs):
            blockers.file_bugs.incomplete_reasons.append(reason)
    return blockers.file_bugs


def _reduce_bug_and_update_group(
    session: Session, output_directory: Path, bug: Bug, group: BugGroup, worker_count: int
) -> None:
    tried = bug.occurrences[:MAX_TRIED_FILES]
    key = compute_digest("reduced", bug.name, [occurrence.file for occurrence in tried])
    entry = session.journal.entries.get(key)
    lacks_workarounds = entry and session.options.workarounds and entry.get("workarounds") is None
    if not entry or lacks_workarounds or not os.path.exists(entry["reproducer"] or ""):
        entry = _reduce_first_usable_occurrence(
            session, output_directory / bug.name, tried, worker_count
        )
        session.journal.record(key, entry)
    group.update_from_journal(entry)


def _reduce_first_usable_occurrence(
    session: Session, directory: Path, tried: list[Occurrence], worker_count: int
) -> dict[str, Any]:
    """Reduces the first of the occurrences that can be reduced.

    Returns fields of its `BugGroup`.
    """
    directory.mkdir(exist_ok=True)
    output, report = str(directory / "reproducer.mlir"), str(directory / "report.md")
    entry: dict[str, Any] = {"reproducer": output, "result": str(directory / "result.json")}

    def reduce(occurrence: Occurrence, resume: bool) -> None:
        options = replace(session.options, input=occurrence.file, output=output, resume=resume)
        options = replace(options, command=occurrence.command, report=report, json=entry["result"])
        with session.open_child_session(options, worker_count) as child:
            path, subgraph = Path(occurrence.file).absolute(), occurrence.subgraph
            preloaded = Source(path, subgraph.digest, child.blobs, subgraph) if subgraph else None
            finding = reduce_bug(child, preloaded, occurrence.whole_file)
        entry.update(ops=finding.ops.after, passes=finding.passes or None)
        entry.update(patterns=finding.patterns, workarounds=serialize(finding.workarounds))
        entry.update(command=finding.command)
        entry.update(report=finding.report, lit=finding.lit)
        entry.update(ill_formed=[op.reason for op in finding.ill_formed or ()])
        entry.update(failing_ops=finding.evidence.failing_ops if finding.evidence else [])
        # It may add where a crash happens.
        if finding.failure.summary.startswith(occurrence.summary):
            entry.update(summary=finding.failure.summary)
        if finding.stopped:
            entry.update(error="--time-limit passed before its reduction and report were done")

    attempts = [(occurrence, False) for occurrence in tried]
    if stopped := journal.read_input_digest(Path(f"{output}.state")):
        is_piece = tried[0].subgraph and tried[0].subgraph.digest == stopped
        attempts.insert(0, (tried[0] if is_piece else replace(tried[0], subgraph=None), True))
    for occurrence, resume in attempts:
        if not (reason := _run_and_get_error(partial(reduce, occurrence, resume))):
            return entry
    return {"reproducer": None, "error": reason}


def _run_and_get_error(step: Callable[[], None]) -> str:
    """Runs the step, and returns why it failed, if it did. One file must not stop the others."""
    try:
        with lifecycle.translate_os_errors():
            step()
    except TimeLimitReached:
        return "--time-limit passed before its bugs were narrowed down"
    except MreduceError as error:
        return str(error).partition("\n")[0]
    except Exception as error:
        if isinstance(error, RunCancelledError) or os.environ.get(STRICT_VARIABLE):
            raise
        return f"mreduce itself failed: {error!r}"
    return ""


def _create_bug_group(bug: Bug) -> BugGroup:
    first = bug.occurrences[0]
    instances: dict[str, list[str]] = {}
    for occurrence in sorted(bug.occurrences, key=lambda occurrence: Path(occurrence.file)):
        instances[occurrence.file] = [*instances.get(occurrence.file, []), *occurrence.instances]
    messages = list(dict.fromkeys(occurrence.signature for occurrence in bug.occurrences))
    trigger = first.trigger.labels_and_features if first.trigger else []
    return BugGroup(bug.name, first.kind, first.summary, instances, messages, trigger)
