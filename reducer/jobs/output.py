"""The files that a reduction keeps up to date, and the `Finding` that describes them."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from interestingness import Command, Failure, TestSpec, UsageError
from interestingness.commands import paths
from interestingness.serialization import serialize
from reducer.compiler.toolchain import Toolchain
from reducer.diagnosis import claims, framework_model
from reducer.dialects.dialect import UnconvertibleError
from reducer.edits.size import Size
from reducer.emit import files, sidecar_files
from reducer.finding import Claim, FailureRecord, Finding, OpCounts, OtherBug, RunOutcome, Topic
from reducer.frameworks import extras
from reducer.inputs import source
from reducer.ir import Program
from reducer.jobs import lifecycle
from reducer.options import STDOUT
from reducer.oracles.failure.expected_failure import FailingInput
from reducer.search import Problem
from reducer.session import Session

SAVED_SIZE_KEY = "saved"  # the journal's key for the size of the result on disk


def _write_result_ir(output: Output, problem: Problem[Any]) -> None:
    output.write_ir(output.name, problem.text)


class Output:
    def __init__(
        self, session: Session, write: Callable[[Output, Problem[Any]], None] = _write_result_ir
    ) -> None:
        """`write` puts one version of the result on disk. Ctrl-C waits until it has ended."""
        options = session.options
        self.session = session
        self.name = (
            f"{source.get_input_stem(options.input)}.reduced.mlir"
            if options.output is None
            else options.output
        )
        self.is_stream = files.is_stream(self.name)
        self.latest: Problem[Any] | None = None
        self.unwritten = [name for name in (options.lit, options.report) if name]  # not yet written
        self._write = write
        self._finding: Finding | None = None
        self._protected: list[Path] = []
        self._input: Path | None = None  # It is the result if a stop comes before the search.
        self._written: Problem[Any] | None = None
        # of what a stopped run left, until the search is there
        self._resumed_size: Size | None = None

    @property
    def finding(self) -> Finding:
        assert self._finding, "no failure is known yet"
        return self._finding

    @property
    def is_replaying_journal(self) -> bool:
        """Whether a resumed run is still passing through cases larger than the one on disk."""
        return self._resumed_size is not None

    def get_sidecar_path(self, suffix: str) -> Path:
        return sidecar_files.get_sidecar_path(self.name, suffix)

    def check_and_lock_output_paths(
        self, spec: TestSpec, suffixes: Iterable[str], data: Iterable[Path] = ()
    ) -> None:
        """Refuses outputs that cannot be written, or that would replace a file of the user's.

        `suffixes` are those of the files that go with the result. `data` is read, as the input is.
        """
        session, options = self.session, self.session.options
        input = Path("/dev/stdin" if options.input == source.STDIN else options.input)
        self._protected = [input, *data, *spec.references.list_referenced_input_files(spec.cwd)]
        named = {
            "-o": self.name,
            "--json": options.json,
            "--lit": options.lit,
            "--report": options.report,
        }
        files.validate_output_paths(named, self._protected)
        names = [name for name in named.values() if name and not files.is_stream(name)]
        sidecar_paths = [] if self.is_stream else list(map(self.get_sidecar_path, suffixes))
        has_earlier_result = any(map(os.path.exists, (self.name, f"{self.name}.state")))
        for path in sidecar_paths:
            others = (*map(Path, names), *self._protected)
            is_taken = any(other.resolve().is_relative_to(path.resolve()) for other in others)
            if is_taken or (path.exists() and not has_earlier_result):
                raise UsageError(
                    f"{str(path)!r} goes with this -o, and would be replaced, but is not "
                    "mreduce's. Move it, or give another -o."
                )
        for name in (*names, *map(str, sidecar_paths)):
            session.resources.enter_context(files.lock_output_path(name))

    def open_resume_state(self, spec: TestSpec, input: str, *data: object) -> None:
        if self.is_stream:
            return
        session, path = self.session, f"{self.name}.state"
        lifecycle.open_resume_state(session, path, session.options.resume, spec, input, *data)
        size = session.journal.entries.get(SAVED_SIZE_KEY)
        self._resumed_size = Size(*size) if size and os.path.exists(self.name) else None

    def record_failing_input(self, failing_input: FailingInput) -> None:
        """Notes that the input fails, so that it can be the result if the job is stopped now."""
        program, self._input = failing_input.parsed.program, failing_input.file.path
        self._update_finding(
            failing_input.check.failure,
            failing_input.check.command,
            program.op_count if program else None,
        )

    def save_problem(self, problem: Problem[Any]) -> None:
        """Makes this version the result, unless a stopped run has left a smaller one."""
        with (
            files.defer_termination_signals()
        ):  # The file and the finding that describes it change together.
            self.session.journal.start_persisting()
            self.latest = problem
            self._update_finding(
                problem.oracle.failure, problem.oracle.command, problem.start.op_count
            )
            self.finding.ops.after = problem.best.op_count
            # The last field of a size counts the digits of input tensors, and is ignored.
            if self._resumed_size and problem.best.size[:-1] <= self._resumed_size[:-1]:
                self._resumed_size = None
            if not self.is_replaying_journal and not self.is_stream:
                self._write_result_if_changed(problem)

    def write_latest_result(self) -> None:
        """Writes the latest version, also over a smaller one, since the search has ended there."""
        with files.defer_termination_signals():
            self._resumed_size = None
            if self.latest and not self.is_stream:
                self._write_result_if_changed(self.latest)

    def finish(self, is_stopped: bool) -> Finding | None:
        """Writes what is still only in memory. Returns None if the first run had not ended."""
        session, finding = self.session, self._finding
        if finding is None:
            return None
        if self.latest and self.is_stream:
            self._write_result_if_changed(self.latest)
        elif self.latest is None and self._input and not self.is_replaying_journal:
            session.journal.start_persisting()
            files.write_file(self.name, self._input)
        if self.unwritten and is_stopped:
            finding.not_written = self.unwritten
            session.note("warning", f"stopped before writing {', '.join(self.unwritten)}")
        if self._resumed_size and finding.ops.after:
            finding.ops.after = self._resumed_size.ops
        finding.test_count, finding.seconds, finding.stopped = (
            session.test_count,
            round(session.elapsed_seconds, 2),
            is_stopped,
        )
        finding.substitutes = list(session.substitutes) or None
        finding.fixed_point = bool(self.latest and self.latest.is_fixed_point) and not is_stopped
        if finding.inputs is None or finding.script:  # Only its script shows a wrong number.
            finding.claims.insert(0, self._create_result_claim(finding))
        return finding

    def _create_result_claim(self, finding: Finding) -> Claim:
        run = claims.create_run_record_from_file(finding.command, self.name)
        if self.is_stream:
            run = claims.create_run_record_from_text(
                finding.command, self.latest.text if self.latest else "", RunOutcome.FAILS
            )
        # The summary is that of the input's run, and its numbers may differ in the result's.
        return Claim(Topic.RESULT, f"it has the input's failure: {finding.failure.summary}", [run])

    def write_ir(self, name: str, text: str) -> None:
        files.write_file(name, self._create_writer_with_weights(text))

    def write_and_report_file(self, label: str, name: str, text: str, remark: str = "") -> str:
        """Writes a file that an option asks for, and returns its name."""
        self.write_ir(name, text)
        self.unwritten = [pending for pending in self.unwritten if pending != name]
        self.session.note(label, name + remark)
        return name

    def write_sidecar_ir(self, suffix: str, text: str | None) -> str | None:
        marked = (
            None
            if text is None
            else self._create_writer_with_weights(sidecar_files.MARKERS[suffix] + text)
        )
        return self._write_or_remove_sidecar(suffix, marked)

    def write_framework_model(
        self,
        program: Program,
        command: Sequence[str],
        toolchain: Toolchain,
        expected_io: framework_model.ExpectedIo = None,
    ) -> None:
        """Writes `OUT.onnx` or `OUT.py`, if the program is made of one framework's ops."""
        session, framework = self.session, extras.detect_framework(program)
        if framework is None or self.is_stream:
            return
        suffix = sidecar_files.ONNX if framework == extras.ONNXRUNTIME else sidecar_files.PYTHON
        content = None
        try:
            content = framework_model.export_and_check_model(
                program, framework, command, toolchain, expected_io
            )
        except UnconvertibleError as reason:
            session.note("warning", f"{self.get_sidecar_path(suffix)} was not written: {reason}")
        if path := self._write_or_remove_sidecar(suffix, content):
            self.finding.model = path
            session.note("model", path)

    def write_other_bugs(self, summaries_by_text: Mapping[str, str]) -> None:
        contents = list(map(self._create_writer_with_weights, summaries_by_text))
        written = sidecar_files.replace_other_bug_files(
            self.get_sidecar_path(sidecar_files.OTHER_BUGS), contents
        )
        self.finding.other_bugs = list(
            map(OtherBug, map(str, written), summaries_by_text.values(), strict=False)
        )

    def _update_finding(self, failure: Failure, command: Command, op_count: int | None) -> None:
        record, name = (
            FailureRecord(failure.kind, failure.summary),
            None if self.name == STDOUT else self.name,
        )
        self._finding = self._finding or Finding(
            name, command.typed_argv, record, OpCounts(op_count, op_count)
        )
        self._finding.failure, self._finding.command = record, command.typed_argv
        self._finding.signature = serialize(failure)

    def _write_result_if_changed(self, problem: Problem[Any]) -> None:
        old = self._written
        if not old or old.best is not problem.best or old.text != problem.text:
            self._write(self, problem)
            self._written = problem
            self.session.journal.record(SAVED_SIZE_KEY, list(problem.best.size))

    def _create_writer_with_weights(self, text: str) -> files.Content:
        return functools.partial(self.session.blobs.copy_to, text)

    def _write_or_remove_sidecar(self, suffix: str, content: files.Content | None) -> str | None:
        """With no content, it removes an earlier file. It never touches one of the user's."""
        path = self.get_sidecar_path(suffix)
        is_replaceable = not os.path.lexists(path) or sidecar_files.has_generated_file_marker(
            path, sidecar_files.MARKERS[suffix]
        )
        is_read = any(
            paths.is_same_file(str(path), Path(), protected) for protected in self._protected
        )
        if self.is_stream or is_read or not is_replaceable:
            if content and not self.is_stream:
                self.session.note("warning", f"{path} is yours, so it was left as it is")
            return None
        if content is None:
            path.unlink(missing_ok=True)
            return None
        files.write_file(path, content)
        return str(path)
