"""Runs again whatever a finding says was run, and requires the outcome that it gives."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from interestingness import Run
from interestingness.commands import programs
from interestingness.commands.command import NO_SYMBOLS_VARIABLE, substitute_file_placeholder
from interestingness.failures import classification
from reducer.compiler import diagnostics
from reducer.finding import Finding, RunOutcome, Topic


def replay_claims(path, cwd=None, env=None):
    """Replays the claims in a `--json` file. Returns the number of runs."""
    cwd, env = Path(cwd or "."), {**(env or os.environ)}
    env["PATH"] = programs.prepend_wheel_binary_directories(env["PATH"])
    finding = Finding.from_json(json.loads((cwd / path).read_text()))
    named = [finding.output, finding.slice, finding.report, finding.lit, finding.script, finding.model]
    for name in filter(None, [*named, finding.source and finding.source.output]):
        assert name == "-" or (cwd / name).exists(), f"{name} is named, but was not written"
    runs = {repr(run): (claim, run) for claim in finding.claims for run in claim.runs if _can_be_replayed(run, cwd)}
    for claim, run in runs.values():
        text = (cwd / run.file).read_bytes() if run.file else run.ir.encode(errors="surrogateescape")
        if finding.script and claim.topic == Topic.RESULT:
            assert subprocess.run(run.command, cwd=cwd, env=env, capture_output=True).returncode == 1, claim
        elif run.outcome == RunOutcome.PASSES:
            result = _run_command(run.command, text, cwd, env)
            assert result.status == 0, f"{claim}\n{result.output}"
        elif not finding.script:
            _check_failure(finding, claim, run, text, cwd, env)
    return len(runs)


def _can_be_replayed(run, cwd):
    """A stand-in script may count its runs, so only compilers and mreduce's own scripts run again."""
    is_real = any(
        programs.has_compiler_name(argument) and not Path(argument).parent.name and argument[0] != "." for argument in run.command[:1]
    )
    is_chain = run.command[:3] == ("bash", "-o", "pipefail")
    is_repro = run.command[-1].endswith(".repro.sh")
    has_program = run.ir is not None or (run.file and (cwd / run.file).is_file())
    return (is_real or is_chain or is_repro) and has_program


def _check_failure(finding, claim, run, text, cwd, env):
    failure = diagnostics.deserialize_failure(finding)
    if failure.is_measured or failure.kind == "script" or finding.failure_rate:
        return
    result = _run_command(run.command, text, cwd, {**env, NO_SYMBOLS_VARIABLE: "1"})
    if failure.kind == "crash" and not failure.matches(result) and failure.matches_ignoring_frames(result):
        result = _run_command(run.command, text, cwd, env)
    assert classification.run_shows_failure(failure, result) == (run.outcome == RunOutcome.FAILS), f"{claim}\n{result.output}"


def _run_command(command, text, cwd, env):
    """It runs in a copy of the directory, beside the real one, since the command may write files."""
    with tempfile.TemporaryDirectory(dir=cwd.resolve().parent) as copy, tempfile.TemporaryDirectory() as directory:
        shutil.copytree(cwd, copy, symlinks=True, ignore=_list_special_or_large, dirs_exist_ok=True)
        file = Path(directory, "input.mlir")
        file.write_bytes(text)
        argv = [substitute_file_placeholder(argument, str(file)) for argument in command]
        result = subprocess.run(argv, input=text, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, cwd=copy, env=env, timeout=600)
    return Run(result.returncode, result.stdout.decode(errors="replace"), 0)


def _list_special_or_large(directory, names):
    paths = (Path(directory, name) for name in names)
    return [path.name for path in paths if not path.is_dir() and (not path.is_file() or path.stat().st_size > 1 << 24)]
