"""Collects the records of failed compiles into `captured/`, and lists them in `captured.json`."""

import contextlib
import hashlib
import json
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from interestingness import UsageError
from interestingness.commands import programs
from interestingness.serialization import deserialize, serializable, serialize
from reducer.capture.hook import sitecustomize as hook
from reducer.compiler import argv as commands
from reducer.compiler.argv import Argv
from reducer.digests import compute_digest
from reducer.emit import files
from reducer.inputs import unpack

JSON_VERSION = 1
INDEX = "captured.json"


@serializable("name command tests")
@dataclass
class CapturedCompile:
    name: str  # of its file, which follows from its content and its command
    command: Argv
    tests: list[str] = field(default_factory=list)  # the pytest tests that made it


class CompileCollector:
    """The records are beside the results, so they neither fill TMPDIR nor vanish after a kill."""

    def __init__(self, output_directory: Path, cwd: Path) -> None:
        self.directory = output_directory / "captured"
        self.compiles: dict[str, CapturedCompile] = {}
        self._index = output_directory / INDEX
        self._cwd = cwd
        self._files_by_content: dict[str, Path] = {}
        self.pending = output_directory.absolute() / ".pending"

    def start(self) -> None:
        """Forgets the compiles of an earlier program."""
        self._index.unlink(missing_ok=True)
        shutil.rmtree(self.pending, ignore_errors=True)
        self.pending.mkdir()

    def load(self) -> bool:
        """Loads what a stopped capture has left. Returns False if there is nothing."""
        with contextlib.suppress(FileNotFoundError):
            self.compiles = _read_index_file(self._index)
        self.collect_failed_compiles(has_program_ended=True)
        return bool(self.compiles)

    def collect_failed_compiles(self, has_program_ended: bool) -> None:
        """A process that crashes cannot mark its record, so that is complete once it has gone."""
        records = sorted(self.pending.glob("*-*-*"))
        finished = [
            record
            for record in records
            if has_program_ended
            or (record / hook.FAILED).exists()
            or not psutil.pid_exists(int(record.name.split("-")[1]))
        ]
        for record in finished:
            with contextlib.suppress(FileNotFoundError, ValueError):  # It is incomplete.
                self._store_failed_compile(record)
            shutil.rmtree(record, ignore_errors=True)
        if finished and self.compiles:
            compiles = serialize(list(self.compiles.values()))
            files.write_json(self._index, {"version": JSON_VERSION, "compiles": compiles})
        if has_program_ended:
            shutil.rmtree(self.pending, ignore_errors=True)

    def _store_failed_compile(self, record: Path) -> None:
        input = record / hook.INPUT
        if not input.stat().st_size:
            return
        details = json.loads((record / hook.DETAILS).read_bytes())
        command = commands.to_user_facing_argv(details["argv"], self._cwd)
        with input.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()
        is_bytecode = unpack.read_first_bytes(input).startswith(unpack.BYTECODE_MAGIC)
        name = f"{compute_digest(content, command)[:12]}.{'mlirbc' if is_bytecode else 'mlir'}"
        if name not in self.compiles:
            self.directory.mkdir(exist_ok=True)
            if same := self._files_by_content.get(content):
                with contextlib.suppress(OSError):  # Some file systems have no hard links.
                    (record / "link").hardlink_to(same)
                    input = record / "link"
            self._files_by_content[content] = input.replace(self.directory / name)
            self.compiles[name] = CapturedCompile(name, command)
        self.compiles[name].tests += filter(None, [details["test"]])


def _read_index_file(path: Path) -> dict[str, CapturedCompile]:
    try:
        index = json.loads(path.read_bytes())
        if index["version"] != JSON_VERSION:
            raise UsageError(f"{str(path)!r} has version {index['version']}. Upgrade mreduce.")
        stored = deserialize(index["compiles"], list[CapturedCompile])
        compiles = [replace(compile, name=Path(compile.name).name) for compile in stored]
        return {
            compile.name: compile
            for compile in compiles
            if programs.has_compiler_name(compile.command[0])
        }
    except ValueError, LookupError, TypeError, ExceptionGroup:
        raise UsageError(f"{str(path)!r} is damaged. Run the program without --resume.") from None
