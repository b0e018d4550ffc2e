"""Runs the command on each file, and says how it fails first."""

import enum
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from interestingness import (
    Check,
    Command,
    Failure,
    Limits,
    NotReproducedError,
    Observation,
    TestSpec,
    UsageError,
    format_output_excerpt,
)
from interestingness.failures.crash import Crash
from interestingness.failures.diagnostic import Diagnostic
from interestingness.serialization import deserialize, serializable, serialize
from reducer.compiler import diagnostics
from reducer.compiler.toolchain import Toolchain
from reducer.digests import compute_digest
from reducer.inputs import load, models, opt_reader, source
from reducer.inputs.source import InputFile, Source
from reducer.ir import Program, printer
from reducer.session import BlobStore, SessionRunner, timeouts

GROUPING_FRAMES = 3
SMALL_MODEL_BYTES = 1 << 20
_SUFFIXES = (".mlir", ".mlirbc", ".onnx", ".pt2")
_TYPES_AND_POSITIONS = re.compile(r"\b([su]?i|b?f)\d+\b|(?<=#)\d+")


class FileStatus(enum.StrEnum):
    PASSES = "passes"
    FAILS = "fails"
    UNUSABLE = "unusable"


@serializable("state=status text kind signature")
@dataclass(frozen=True)
class Classification:
    status: str
    text: str = ""  # the failure's summary, or why the file is unusable
    kind: str = ""
    signature: str = ""


def find_input_files(directory: Path, skipped: Path) -> list[Path]:
    paths = []
    for parent, directories, names in directory.walk():
        directories[:] = [
            name for name in directories if (parent / name).resolve() != skipped.resolve()
        ]
        paths += [
            (parent / name)
            for name in names
            if source.strip_wrapper_suffixes(name).endswith(_SUFFIXES)
        ]
    return sorted(paths)


def is_small_onnx_model(path: Path) -> bool:
    return path.suffix == ".onnx" and path.is_file() and path.stat().st_size < SMALL_MODEL_BYTES


def describe_unrequested_failure(command: Command, observation: Observation) -> str | None:
    """How a run fails that does not show what --match, --hang or a pipe asks for, if it does."""
    failure = diagnostics.classify_run(observation.run)
    is_compilers_status = observation.sees_compiler or not command.has_script_or_pipe_verdict
    if failure and (failure.is_always_bug or observation.run.status):
        return failure.summary
    has_failed = observation.run.stop_reason or (observation.run.status and is_compilers_status)
    return f"the command {observation.run.describe_exit()}" if has_failed else None


def compute_failure_signature(check: Check) -> str:
    """Returns a key for the message.

    It is looser than `check`, since other models have other types and callers.
    """
    return _compute_failure_grouping_key(check.failure) + (
        f" step {check.step}" if check.step else ""
    )


def _compute_failure_grouping_key(failure: Failure) -> str:
    if isinstance(failure, Diagnostic):
        operator = [label for label in failure.subject if "." in label and label[0] != "!"]
        return f"{_TYPES_AND_POSITIONS.sub('_', failure.message)} {operator}"
    if isinstance(failure, Crash):
        assertion = f"{failure.location}{failure.assertion}"
        return f"{failure.signal} {assertion} {failure.functions[:GROUPING_FRAMES]}"
    return failure.identity


@dataclass(frozen=True)
class Classifier:
    runner: SessionRunner
    command: Command
    typed_argv: tuple[str, ...]  # the words that `command` was made of
    toolchain: Toolchain
    spec: TestSpec
    failing_runs: dict[str, Observation] = field(default_factory=dict)  # by the file's digest
    _loaded: dict[Path, list[InputFile]] = field(default_factory=dict)  # only the files that fail

    @property
    def limits(self) -> Limits:
        session = self.runner.session
        return session.create_limits(
            timeouts.get_first_run_timeout(session.options, timeouts.BATCH_RUN_TIMEOUT)
        )

    def classify_files(self, paths: list[Path]) -> list[Classification]:
        session = self.runner.session
        directories = {path: session.create_directory() for path in paths}
        small = {path.absolute(): directories[path] for path in paths if is_small_onnx_model(path)}
        models.import_onnx_models_in_batch(small if len(small) > 1 else {}, self.toolchain)
        return [self._classify_file(path, directories[path]) for path in paths]

    def load_programs_in_file(self, path: Path) -> list[InputFile]:
        """Returns the programs in a failing file. A model is imported first."""
        if path not in self._loaded:
            directory = self.runner.session.create_directory()
            self._loaded[path] = self._list_input_files(
                source.load_source(str(path), BlobStore(directory)), directory
            )
        return self._loaded[path]

    def _list_input_files(self, loaded: Source, directory: Path) -> list[InputFile]:
        return load.list_input_files(loaded, self.spec, self.runner.session, directory)

    def _classify_file(self, path: Path, directory: Path) -> Classification:
        """Tests one file.

        A file that cannot be read is marked unusable, and never stops the rest.
        """
        journal = self.runner.session.journal
        try:
            try:
                if not path.is_file():
                    raise UsageError("it is no regular file")
                loaded = source.load_source(str(path), BlobStore(directory))
                is_only_command = self.typed_argv == self.runner.session.options.command
                key = compute_digest(
                    "sorted", loaded.digest, *([] if is_only_command else [self.typed_argv])
                )
                if key in journal.entries:
                    return deserialize(journal.entries[key], Classification)
                files = self._list_input_files(loaded, directory)
            except UsageError as error:
                return Classification(FileStatus.UNUSABLE, str(error))
            classification = self._classify_programs(files)
            journal.record(key, serialize(classification))
            if classification.status == FileStatus.FAILS:
                self._loaded[path] = files
            return classification
        finally:
            if path not in self._loaded:
                shutil.rmtree(directory, ignore_errors=True)

    def _classify_programs(self, files: list[InputFile]) -> Classification:
        """A file passes only if the command succeeds on each of its programs, as they are."""
        session, otherwise = self.runner.session, None
        for file in files:
            observation = self.runner.run_and_observe(self.command, file.write, self.limits)
            if observation.run.status in (126, 127):  # The shell could not start a program.
                raise UsageError(
                    "the command cannot start a program. Repair it.\n"
                    f"{format_output_excerpt(observation.run.output)}"
                )
            try:
                check = diagnostics.create_check_from_observation(
                    self.command, observation, session.options
                )
            except NotReproducedError:
                if observation.run.stop_reason:
                    return Classification(
                        FileStatus.UNUSABLE, f"the command {observation.run.describe_exit()}"
                    )
                otherwise = otherwise or describe_unrequested_failure(self.command, observation)
                continue
            failure = check.failure
            self.failing_runs[file.digest] = observation
            # A crash is a bug whatever the input; an error about invalid input is none.
            # Only the command's own opt tool may call a file invalid.
            if not failure.is_always_bug and (tools := self.toolchain.user_opt_tools):
                try:
                    parsed = opt_reader.parse_with_first_working_tool(file, tools[:1])
                except UsageError as error:
                    return Classification(FileStatus.UNUSABLE, str(error))
                if not parsed.program or not parsed.opt or not parsed.opt.is_verifier_enabled:
                    return Classification(
                        FileStatus.UNUSABLE, f"it is not valid MLIR: {failure.summary}"
                    )
                if filled := parsed.program_with_filled_weights:
                    return self._classify_with_filled_weights(filled, failure)
            return Classification(
                FileStatus.FAILS, failure.summary, failure.kind, compute_failure_signature(check)
            )
        if otherwise:
            return Classification(
                FileStatus.UNUSABLE, f"it fails, but not in the way asked for: {otherwise}"
            )
        return Classification(FileStatus.PASSES)

    def _classify_with_filled_weights(self, filled: Program, failure: Failure) -> Classification:
        classification = self._classify_programs(
            [InputFile.from_text(printer.to_text(filled), self.runner.session.blobs)]
        )
        if classification.status == FileStatus.PASSES:
            reason = f"it fails only because its weights are missing: {failure.summary}"
            return Classification(FileStatus.UNUSABLE, reason)
        return classification
