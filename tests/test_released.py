"""What earlier releases offered and stored. Add to these; never change them.

`released/` has runs of bc71885, and a directory for each later release. `released_runs.py` has their
commands. Each run was interrupted, except `finished-triage` and `results`. Its file `tested` has the
MD5 of each file that a compiler had finished by then.
"""

import inspect
import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import reducer
from interestingness.commands import programs
from reducer import plugin
from reducer.digests import compute_digest
from reducer.finding import Finding

from released_runs import RELEASED, RUNS, create_environment, without_wrappers
from support import INDEX, ROOT, SCRIPTS, build_op_chain, count_ops, load_json, resolve_native, run, run_mreduce

SEARCH = "-j --jobs --opt --timeout --time-limit --memory-limit --passes --skip-passes --keep-signature --resume -o --output -h --help"
FAILURE = "--match --passes-with --hang --scheduler"
RESULT = "--isolate --report --json"
FLAGS = {
    "": f"{SEARCH} {FAILURE} {RESULT} --version --test --test-must-fail --test-arg --lit --expect-error",
    "numeric": f"{SEARCH} {RESULT} --compile --reference --expected --nan --test --input --seed --function --run --run-flag --parameters --atol --rtol",
    "triage": f"{SEARCH} {FAILURE}",
    "checks": "-o --output --opt -h --help",
    "passes": "-h --help",
}
PASSES = """locate annotations weights symbols reroot cut pipeline results equal-constants resources inline hoist cut-nested
attributes locations names pipeline-options modules lift-constants bypass carried branches blocks block-arguments else arguments
cut-to-splats reuse captures retype scalar-ops operands lists splats constants symbol-dce cse canonicalize static-sizes unit-sizes
sizes ranks unit-loops merge-arguments""".split()  # noqa: SIM905


def resume(name, directory):
    """How many files the stopped run had tested, and how many of those are tested again."""
    shutil.copytree(RELEASED / name, ".", dirs_exist_ok=True)
    run_mreduce(*RUNS[Path(name).name], env=create_environment(directory))
    assert not list(Path().rglob("*.state"))
    before, after = (set((parent / "tested").read_text().splitlines()) for parent in (Path(), directory))
    return len(before), len(before & after)


def get_verdict_keys(lines):
    """The keys of the search's verdicts in these lines of a state. Each is the oracle's name in 16 digits, and the case's digest."""
    keys = (json.loads(line)[0] for line in lines if line.startswith("["))
    return {key for key in keys if len(key) == 48}


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.slow
def test_resuming_version_2_repeats_no_finished_test(name, tmp_path):
    shutil.copytree(RELEASED / "a686cf5" / name, ".", dirs_exist_ok=True)
    environment = create_environment(tmp_path)
    (state,) = Path().rglob("*.mlir.state")
    if name == "capture":  # Its compiler is the real binary, whose date differs between installations.
        environment = without_wrappers(environment)
        fingerprint = compute_digest(programs.compute_build_fingerprint(Path(resolve_native("torch-mlir-opt"))))
        state.write_text(re.sub(r'(?<="compiler": ")\w+', fingerprint, state.read_text(), count=1))
    stored_lines = state.read_text().splitlines()
    os.link(state, tmp_path / "state")  # A finished run removes its state.
    run_mreduce(*RUNS[name], env=environment, replays=name not in ("hang", "blow-up"))
    lines = (tmp_path / "state").read_text().splitlines()
    assert not state.exists() and lines[: len(stored_lines)] == stored_lines
    stored, added = get_verdict_keys(stored_lines), get_verdict_keys(lines[len(stored_lines) :])
    assert stored and not stored & added
    # If the name of the oracle had changed, the search would start over under the new name.
    assert {key[:16] for key in stored} & {key[:16] for key in added}
    # If the digests of files had changed, it would test the same files again. Only rechecks and a numeric capture may do so.
    tested_before, tested_after = (set((parent / "tested").read_text().splitlines()) for parent in (Path(), tmp_path))
    # A triage also compiles its two failing files again, and its second bug starts from a subgraph that the grouping has tested.
    assert len(tested_before & tested_after) <= (5 if name == "triage" else 2)


@pytest.mark.parametrize("result", ["command.json", "numeric.json", "out"])
def test_verify_reads_the_results_of_a686cf5(result):
    shutil.copytree(RELEASED / "a686cf5/results", "moved")
    run_mreduce("verify", f"moved/{result}", "--json", "now.json", status=1)
    bugs, stored = load_json("now.json")["bugs"], load_json("moved/verify.json")["bugs"][0]
    assert [bug["outcome"] for bug in bugs] == ["fails"] * (2 if result == "out" else 1)
    assert all(bug.keys() >= stored.keys() for bug in bugs)


@pytest.mark.parametrize("result", ["command.json", "numeric.json", "out/verifier-406ecbc3/result.json"])
def test_a_result_of_a686cf5_loads_whole(result):
    stored = load_json(RELEASED / "a686cf5/results" / result)
    loaded = json.loads(json.dumps(Finding.from_json(stored).to_json()))
    assert {key: loaded[key] for key in stored} == stored


def test_bisect_writes_the_json_of_a686cf5():
    shutil.copytree(RELEASED / "a686cf5/results", ".", dirs_exist_ok=True)
    Path("build").symlink_to(SCRIPTS)
    run_mreduce("bisect", "command.json", "--bin", "build", "--json", "now.json")
    assert load_json("now.json").items() >= load_json("bisect.json").items()


@pytest.mark.parametrize("name", ["plain", "script", "f7967b9/plain", "f7967b9/shell"])
@pytest.mark.slow
def test_reduction_resumes_from_v1_state(name, tmp_path):
    stored_count, repeated_count = resume(name, tmp_path)
    assert stored_count >= 8 and repeated_count <= 1  # the last recheck may be of the last checkpoint's text
    assert INDEX.is_failing_on("out.mlir") and count_ops("out.mlir", INDEX.opt_tool) < count_ops("in.mlir", INDEX.opt_tool)


@pytest.mark.parametrize("name", ["numeric", "f7967b9/numeric"])
@pytest.mark.slow
def test_numeric_reduction_resumes_from_v1_state(name, tmp_path):
    stored_count, repeated_count = resume(name, tmp_path)
    assert stored_count >= 9 and repeated_count <= 5  # the first run, two captures and their rechecks
    assert count_ops("out.mlir") <= 4 and "math.powf" in Path("out.mlir").read_text()
    assert run("sh", "out.repro.sh").returncode == 1


def test_triage_resumes_from_v1_state(tmp_path):
    stored_count, repeated_count = resume("triage", tmp_path)
    assert stored_count >= 8 and repeated_count <= 1
    actual = load_json("out/triage.json")
    assert actual["complete"] and actual["passed"] == ["zoo/good-1.mlir", "zoo/good-2.mlir"]
    assert [(group["files"], group["ops"]) for group in actual["groups"]] == [(["zoo/bad.mlir"], 4)]


def list_bugs(directory):
    return [(group["files"], group["ops"], group["reproducer"]) for group in load_json(f"{directory}/triage.json")["groups"]]


@pytest.mark.slow
def test_a_stopped_triage_of_two_failing_files_ends_as_the_finished_one_did(tmp_path):
    stored_count, repeated_count = resume("f7967b9/triage", tmp_path)
    assert stored_count >= 17 and repeated_count <= 4  # the first runs of both files, and the last rechecks
    assert list_bugs("out") == list_bugs(ROOT / "tests/released/f7967b9/finished-triage/out")


@pytest.mark.parametrize("name", ["f7967b9/finished-triage", "a686cf5/results"])
@pytest.mark.slow
def test_a_finished_triage_is_a_baseline(name):
    shutil.copytree(RELEASED / name, ".", dirs_exist_ok=True)
    shutil.copy("zoo/good.mlir", "zoo/digamma.mlir")
    run_mreduce("triage", "zoo", "-o", "tonight", "--baseline", "out", "--passes", "cut", "--", *INDEX.command)
    actual = load_json("tonight/triage.json")
    assert [(group["files"], group["status"]) for group in actual["groups"]] == [(["zoo/index.mlir"], "unchanged")]
    assert [group["files"] for group in actual["fixed"]] == [["zoo/digamma.mlir"]]


@pytest.mark.parametrize("command", FLAGS)
def test_released_flags_exist(command):
    offered = run_mreduce(*command.split(), "--help").stdout.replace(",", " ").split()
    assert set(FLAGS[command].split()) <= set(offered)


def test_released_pass_names_exist():
    Path("in.mlir").write_text(build_op_chain(3))
    run_mreduce("in.mlir", "--passes", ",".join(PASSES), "--test", "grep -q math.sin $1")
    assert count_ops("in.reduced.mlir") == 3


def test_released_python_api_works():
    parameters = inspect.signature(reducer.reduce).parameters
    assert list(parameters)[:2] == ["input", "command"]
    Path("in.mlir").write_text(build_op_chain(3))
    keywords = {"output": Path("out.mlir"), "jobs": 1, "opt": "iree-opt", "match": "sin", "time_limit": 600.0, "isolate": False}
    result = reducer.reduce(input=Path("in.mlir"), test="grep math.sin $1", **keywords)
    assert isinstance(result, reducer.Result)
    assert (result.output, result.kind, result.ops_before, result.ops_after, result.fixed_point) == (Path("out.mlir"), "match", 5, 3, True)
    assert "{}" in result.command and "sin" in result.summary and result.tests > 0 and result.seconds > 0
    assert result.to_json()["ops"] == {"before": 5, "after": 3}
    assert issubclass(reducer.UsageError, reducer.MreduceError) and issubclass(reducer.NotReproducedError, reducer.MreduceError)
    assert {"Draft", "Edit", "Op", "Program", "Value"} <= set(plugin.__all__)


def test_plugin_pass_can_use_every_public_member():
    Path("old_pass.py").write_text("""
from reducer.plugin import Draft, Edit, Op, Program, Value

def skip_exp(program: Program):
    for op in program.ops:
        if op.name == "math.exp" and op.parent.name == "func.func" and op.get("keep") is None:
            (source,), (result,) = op.operands, op.results
            assert isinstance(op, Op) and isinstance(source, Value) and result.op is op and result.type == "f32"

            def edit(draft: Draft, op=op, source=source, result=result):
                for user in program.users(result):
                    if user.name == "math.sin":
                        draft.op(user).set("fastmath", "#arith.fastmath<fast>")
                        draft.op(user).unset("layer")
                draft.replace(result, source)
                draft.erase(op)

            yield edit
""")
    Path("old_pass-1.dist-info").mkdir()
    Path("old_pass-1.dist-info/METADATA").write_text("Name: old-pass\nVersion: 1\n")
    Path("old_pass-1.dist-info/entry_points.txt").write_text("[mreduce.passes]\nskip-exp = old_pass:skip_exp\n")
    flags = ["-", "-o", "-", "--passes", "skip-exp", "--test", "grep -q math.sin $1"]
    reduced = run_mreduce(
        *flags, input=build_op_chain(3).replace("sin %v1", "sin %v1 {layer = 1}"), env={**os.environ, "PYTHONPATH": os.getcwd()}
    ).stdout
    assert "math.exp" not in reduced and "math.sin %arg0 fastmath<fast> : f32" in reduced


def test_the_script_and_the_module_both_start():
    assert run("mreduce", "--version").stdout == run(sys.executable, "-m", "reducer", "--version").stdout != ""
