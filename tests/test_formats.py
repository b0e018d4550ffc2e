"""What was stored or promised in version 1 of each format. Add to these; never change them."""

import dataclasses
import inspect
from dataclasses import replace
from pathlib import Path

import pytest
import reducer
from interestingness.check import Check, Verdict
from interestingness.commands import fast_paths
from interestingness.commands.command import NO_THREADS_FLAG, Command
from interestingness.execution.process import Run
from interestingness.execution.runner import Observation
from interestingness.failures.crash import Crash
from interestingness.failures.diagnostic import Diagnostic, parse_empty_subject
from interestingness.failures.failure import ExitStatus, Hang, OutputMatch
from interestingness.failures.frames import Frame
from interestingness.failures.sanitizer import SanitizerReport
from interestingness.serialization import deserialize, serializable, serialize
from reducer.compiler import diagnostics
from reducer.emit import report
from reducer.finding import Finding
from reducer.options import Options
from reducer.session.journal import Journal
from reducer.session.state_v1 import Version1

from support import INDEX, INT8_MM, build_op_chain, load_json, resolve_native, run, run_mreduce, write_script

STATE_1 = """\
{"format": "mreduce-state", "version": 1, "input": "a", "command": "b", "compiler": "c"}
["run.1", {"run": {"status": null, "output": "x", "seconds": 3.0, "stopped": "time"}, "accepted": null, "sees_compiler": true, "files": null, "piped": ""}]
["trial", {"fails": true, "passes": false, "seconds": 0.1, "blamed": [4], "other": null, "other_identity": null}]
["cut short by a kill", {"fai"""
DEPENDS_ON = {"input": "a", "command": "b", "compiler": "c"}


def attach_journal():
    journal = Journal()
    journal.attach_state_file(Path("state"), Options("-", resume=True), lambda: DEPENDS_ON)
    return journal


def test_v1_state_loads_and_can_be_appended_to():
    Path("state").write_text(STATE_1)
    for added in (["new"], []):
        journal = attach_journal()
        for key in added:
            journal.record(key, 1)
        journal.close()
    assert list(journal.entries) == ["run.1", "trial", "new"]
    assert deserialize(journal.entries["run.1"], Observation).run.stop_reason == "time"
    assert deserialize(journal.entries["trial"], Verdict).is_interesting


@pytest.mark.parametrize(
    ("text", "message"), [(STATE_1.replace('"version": 1', '"version": 99'), "format version 99"), ("my notes", "not mreduce's state")]
)
def test_other_state_is_refused_and_kept(text, message):
    Path("state").write_text(text)
    with pytest.raises(reducer.UsageError, match=message):
        attach_journal()
    assert Path("state").read_text() == text


def test_state_2_describes_each_check_and_tells_apart_those_that_state_1_confused():
    crash = Crash("SIGABRT", "Assertion `isa<To>(Val)' failed", (), None, location="a.cpp:1: ")
    check = Check(Command.from_argv(["x-opt", "{}"]), crash, parse_empty_subject, step=1)
    checks = [check, replace(check, step=2), replace(check, failure=replace(crash, location="b.cpp:2: "))]
    journal = attach_journal()
    names = [journal.get_name({"check": check}) for check in checks]
    journal.close()
    stored = attach_journal().entries
    assert len(set(names)) == 3 and Path("state").read_text().startswith('{"format": "mreduce-state", "version": 2')
    assert [(stored[name]["check"]["step"], stored[name]["check"]["failure"]["place"][0]) for name in names] == [
        (1, "a"),
        (2, "a"),
        (1, "b"),
    ]


def test_v1_state_keys_are_unchanged():
    failures = [
        Crash("SIGSEGV", None, ("f",), Diagnostic("m", ("f32",), "t", True), (Frame("f", "lib.so", "0a0", "f(int)"),)),
        OutputMatch("a'"),
        ExitStatus(3, "x"),
        SanitizerReport("A", "b", ("c", "d")),
        Check(Command.from_argv(["x-opt", "{}"]).with_env(A="1"), Hang(2.0), parse_empty_subject, True, Command.from_argv(["y"])),
    ]
    assert list(map(Version1(Options("-")).get_name, failures)) == [
        "Crash(signal='SIGSEGV', assertion=None, functions=('f',), error=Diagnostic(message='m', subject=('f32',), text='t', is_fatal=True), top=(Frame(function='f', module='lib.so', offset='0a0', text='f(int)'),))",
        'Pattern(regex="a\'")',
        "ExitStatus(status=3, last_line='x')",
        "SanitizerReport(tool='A', what='b', where=('c', 'd'))",
        "Check(command=Command(argv=('x-opt', '{}'), shown=('x-opt', '{}'), is_script=False, must_fail=False, pipe=None, env=(('A', '1'),), compiler_index=0, is_native=False, lists=None), failure=Hang(seconds=2.0), needs_acceptance=True, control=Command(argv=('y',), shown=('y',), is_script=False, must_fail=False, pipe=None, env=(), compiler_index=None, is_native=False, lists=None))",
    ]


def test_later_fast_paths_do_not_change_v1_keys():
    name_of, command = Version1(Options("-")).get_name, Command.from_argv(["iree-compile", "{}"])
    assert name_of(fast_paths.without_sanitizer_symbolization(command.with_flags(NO_THREADS_FLAG))) == name_of(command)
    assert NO_THREADS_FLAG in name_of(Command.from_argv([*command.argv, NO_THREADS_FLAG])).partition("shown")[0]


def test_v1_result_and_triage_keep_their_keys():
    Path("zoo").mkdir()
    Path("zoo/a.mlir").write_text(build_op_chain(3))
    compiler = write_script("compile.sh", '! grep -q math.sin "$1" || { echo "error: sine"; exit 1; }')
    failure = {"kind": "error", "summary": "sine"}

    run_mreduce("zoo/a.mlir", "-o", "out.mlir", "--json", "out.json", "--", compiler)
    result = load_json("out.json")
    promised = {"version": 1, "output": "out.mlir", "command": [compiler, "{}"], "failure": failure, "ops": {"before": 5, "after": 3}}
    assert {key: result[key] for key in promised} == promised
    assert result["tests"] > 0 and result["seconds"] > 0 and result["fixed_point"] is True

    run_mreduce("triage", "zoo", "-o", "bugs", "--", compiler)
    triage = load_json("bugs/triage.json")
    promised = {"version": 1, "command": [compiler, "{}"], "complete": True, "passed": [], "unusable": []}
    assert {key: triage[key] for key in promised} == promised
    (group,) = triage["groups"]
    assert (group["failure"], group["files"], group["ops"], group["error"]) == (failure, ["zoo/a.mlir"], 3, None)
    assert Path(group["reproducer"]).is_file() and Path(group["report"]).is_file()


@pytest.mark.parametrize("case", [INDEX, INT8_MM], ids=["an error", "a crash"])
@pytest.mark.slow
def test_a_finding_is_read_back_and_gives_the_same_report_and_failure(case):
    run_mreduce(
        case.input, "-o", "out.mlir", "--passes", "cut", "--isolate", "--report", "report.md", "--json", "out.json", "--", *case.command
    )
    finding = Finding.from_json(load_json("out.json"))
    assert finding.to_json() == load_json("out.json") and report.format_report(finding) == Path("report.md").read_text()
    failure = diagnostics.deserialize_failure(finding)
    assert failure.summary == finding.failure.summary
    for other in (INDEX, INT8_MM):
        result = run(resolve_native(other.command[0]), other.input, *other.command[2:])
        assert failure.matches(Run(result.returncode, result.stderr, 0)) == (other is case)


def test_a_result_of_an_earlier_release_is_read():
    fields = {"version": 1, "output": None, "command": ["x", "{}"], "failure": {"kind": "error", "summary": "no"}, "passes": None}
    fields |= {"ops": {"before": 5, "after": 3}, "tests": 9, "seconds": 1.5, "fixed_point": True}
    finding = Finding.from_json({**fields, "source": {"output": "out.source.mlir", "command": ["y", "{}"]}})
    assert fields.items() <= finding.to_json().items() and finding.source.command == ("y", "{}")
    assert diagnostics.deserialize_failure(finding) is None


def test_the_python_api_keeps_its_names():
    assert {"reduce", "Result", "MreduceError", "UsageError", "NotReproducedError"} <= set(reducer.__all__)
    parameters = list(inspect.signature(reducer.reduce).parameters)
    assert parameters[:2] == ["input", "command"]
    assert {"test", "output", "jobs", "opt", "match", "time_limit", "isolate"} <= set(parameters)


def test_a_renamed_field_keeps_its_key_and_a_field_without_a_key_is_rejected():
    @serializable("old=new second")
    @dataclasses.dataclass
    class Record:
        second: tuple[int, ...] = ()
        new: int = 0

    assert list(serialize(Record((1,), 2)).items()) == [("old", 2), ("second", [1])]
    assert deserialize({"old": 2, "second": [1]}, Record) == Record((1,), 2)
    with pytest.raises(TypeError, match="new"):
        serializable("old second")(Record)
