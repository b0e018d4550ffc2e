"""Reads the bugs in a `--json` result or a triage, also in those that earlier releases wrote.

Such a file may come from someone else. So it names only the kind of tool, and its flags are
filtered like those of any untrusted command.
"""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from interestingness import UsageError
from interestingness.commands import programs
from reducer.compiler import argv as commands
from reducer.compiler import diagnostics
from reducer.compiler.argv import Argv
from reducer.emit import sidecar_files
from reducer.finding import ComparisonSettings, FailureRecord, Finding

MAX_BYTES = 1 << 28


@dataclass(frozen=True)
class StoredBug:
    name: str
    failure: FailureRecord
    file: Path | None = None
    command: Argv = ()  # It starts with the bare name of the tool, and has no output.
    unusable_reason: str = ""  # why it cannot be run again
    finding: Finding | None = None
    original: Path | None = None  # the file that was reduced, if it is still there
    is_typed: bool = False  # The user has given the command, so it needs no filtering.
    # These two directories are for wrong numbers.
    inputs: Path | None = None
    expected: Path | None = None
    comparing: ComparisonSettings = field(default_factory=ComparisonSettings)


def read_stored_bugs(name: str) -> list[StoredBug]:
    path = Path(name, "triage.json") if Path(name).is_dir() else Path(name)
    fix = "Give what `--json` has written, or the directory of a triage."
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{str(path)!r} is missing, or no plain file. {fix}")
        fields = json.loads(path.read_bytes())
        if "groups" in fields:
            return _load_triage_bugs(fields, path.parent)
        return [_load_result_bug(Finding.from_json(fields), path)]
    except ValueError, LookupError, TypeError, AttributeError, ExceptionGroup:
        raise UsageError(f"{str(path)!r} is no result of mreduce. {fix}") from None


def _load_triage_bugs(fields: dict[str, Any], directory: Path) -> list[StoredBug]:
    if fields["version"] != 1:
        raise UsageError(f"this triage has format version {fields['version']}. Upgrade mreduce.")
    bugs = []
    for number, group in enumerate(fields["groups"], 1):
        failure = FailureRecord(str(group["failure"]["kind"]), str(group["failure"]["summary"]))
        file = group["reproducer"]
        bug = StoredBug(Path(file).parent.name if file else f"bug {number}", failure)
        if result := _resolve_stored_path(group.get("result"), directory):
            bug = replace(bug, finding=Finding.from_json(json.loads(result.read_bytes())))
        bugs.append(
            _with_reproducer_and_command(
                bug, file, list(map(str, group.get("command") or fields["command"])), directory
            )
        )
    return bugs


def _load_result_bug(finding: Finding, path: Path) -> StoredBug:
    """The result at the level of the input is preferred, since more releases can read it."""
    bug, directory, source = (
        StoredBug(path.name, finding.failure, finding=finding),
        path.parent,
        finding.source,
    )
    if finding.inputs is None:
        file, command = (
            (source.output, source.command)
            if source
            else (finding.output, finding.compile or finding.command)
        )
        bug = replace(bug, original=_resolve_stored_path(finding.input, directory))
        return _with_reproducer_and_command(bug, file, list(command), directory)
    bug = _with_reproducer_and_command(bug, finding.output, list(finding.compile or ()), directory)
    bug = replace(
        bug,
        comparing=finding.comparison_settings or ComparisonSettings(),
        inputs=_resolve_stored_path(finding.inputs, directory),
    )
    if bug.unusable_reason or not bug.file:
        return bug
    if bug.comparing.has_own_programs:
        return replace(
            bug, unusable_reason="it needs a runner or a script of its own; use its repro.sh"
        )
    expected = sidecar_files.get_sidecar_path(str(bug.file), sidecar_files.EXPECTED)
    if not bug.inputs or (finding.failure.kind == "mismatch" and not expected.is_dir()):
        return replace(
            bug, unusable_reason="its directory of inputs or of expected results is missing"
        )
    return replace(bug, expected=expected if expected.is_dir() else None)


def _with_reproducer_and_command(
    bug: StoredBug, file: str | None, command: list[str], directory: Path
) -> StoredBug:
    bug = replace(bug, file=_resolve_stored_path(file, directory))
    if bug.file is None or not bug.file.is_file():
        return replace(
            bug,
            unusable_reason=f"its reproducer {file!r} is missing"
            if file
            else "it has no reproducer",
        )
    if not any(map(programs.has_compiler_name, command)):
        fix = "give the compiler's command after `--`"
        return replace(bug, unusable_reason=f"its test is a script or a chain of tools; {fix}")
    tool, *arguments = commands.extract_compiler_argv(command)
    bug = replace(bug, command=(Path(tool).name, *arguments))
    if bug.failure.kind in ("blow-up", "script"):
        return replace(
            bug,
            unusable_reason=f"a failure of the kind {bug.failure.kind!r} has no message to compare",
        )
    if bug.failure.kind in ("hang", "match") and not (
        bug.finding and diagnostics.deserialize_failure(bug.finding)
    ):
        return replace(
            bug,
            unusable_reason=(
                "an earlier mreduce has not stored its --hang or --match; reduce it again"
            ),
        )
    return bug


def _resolve_stored_path(name: str | None, directory: Path) -> Path | None:
    """A path is stored as it was given. The files may since have moved, together with the JSON."""
    parts = Path(name).parts if name else ()
    moved = (
        directory.joinpath(*parts[start:]) for start in range(len(parts)) if parts[start] != "/"
    )
    return next((path for path in (*moved, Path(name or "")) if name and path.exists()), None)
