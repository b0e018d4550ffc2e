"""Wrong results and NaNs, from real compilers and runtimes."""

import os
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from interestingness.failures import numeric
from interestingness.failures.numeric import DifferenceKind, Tensor, Tolerance
from reducer.compiler.drivers import iree_runner
from reducer.emit import compare_script
from reducer.oracles.numeric import arguments, tensors

from support import POWF, build_op_chain, count_ops, load_json, resolve_native, run, run_mreduce, write_script

pytestmark = pytest.mark.usefixtures("one_core")
CPU, VMVX = shlex.join(POWF.command), shlex.join(POWF.spec["reference"])
X = f"@{POWF.input.with_suffix('.inputs')}/arg0.npy"
T = "tensor<4xf32>"
# llvm-cpu gives NaN for a negative base, and vmvx the right power.
SMALL = f"""func.func @main(%x: {T}) -> {T} {{
  %c = arith.constant dense<11.0> : {T}
  %0 = arith.negf %x : {T}
  %1 = math.powf %0, %c : {T}
  %2 = arith.addf %1, %x : {T}
  return %2 : {T}
}}"""
VALUES = np.array([1.5, -1.0, 0.5, -2.0], np.float32)


@pytest.fixture
def small():
    Path("in.mlir").write_text(SMALL)
    np.save("x.npy", VALUES)


def reduce_small(*flags):
    return run_mreduce("numeric", "in.mlir", "-o", "out.mlir", "--input", "@x.npy", *flags)


def assert_script_tells_wrong_from_right(cure=("=llvm-cpu", "=vmvx")):
    assert run("sh", "out.repro.sh").returncode == 1
    Path("cured.sh").write_text(Path("out.repro.sh").read_text().replace(*cure))
    assert run("sh", "cured.sh").returncode == 0
    os.rename("out.mlir", "away.mlir")
    assert run("sh", "out.repro.sh").returncode == 2
    os.rename("away.mlir", "out.mlir")


@pytest.mark.slow
def test_a_nan_is_traced_to_its_op_and_keeps_the_operand_that_it_had():
    Path("in.mlir").write_text(f"""func.func @main(%x: {T}, %y: {T}) -> {T} {{
      %0 = math.absf %x : {T}
      %1 = math.sqrt %0 : {T}
      %2 = arith.subf %1, %y : {T}
      %3 = math.sqrt %2 : {T}
      %4 = arith.addf %3, %x : {T}
      return %4 : {T}
    }}""")
    run_mreduce(
        "numeric",
        "in.mlir",
        "-o",
        "out.mlir",
        "--nan",
        "--compile",
        CPU,
        "--input",
        "4xf32=9,9,-4,9",
        "--input",
        "4xf32=2.5",
        "--json",
        "out.json",
    )
    born, fed_by, *_ = load_json("out.json")["origin"]
    assert (born["op"], born["ordinal"], born["source"], born["operands"]) == ("math.sqrt", 2, "in.mlir:5", ["-0.5 .. 0.5"])
    assert fed_by["op"] == "arith.subf"
    assert count_ops("out.mlir") == 3 and np.load("out.inputs/arg0.npy").ravel().tolist() == [-0.5]
    np.save("out.inputs/good.npy", -np.load("out.inputs/arg0.npy"))
    assert_script_tells_wrong_from_right(("arg0.npy", "good.npy"))


@pytest.mark.parametrize(("error", "message"), [(0, "it gives the expected results"), (7, "there is no reference")])
@pytest.mark.slow
def test_golden_results_are_reduced(small, error, message):
    np.save("golden.npy", (-VALUES) ** 11 + VALUES + error)
    isolate = ["--isolate"] if error else []  # Other tests isolate with a reference.
    log = reduce_small("--compile", CPU, "--expected", "@golden.npy", *isolate, "--passes", "cut,bypass").stderr
    assert message in log and ("isolate  iree-compile {} --iree-hal-target-backends=llvm-cpu\n" in log) == bool(isolate)
    assert ("arith.addf" in Path("out.mlir").read_text()) == bool(error)
    if error:
        assert "[FAILED]" in run("sh", "out.repro.sh").stdout
    else:
        assert_script_tells_wrong_from_right()


@pytest.mark.slow
def test_the_users_script_gets_each_candidate_with_its_inputs(small):
    test = write_script(
        "test.sh",
        f"""{VMVX.replace("'{}'", '"$1"')} -o m.vmfb || exit 1
        grep -q math.powf "$1" || exit 1
        for file in "$2"/*.npy; do flags+=("--input=@$file"); done
        iree-run-module --module=m.vmfb --device=local-sync "${{flags[@]}}" | grep -q -e -86.49 -e -84.99""",
    )
    reduce_small("--compile", VMVX, "--test", test)
    assert run(test, "out.mlir", "out.inputs").returncode == 0
    assert "arith.negf" not in Path("out.mlir").read_text() and -1.5 in np.load("out.inputs/arg0.npy")


@pytest.mark.slow
def test_a_version_that_lost_its_nan_is_not_compiled_for_the_reference(small, tmp_path):
    log = tmp_path / "powers"
    reference = write_script("iree-compile", f'[ $# = 1 ] || grep -c math.powf "$1" >> {log}; exec {resolve_native("iree-compile")} "$@"')
    Path("iree-run-module").symlink_to(resolve_native("iree-run-module"))
    reduce_small("--compile", CPU, "--reference", VMVX.replace("iree-compile", reference), "--passes", "cut")
    assert count_ops("out.mlir") == 4 and set(log.read_text().split()) == {"1"}


@pytest.mark.slow
def test_candidate_that_returns_only_a_filler_is_not_compiled(small, tmp_path):
    log = tmp_path / "compiled"
    compiler = write_script("iree-compile", f'[ $# = 1 ] || cat "$1" >> {log}; exec {resolve_native("iree-compile")} "$@"')
    Path("iree-run-module").symlink_to(resolve_native("iree-run-module"))
    reduce_small("--compile", CPU.replace("iree-compile", compiler), "--reference", VMVX, "--passes", "cut-to-splats")
    programs = log.read_text().split('"builtin.module"')
    returned_ops = [re.search(r'(?s)(%\d+) = "([\w.]+)".*"func.return"\(\1\)', text) for text in programs]
    assert {match[2] for match in returned_ops if match} == {"arith.addf"}
    assert any('"arith.negf"' not in text for text in programs[1:])


@pytest.mark.slow
def test_custom_runner_is_used(small):
    runner = "iree-run-module --module={} --device=local-sync --function=main"
    reduce_small("--compile", CPU, "--reference", VMVX, "--run", runner, "--passes", "bypass", "-j", 2)
    assert count_ops("out.mlir") < count_ops("in.mlir")
    assert_script_tells_wrong_from_right()


@pytest.mark.slow
def test_narrow_types_multiple_results_dynamic_shapes_and_parameters_are_supported():
    Path("in.mlir").write_text("""
        util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<2xf16>
        func.func @main(%b: tensor<2xbf16>, %p: tensor<2xi1>, %d: tensor<?xi32>) -> (tensor<?xi32>, tensor<2xi1>, tensor<2xbf16>, tensor<2xf16>) {
          %w = util.global.load @w : tensor<2xf16>
          %0 = arith.addi %d, %d : tensor<?xi32>
          %1 = arith.subf %b, %b : tensor<2xbf16>
          %2 = arith.divf %1, %1 : tensor<2xbf16>
          %3 = arith.select %p, %2, %b : tensor<2xi1>, tensor<2xbf16>
          return %0, %p, %3, %w : tensor<?xi32>, tensor<2xi1>, tensor<2xbf16>, tensor<2xf16>
        }""")
    run("iree-create-parameters", "--splat=w=2xf16=3", "--output=w.irpa", check=True)
    inputs = ["--input", "2xbf16=1.5", "--input", "2xi1=1", "--input", "3xi32=7"]
    run_mreduce("numeric", "in.mlir", "-o", "out.mlir", "--nan", "--compile", CPU, *inputs, "--parameters", "model=w.irpa")
    assert count_ops("out.mlir") == 3 and "arith.divf" in Path("out.mlir").read_text()
    output = run("sh", "out.repro.sh")
    assert output.returncode == 1 and "NAN" in output.stdout.upper()


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--input", "3xf32=1"], 2, "is 3xf32, but argument 0 is tensor<4xf32>"),
        (["--input", "4xf32=1", "--input", "4xf32=1"], 2, "the function has 1 argument"),
        (["--input", "@pickle.npy"], 2, "pickles are never loaded"),
        (["--input", "@missing.npy"], 2, "No such file"),
        (["--function", "other"], 2, "--function: main"),
        (["--input", "4xf32=-1"], 1, "no mismatch: the largest error is"),
        (["--run", "bash -c 'sleep 600'", "--timeout", 5], 1, "at the time limit"),
        (["--run", "bash -c 'kill -SEGV $$'"], 1, "must compile and run cleanly"),
        (["--run", "bash -c 'echo $RANDOM$RANDOM'"], 1, "give different results"),
    ],
)
@pytest.mark.slow
def test_invalid_usage_is_rejected(small, flags, status, message):
    np.save("pickle.npy", np.array([{}], object))
    assert message in run_mreduce("numeric", "in.mlir", "--compile", CPU, "--reference", VMVX, *flags, status=status).stderr
    assert not Path("in.reduced.mlir").exists()


def test_a_healthy_model_has_no_mismatch_between_optimisation_levels():
    log = run_mreduce(
        "numeric",
        POWF.input,
        "--input",
        X,
        "--compile",
        f"{VMVX} --iree-opt-level=O3",
        "--reference",
        f"{VMVX} --iree-opt-level=O0",
        status=1,
    ).stderr
    assert "no mismatch" in log


@pytest.mark.parametrize(
    ("element", "actual", "expected", "kind"),
    [
        ("f32", [1.0001], [1.0], None),
        ("f32", [1.01], [1.0], DifferenceKind.VALUE),
        ("f16", [1.01], [1.0], None),
        ("f32", [np.nan, np.inf], [np.nan, np.inf], None),
        ("f32", [np.nan, 1], [1, np.nan], DifferenceKind.NAN),
        ("f32", [np.inf], [-np.inf], DifferenceKind.INFINITY),
        ("i64", [2**60 + 1], [2**60], DifferenceKind.VALUE),
        ("i1", [True], [False], DifferenceKind.VALUE),
        ("f32", [1.0], [1.0, 1.0], DifferenceKind.SHAPE),
    ],
)
def test_comparison_classifies_differences(element, actual, expected, kind):
    differences = numeric.compare_results([Tensor(np.array(actual), element)], [Tensor(np.array(expected), element)], Tolerance())
    assert [difference.kind for difference in differences] == [kind] * bool(kind)
    np.save("got.npy", actual)
    np.save("want.npy", expected)
    tolerances = Tolerance().get_atol_and_rtol(Tensor(np.array(actual), element))
    assert run(sys.executable, "-S", compare_script.__file__, "got.npy", "want.npy", *tolerances).returncode == (3 if kind else 0)


def test_error_at_noise_level_is_not_similar():
    def compute_difference(value):
        return numeric.compare_results([Tensor(np.array([value]), "f32")], [Tensor(np.array([1.0]), "f32")], Tolerance())[0]

    assert compute_difference(1.5).has_same_kind_and_enough_error(compute_difference(3.0)) and not compute_difference(
        1.003
    ).has_same_kind_and_enough_error(compute_difference(3.0))


@pytest.mark.parametrize(("element", "third"), [("bf16", 0.333984375), ("f8E4M3FN", 0.34375)])
def test_narrow_floats_round_and_keep_every_nan(element, third):
    values = np.array([0x7FFFFFFF, 0x3EAAAAAB], np.uint32).view(np.float32)
    np.testing.assert_array_equal(tensors.cast_array_to_tensor(values, element).array, [np.nan, third])


@pytest.mark.parametrize("element", tensors.NARROW)
def test_the_script_decodes_narrow_floats_as_ml_dtypes_does(element):
    data = bytes(range(256))
    Path(f"raw.{element}").write_bytes(data)
    np.testing.assert_array_equal(compare_script.load_values_shape_and_dtype(f"raw.{element}")[0], tensors.array_from_bytes(data, element))


def test_f64_is_compared_as_the_f32_that_it_becomes():
    Path("in.mlir").write_text(build_op_chain(2, ["math.tanh"]).replace("f32", "tensor<64xf64>"))
    assert "no mismatch" in run_mreduce("numeric", "in.mlir", "--compile", CPU, "--reference", VMVX, status=1).stderr


@pytest.mark.slow
def test_demoted_unsigned_scalar_and_dynamic_values_reach_the_script():
    u8, wide, narrow = "!torch.vtensor<[2],ui8>", "tensor<4xf64>", "tensor<?x?xbf16>"
    Path("in.mlir").write_text(f"""
        func.func @main(%x: {wide}, %s: f32, %b: {narrow}) -> ({wide}, f32, {narrow}) {{
          %c = arith.constant dense<11.0> : {wide}
          %0 = math.powf %x, %c : {wide}
          return %0, %s, %b : {wide}, f32, {narrow}
        }}""")
    flags = ["--input=4xf64=-1.5", "--input=2.5", "--input=2x3xbf16=4", "--keep-signature", "--passes=cut"]
    run_mreduce("numeric", "in.mlir", "-o", "out.mlir", "--compile", CPU, "--reference", VMVX, *flags)
    assert np.load("out.expected/result2.npy").shape == (2, 3)
    assert_script_tells_wrong_from_right()
    Path("in.mlir").write_text(f"""
        func.func @main(%a: {u8}) -> {u8} {{
          %one = torch.constant.int 1
          %0 = torch.aten.add.Tensor %a, %a, %one : {u8}, {u8}, !torch.int -> {u8}
          return %0 : {u8}
        }}""")
    log = run_mreduce("numeric", "in.mlir", "--compile", VMVX, "--input=2xui8=100", "--expected=2xui8=199", "--passes=cut").stderr
    assert "is 200, expected 199" in log


def test_runner_input_syntax_is_parsed():
    with open("two.npy", "wb") as file:
        np.save(file, np.float32([1]))
        np.save(file, np.float32([2]))
    Path("raw.bin").write_bytes(bytes([3, 4]))
    specs = ["@two.npy", "+two.npy", "1xi8=@raw.bin", "1xi8=+raw.bin", "1xi8=0x10", "1xi8=200", "&1xf32", "@two.npy", "*two.npy"]
    assert [tensor.array.item() for _, tensor in arguments.parse_tensor_specs(specs, "--input")] == [1, 2, 3, 4, 16, -56, 0, 1, 2]


@pytest.mark.parametrize(("flags", "device"), [("=amdgpu", "amdgpu"), (" hip", "hip"), ("=gpu=cuda[0]", "cuda"), ("=local", "local-sync")])
def test_the_device_follows_the_target(flags, device):
    compiler = f"iree-compile {{}} --iree-hal-target-device{flags}".split()
    assert iree_runner.build_run_module_argv("iree-run-module", compiler, [])[-1] == f"--device={device}"
