"""mreduce and the user's compiler are in different Python environments."""

import ast
import os
import re
import shlex
import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from interestingness.commands import programs, python_environment
from onnx import helper, numpy_helper
from reducer import installation
from reducer.emit import repro_script, torch_script

from support import ILLEGAL_PROGRAM, POWF, ROOT, SCRIPTS, load_json, resolve_native, run, run_mreduce, write_script

pytestmark = pytest.mark.usefixtures("one_core")
CPU_FLAGS = shlex.join(POWF.command[1:])
ILLEGAL = ["{}", "--iree-verify-input-legality"]
LAUNCHERS = ("iree-compile", "iree-opt", "iree-run-module", "torch-mlir-opt")
NAN = "func.func @main(%x: tensor<f32>) -> tensor<f32> {\n%0 = math.sqrt %x : tensor<f32>\nreturn %0 : tensor<f32>\n}"
NAN_FLAGS = ["--nan", "--input", "f32=-1", "--passes", "locate"]


@pytest.fixture(autouse=True)
def system_path(without_launchers, monkeypatch):
    """As after `uv tool install`, PATH has neither a compiler nor mreduce's environment."""
    monkeypatch.setenv("PATH", os.get_exec_path()[-1])


def create_environment(directory, without=(), launchers=LAUNCHERS):
    """A virtual environment with the packages of this one. Its launchers start with `#!/bin/sh`, as for a long path."""
    venv.create(directory, symlinks=True)
    python = Path(directory, "bin/python").absolute()
    site = Path(sysconfig.get_path("purelib", vars={"base": directory}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith(tuple(without)):
            (site / entry.name).symlink_to(entry)
    for name in launchers:
        body = (SCRIPTS / name).read_text().partition("\n")[2]
        python.with_name(name).write_text(f"#!/bin/sh\n'''exec' '{python}' \"$0\" \"$@\"\n' '''\n{body}")
        python.with_name(name).chmod(0o755)
    return python.parent


def create_build_from_directory(directory, body=""):
    """A directory with only a compiler and its opt tool. Each runs the shell text `body` first."""
    os.mkdir(directory)
    for name in ("iree-compile", "iree-opt"):
        write_script(f"{directory}/{name}", f'{body}\nexec {resolve_native(name)} "$@"')
    return Path(directory).absolute()


def save_model(nodes, opset, constants=(), shapes=([4], [4]), element=onnx.TensorProto.FLOAT):
    x, y = (helper.make_tensor_value_info(name, element, shape) for name, shape in zip("xy", shapes, strict=True))
    model = helper.make_model(helper.make_graph(nodes, "main", [x], [y], constants), opset_imports=[helper.make_opsetid("", opset)])
    onnx.save(model, "m.onnx")


def get_line(label, log):
    return re.search(rf"(?m)^ *{label}  (.*)", log)[1]


def test_a_launcher_leads_to_the_binary_that_pythonpath_selects(monkeypatch):
    directory = create_environment("env")
    (binary := Path("build/iree/compiler/_mlir_libs/iree-opt").absolute()).parent.mkdir(parents=True)
    binary.touch()
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("build"))
    assert programs.resolve_native_binary(directory / "iree-opt") == binary


@pytest.mark.slow
def test_a_broken_package_of_the_users_environment_gets_a_named_substitute():
    directory = create_environment("env", without=["onnx"])
    for name in ("onnx", "onnxruntime"):
        Path(sysconfig.get_path("purelib", vars={"base": "env"}), f"{name}.py").write_text("raise ImportError('wrong numpy')")
    save_model([helper.make_node("Relu", ["x"], ["y"])], 22)
    log = run_mreduce("numeric", "m.onnx", "--compile", f"{directory}/iree-compile {CPU_FLAGS}", status=1).stderr
    assert "no mismatch" in log and len(re.findall(r"substitute .*wrong numpy", log)) == 2


def test_the_python_of_a_test_leads_to_its_opt_tool():
    directory = create_environment("env")
    Path("in.mlir").write_text(ILLEGAL_PROGRAM)
    log = run_mreduce(
        "in.mlir", "--passes", "cut", "--test", f"{directory}/python -c 'import sys; assert \"abs\" in open(sys.argv[1]).read()'"
    ).stderr
    assert Path(get_line("reader", log)).parent == directory and "substitute" not in log


def test_a_launcher_leads_to_the_binary_of_its_own_environment():
    directory = create_environment("my env")
    assert programs.resolve_native_binary(directory / "iree-opt").is_relative_to(directory.parent / "lib")
    assert programs.find_python_environment(directory / "iree-opt").prefix == directory.parent


@pytest.mark.parametrize("test", [["--", "iree-opt", *ILLEGAL], ["--", f"iree-opt {{}} --cse | iree-opt - {ILLEGAL[1]}"]])
def test_a_substitute_compiler_is_named_and_the_reproduce_line_runs(test):
    Path("in.mlir").write_text(ILLEGAL_PROGRAM)
    log = run_mreduce("in.mlir", "--passes", "cut", "--json", "out.json", *test).stderr
    assert get_line("substitute", log).endswith(str(SCRIPTS / "iree-opt"))
    assert load_json("out.json")["substitutes"] == [str(SCRIPTS / "iree-opt")]
    assert "stablehlo.abs" in run("bash", "-c", get_line("reproduce", log)).stderr


def test_a_compiler_that_is_given_by_its_path_is_no_substitute():
    Path("in.mlir").write_text(ILLEGAL_PROGRAM)
    log = run_mreduce("in.mlir", "--passes", "cut", "--isolate", "--", SCRIPTS / "iree-opt", *ILLEGAL).stderr
    assert "substitute" not in log and "stablehlo.abs" in run("bash", "-c", get_line("reproduce", log)).stderr


def test_a_script_gets_the_users_path():
    Path("in.mlir").write_text(ILLEGAL_PROGRAM)
    log = run_mreduce("in.mlir", "--test", write_script("t.sh", 'echo "[$PATH]"; exit 1'), status=1).stderr
    assert f"[{os.environ['PATH']}]" in log and get_line("substitute", log).endswith("-opt")


def test_a_substitute_clears_no_file():
    Path("zoo").mkdir()
    Path("zoo/bad.mlir").write_text(ILLEGAL_PROGRAM)
    Path("zoo/good.mlir").write_text(NAN)
    assert "says nothing of yours" in run_mreduce("zoo/good.mlir", "--", "iree-opt", *ILLEGAL, status=1).stderr
    assert "substitute" in run_mreduce("triage", "zoo", "--passes", "cut", "--", "iree-opt", *ILLEGAL).stderr
    table = load_json("zoo.triage/triage.json")
    assert len(table["groups"]) == 1 and not table["passed"] and str(SCRIPTS) in table["unusable"][0]["reason"]
    Path("test.mlir").write_text(f"// RUN: iree-opt %s | FileCheck %s\n{NAN}")
    assert "may not have your fix" in run_mreduce("checks", "test.mlir", status=2).stderr


def test_verify_runs_the_users_compiler_and_a_substitute_shows_no_fix():
    Path("in.mlir").write_text(NAN)
    old = create_build_from_directory(
        "old", """case "$*" in *--cse*) grep -q sqrt "$1" && { echo 'error: no roots' >&2; exit 1; } ;; esac"""
    )
    run_mreduce("in.mlir", "--passes", "cut", "--json", "bug.json", "--", old / "iree-opt", "{}", "--cse")
    assert "1 fails" in run_mreduce("verify", "bug.json", "--", old / "iree-opt", "{}", "--cse", status=1).stdout
    result = run_mreduce("verify", "bug.json", status=1)
    assert "1 unreadable" in result.stdout and str(SCRIPTS) in result.stdout
    assert "1 fixed" in run_mreduce("verify", "bug.json", "--bin", SCRIPTS).stdout
    assert "Drop one" in run_mreduce("verify", "bug.json", "--bin", SCRIPTS, "--", old / "iree-opt", "{}", status=2).stderr


@pytest.mark.slow
def test_a_substitute_runner_must_be_of_the_compilers_release():
    Path("in.mlir").write_text(NAN)
    old = create_build_from_directory("old", 'case "$1" in --version) echo "IREE compiler version 3.9.0rc1"; exit ;; esac')
    error = run_mreduce("numeric", "in.mlir", *NAN_FLAGS, "--compile", f"{old}/iree-compile {CPU_FLAGS}", status=2).stderr
    assert "no iree-run-module beside" in error and "3.9.0" in error
    same = create_build_from_directory("same")
    log = run_mreduce("numeric", "in.mlir", *NAN_FLAGS, "--json", "out.json", "--compile", f"{same}/iree-compile {CPU_FLAGS}").stderr
    assert get_line("substitute", log).endswith(str(SCRIPTS / "iree-run-module"))
    assert run("sh", "in.reduced.repro.sh").returncode == 1
    np.save("in.reduced.inputs/arg0.npy", np.float32(4))
    assert "1 unreadable" in run_mreduce("verify", "out.json", "--bin", same, status=1).stdout


def test_a_python_test_runs_under_the_python_on_path(monkeypatch):
    monkeypatch.setenv("PATH", str(create_environment("env")), prepend=os.pathsep)
    Path("in.mlir").write_text(ILLEGAL_PROGRAM)
    Path("check.py").write_text(f"import sys\nsys.exit(sys.prefix != {os.path.abspath('env')!r} or 'abs' not in open(sys.argv[1]).read())")
    log = run_mreduce("in.mlir", "--passes", "cut", "--test", "./check.py").stderr
    assert run("bash", "-c", get_line("reproduce", log)).returncode == 0


def test_a_test_can_open_a_socket_in_its_tmpdir(scratch, monkeypatch):
    (long := scratch / ("x" * 100)).mkdir()
    monkeypatch.setenv("TMPDIR", str(long))
    Path("in.mlir").write_text(ILLEGAL_PROGRAM)
    code = "import os, socket; socket.socket(socket.AF_UNIX).bind(os.environ['TMPDIR'] + '/' + 'x' * 32)"
    before = set(Path("/tmp").glob("mreduce-scratch-*"))
    run_mreduce("in.mlir", "--passes", "cut", "--test", write_script("t.sh", f'{sys.executable} -c "{code}" && grep -q abs $1'))
    links = (path for path in set(Path("/tmp").glob("mreduce-scratch-*")) - before if path.is_symlink())
    assert not os.listdir(long) and not any(path.readlink().is_relative_to(long) for path in links)


@pytest.mark.parametrize("has_onnx", [True, False])
@pytest.mark.slow
def test_the_importer_is_that_of_the_compilers_environment(has_onnx):
    directory = create_environment("my env", without=() if has_onnx else ["onnx"])
    save_model([helper.make_node("Unique", ["x"], ["y"])], 22, shapes=([4], [None]))
    log = run_mreduce("m.onnx", "--passes", "cut", "--", directory / "iree-compile", "{}", "--compile-to=input").stderr
    assert get_line("import", log).endswith(str(directory if has_onnx else SCRIPTS))
    assert ("lacks onnx, so mreduce uses its own" in log) != has_onnx


@pytest.mark.slow
def test_onnxruntime_is_that_of_the_compilers_environment():
    tool, user = create_environment("tool", without=["onnxruntime"], launchers=()), create_environment("user")
    exponent = numpy_helper.from_array(np.full(4, 11, np.float32), "c")
    save_model([helper.make_node("Pow", ["x", "c"], ["y"])], onnx.defs.onnx_opset_version(), [exponent])
    arguments = ["numeric", "m.onnx", "--input", "4xf32=-1", "--passes", "locate", "--compile", f"{user}/iree-compile {CPU_FLAGS}"]
    result = run(tool / "python", "-m", "reducer", *arguments)
    assert result.returncode == 0 and get_line("reference", result.stderr) == f"onnxruntime, in {user.parent}"
    again = run("sh", "m.reduced.repro.sh")
    assert again.returncode == 1 and "saved results" not in again.stdout


@pytest.mark.slow
def test_the_newest_opset_gets_the_verdict_of_onnxruntime():
    """`onnx.reference` ignores these activations, and so would find a mismatch."""
    weights = [numpy_helper.from_array(np.random.default_rng(0).standard_normal((1, 8, 2), "f4"), name) for name in "wr"]
    lstm = helper.make_node("LSTM", ["x", "w", "r"], ["y"], hidden_size=2, activations=["Sigmoid", "Relu", "Relu"])
    save_model([lstm], onnx.defs.onnx_opset_version(), weights, ([3, 1, 2], [3, 1, 1, 2]))
    log = run_mreduce("numeric", "m.onnx", "--compile", f"{SCRIPTS}/iree-compile {CPU_FLAGS}", status=1).stderr
    assert "no mismatch" in log and "onnx.reference" not in log


@pytest.mark.slow
def test_onnxruntime_is_not_credited_with_the_results_of_onnx_reference():
    """onnxruntime has no Pow for bf16."""
    bf16 = onnx.TensorProto.BFLOAT16
    save_model(
        [helper.make_node("Pow", ["x", "c"], ["y"])], 22, [numpy_helper.from_array(np.full(4, 11, ml_dtypes.bfloat16), "c")], element=bf16
    )
    flags = ["--input", "4xbf16=-1", "--passes", "locate", "--report", "report.md", "--compile", f"{SCRIPTS}/iree-compile {CPU_FLAGS}"]
    log = run_mreduce("numeric", "m.onnx", *flags).stderr
    assert get_line("reference", log).startswith("onnx.reference") and "onnx.reference is nearer" in log
    assert not re.search(r"(agrees with|,) onnxruntime\b(?! in f64)", log + Path("report.md").read_text())


BUFFERS = """import torch
class Net(torch.nn.BatchNorm1d):
    def __init__(self):
        super().__init__(3)
        self.register_buffer("positions", torch.arange(3.0), persistent=False)
    def forward(self, x):
        return torch.tanh(super().forward(x) + self.positions)
torch.export.save(torch.export.export(Net().eval(), (torch.ones(2, 3),)), "m.pt2")
"""


@pytest.mark.slow
def test_each_importer_keeps_the_buffers_of_a_pt2_constant():
    run(sys.executable, "-c", BUFFERS, check=True)
    for tool in ("iree-opt", "torch-mlir-opt"):
        run_mreduce("m.pt2", "--trust-model", "--passes", "locate", "--test", f"{SCRIPTS}/{tool} $1 | grep -q tanh")
        assert set(re.findall(r"%arg\d+", Path("m.reduced.mlir").read_text())) == {"%arg0"}


@pytest.mark.parametrize(
    ("version", "modules", "has_uv", "expected"),
    [
        ((3, 12), {"pip"}, False, "`/env/bin/python -m pip install onnxruntime`"),
        ((3, 14), set(), True, "`uv pip install --python /env/bin/python onnxruntime`"),
        ((3, 14), set(), False, "`/env/bin/python -m ensurepip && /env/bin/python -m pip install onnxruntime`"),
        ((3, 15), set(), True, "`uv tool install --force --python 3.14 'mlir-mreduce[onnxruntime,dask,pytorch,torch] @ file://"),
        ((3, 15), {"pip"}, False, "`python3.14 -m venv"),
    ],
)
def test_the_install_command_fits_the_python(version, modules, has_uv, expected, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: name if has_uv else None)
    python = python_environment.PythonEnvironment(Path("/env/bin/python"), Path("/env"), version, (), frozenset(modules))
    assert expected in installation.describe_missing_package("onnxruntime", "this", [python])


def test_code_for_the_users_interpreter_has_python_3_9_syntax():
    files = [*ROOT.glob("reducer/scripts/*.py"), *ROOT.glob("reducer/capture/hook/*.py"), ROOT / "reducer/emit/compare_script.py"]
    sources = [path.read_text() for path in files]
    sources += [python_environment.QUERY_SCRIPT, repro_script._IN_ONNXRUNTIME, repro_script._IN_PYTORCH]
    sources += [torch_script.format_torch_repro_script("", [tool]) for tool in ("iree-opt", "torch-mlir-opt")]
    for source in sources:
        tree = ast.parse(source, feature_version=(3, 9))
        imports = (node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
        assert not any(name.startswith(("reducer", "interestingness")) for name in imports)
        # Python 3.9 evaluates annotations, and has no `X | Y` for types.
        annotations = [getattr(node, name, None) for node in ast.walk(tree) for name in ("annotation", "returns")]
        has_union = any(isinstance(inner, ast.BinOp) for node in annotations if node for inner in ast.walk(node))
        assert not has_union or "from __future__ import annotations" in source
