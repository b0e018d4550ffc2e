"""Tests as people write them, and what they write."""

import os
from pathlib import Path

import pytest

from support import ILLEGAL_PROGRAM, build_op_chain, count_ops, run_mreduce, write_script

OPT = "iree-opt --iree-verify-input-legality"


@pytest.mark.parametrize(
    "test",
    [
        f"{OPT} {{}} 2>&1 | grep -q illegal",
        f'{OPT} "$1" |& grep illegal | grep -q op',
        f"{OPT} in.mlir | grep illegal",
        f"{OPT} | grep illegal",
        f"{OPT} - | grep illegal",
        f"cat ./in.mlir | {OPT} - | grep illegal",
        f"{OPT} < in.mlir 2>log; grep -q illegal log",
        f"! {OPT} {{}}",
    ],
)
@pytest.mark.slow
def test_a_shell_line_may_name_the_file_in_any_way(test):
    Path("in.mlir").write_text(ILLEGAL_PROGRAM)
    run_mreduce("in.mlir", "--test", test)
    assert "stablehlo" in Path("in.reduced.mlir").read_text()
    assert "math." not in Path("in.reduced.mlir").read_text()
    assert sorted(os.listdir()) == ["in.mlir", "in.reduced.mlir"]


@pytest.mark.parametrize(
    ("body", "flags"),
    [
        pytest.param('grep -qf patterns/wanted "$1"', [], id="iree-reduce, with a relative path"),
        pytest.param('grep -q "$1" "$2"', ["--test-arg", "math.sin"], id="circt-reduce"),
        pytest.param("grep -q math.sin in.mlir", [], id="C-Vise"),
        pytest.param("grep -q math.sin", [], id="Shrink Ray, on stdin"),
        pytest.param('! grep -q math.sin "$1"', ["--test-must-fail"], id="mlir-reduce"),
        pytest.param('grep -q "= math.sin %" "$1"', [], id="greps the custom form"),
    ],
)
@pytest.mark.slow
def test_scripts_for_other_reducers_work_unchanged(body, flags):
    Path("in.mlir").write_text(build_op_chain(8))
    Path("patterns").mkdir()
    Path("patterns/wanted").write_text("math.sin\n")
    run_mreduce("in.mlir", "--test", write_script("test.sh", body), *flags)
    assert count_ops("in.reduced.mlir") == 3


@pytest.mark.parametrize("name", ["in.mlir", "input.mlir"])
@pytest.mark.parametrize("ending", ["| grep illegal", "| grep -q illegal"])
@pytest.mark.slow
def test_a_script_that_compiles_a_fixed_file_is_refused(name, ending):
    Path("in.mlir").write_text(ILLEGAL_PROGRAM)
    Path("input.mlir").write_text(f"{ILLEGAL_PROGRAM}\n// another file")
    test = write_script("test.sh", f"{OPT} {Path(name).resolve()} 2>&1 {ending}")
    stderr = run_mreduce("in.mlir", "--test", test, status=2).stderr
    assert "also accepts an empty module" in stderr and "Make it read the file" in stderr


def test_the_compiler_is_seen_in_a_script_that_copies_its_file():
    Path("in.mlir").write_text(ILLEGAL_PROGRAM)
    test = write_script("test.sh", f'cp "$1" copy.mlir; {OPT} copy.mlir 2>&1 | grep -q illegal')
    assert "it runs iree-opt" in run_mreduce("in.mlir", "--test", test).stderr
    assert "math." not in Path("in.reduced.mlir").read_text()


def test_an_error_in_a_file_that_a_flag_names_is_refused():
    Path("in.mlir").write_text(build_op_chain(4))
    Path("spec.mlir").write_text("func.func @f() {\n  func.call @missing() : () -> ()\n  return\n}")
    flag = "--transform-preload-library=transform-library-paths=spec.mlir"
    assert "also accepts an empty module" in run_mreduce("in.mlir", "--", "iree-opt", "{}", flag, status=2).stderr


def test_what_a_command_writes_stays_private(tmp_path):
    Path("in.mlir").write_text(build_op_chain(16))
    elsewhere = tmp_path / "absolute.txt"
    Path("dumps").mkdir()
    mine = [Path("out.vmfb"), Path("dumps/mine.txt"), elsewhere]
    for path in mine:
        path.write_text("mine")
    # Each test reads back what it wrote, after others have had time to write the same names.
    test = f"cat $1 >out.vmfb; cat $1 >dumps/mine.txt; cat $1 >{elsewhere}; sleep 0.05; cmp $1 out.vmfb && cmp $1 {elsewhere} && grep -q math.sin dumps/mine.txt"
    run_mreduce("in.mlir", "-j", 4, "--test", test)
    assert count_ops("in.reduced.mlir") == 3
    assert [path.read_text() for path in mine] == ["mine"] * 3


def test_a_script_that_edits_its_file_does_not_reach_the_input():
    Path("in.mlir").write_text(build_op_chain(8))
    run_mreduce("in.mlir", "--test", write_script("test.sh", "grep -q math.sin in.mlir && echo spoilt >> in.mlir"))
    assert Path("in.mlir").read_text() == build_op_chain(8)
    assert count_ops("in.reduced.mlir") == 3
