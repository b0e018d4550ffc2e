"""The outcome of every finished test. The search is deterministic, so replaying them resumes it.

On disk the journal is JSON Lines. A header has the format's version and what the outcomes depend
on, and each further line is `[key, value]`. A key starts with the name of a command or an oracle,
and an earlier line with that name as its key describes it in full.
"""

import collections
import contextlib
import json
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from interestingness import Command, Observation, UsageError
from interestingness.serialization import deserialize, serialize
from reducer.digests import compute_digest
from reducer.options import Options
from reducer.session.state_v1 import Version1

FORMAT = "mreduce-state"
VERSION = 2


class Journal:
    def __init__(self) -> None:
        self.entries: dict[str, Any] = {}
        self.is_kept = False  # The file stays even if the job ends with an error.
        self._version_1: Version1 | None = None  # It is set while a file of version 1 is resumed.
        self._path: Path | None = None
        self._header: dict[str, object] = {}
        self._file: BinaryIO | None = None
        self._repeats: collections.Counter[str] = collections.Counter()
        self._lock = threading.Lock()

    def attach_state_file(
        self, path: Path, options: Options, get_header_digests: Callable[[], dict[str, str]]
    ) -> None:
        """Says where the journal is kept. With `--resume`, it loads the stored entries.

        `get_header_digests` gives the digests for the header. It may call `get_name`.
        """
        header, *stored = _read_json_lines(path) or [None]
        is_resumed = options.resume and header is not None
        version = _get_supported_format_version(header, path) if is_resumed else VERSION
        self._version_1 = Version1(options) if version == 1 else None
        self._header = {"format": FORMAT, "version": version, **get_header_digests()}
        if is_resumed:
            _require_unchanged_header(header, self._header, path)
            pairs = [
                (str(line[0]), line[1]) for line in stored if isinstance(line, list) and line[1:]
            ]
            self.entries.update(
                self._version_1.upgrade_entries(pairs) if self._version_1 else pairs
            )
            self._file = path.open("ab", buffering=0)
            self._file.write(b"\n")  # A kill may have cut the last line short.
        self._path, self.is_kept = path, is_resumed
        if header is None:
            self._create_state_file()

    def start_persisting(self) -> None:
        """Says that the command works. Until then, an earlier run's state stays as it is."""
        self.is_kept = True
        self._create_state_file()

    def _create_state_file(self) -> None:
        with self._lock:
            if self._path and not self._file:
                self._file = self._path.open("wb", buffering=0)
                lines = [self._header, *self.entries.items()]
                self._file.write("".join(f"{json.dumps(line)}\n" for line in lines).encode())

    def get_name(self, subject: object) -> str:
        """Returns a short name for a command, for options, or for the `identity` of an oracle."""
        if self._version_1:
            return self._version_1.get_name(subject)
        description = serialize(subject)
        name = compute_digest(json.dumps(description))[:16]
        self.get_or_compute(name, lambda: description)
        return name

    def record(self, key: str, value: object) -> None:
        with self._lock:
            self.entries[key] = value
            if self._file:
                # Without room for the journal, a resumed run only repeats some tests.
                with contextlib.suppress(OSError):
                    self._file.write(json.dumps([key, value]).encode() + b"\n")

    def get_or_compute(self, key: str, compute: Callable[[], Any]) -> Any:
        if key not in self.entries:
            self.record(key, compute())
        return self.entries[key]

    def allocate_next_run_key(self, command: Command, content: str) -> str:
        """A run may be repeated on purpose, so each call gives the key of the next repetition."""
        name = self.get_name(command)
        key = compute_digest(name, content) if self._version_1 else name + compute_digest(content)
        with self._lock:
            self._repeats[key] += 1
            return f"{key}.{self._repeats[key]}"

    def get_or_record_observation(
        self, command: Command, key: str, run: Callable[[], Observation]
    ) -> Observation:
        """Returns the stored outcome of a run.

        Without one, it calls `run` and stores the outcome.
        """
        fields = self.get_or_compute(key, lambda: serialize(run()))
        return deserialize(
            self._version_1.upgrade_observation(command, fields) if self._version_1 else fields,
            Observation,
        )

    def close(self) -> None:
        with self._lock:
            if self._file:
                self._file.close()
            self._file = self._path = None

    def delete_file_and_close(self) -> None:
        if self._path and self._file:
            self._path.unlink(missing_ok=True)
        self.close()


def read_input_digest(path: Path) -> str | None:
    """Returns the digest of the input that the state at `path` is for, or None without a state."""
    header, *_ = _read_json_lines(path) or [{}]
    return header.get("input") if isinstance(header, dict) else None


def _read_json_lines(path: Path) -> list[Any]:
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return []
    opening = json.dumps({"format": FORMAT})[:-1].encode()
    if not data.startswith(opening[: len(data)]):
        raise UsageError(f"{str(path)!r} is not mreduce's state. Move it, or give another -o.")
    lines = []
    for line in data.splitlines():
        with contextlib.suppress(ValueError):
            lines.append(json.loads(line))
    return lines


def _get_supported_format_version(header: Any, path: Path) -> int:
    version = header.get("version") if isinstance(header, dict) else None
    if version not in (1, VERSION):
        raise UsageError(
            f"{str(path)!r} has format version {version}, and this mreduce reads up to {VERSION}. "
            "Upgrade mreduce, or start over without --resume."
        )
    return int(version)


def _require_unchanged_header(actual: Any, expected: dict[str, Any], path: Path) -> None:
    if changed := [name for name in expected if actual.get(name) != expected[name]]:
        raise UsageError(
            f"cannot resume: the {' and the '.join(changed)} changed since {str(path)!r} was "
            "written. Start over without --resume."
        )
