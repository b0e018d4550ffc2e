"""A result is well formed and keeps its cause, by the word of an authority or of its twin."""

import os
import re
from pathlib import Path

import numpy as np
import onnx.reference
import pytest
from reducer.dialects import queries
from reducer.ir import parser

from support import STFT, count_ops, load_json, run_mreduce, to_generic, write_script

pytestmark = pytest.mark.usefixtures("one_core")
IREE = ["--", "iree-compile", "{}", "--compile-to=input", "-o", "/dev/null"]


def format_tensor_type(*sizes, element="f32"):
    return f"!torch.vtensor<[{','.join(map(str, sizes))}],{element}>"


def format_function(line, operands, result, constants="", opset=None):
    """`line` is the op up to its types, and reads %a0 and so on, then `constants`."""
    arguments = ", ".join(f"%a{index}: {type}" for index, type in enumerate(operands))
    meta = f"attributes {{torch.onnx_meta.opset_version = {opset} : si64}}" if opset else ""
    return f"func.func @f({arguments}) -> {result} {meta} {{\n{constants}\n%r = {line}\nreturn %r : {result}\n}}"


def format_onnx_op(name, operands, result, attributes="", opset=20):
    values = ", ".join(f"%a{index}" for index in range(len(operands)))
    return format_function(
        f'torch.operator "onnx.{name}"({values}) {{{attributes}}} : ({", ".join(operands)}) -> {result}', operands, result, opset=opset
    )


def run_reduction(text, needle, *flags, **options):
    """The shapes of the arguments and the result, with a test that keeps only the op."""
    Path("in.mlir").write_text(text)
    run_mreduce(
        "in.mlir", "--json", "out.json", "--skip-passes", "merge-arguments,reuse", *flags, "--test", f"grep -qE '{needle}' $1", **options
    )
    header = Path("in.reduced.mlir").read_text().partition("\n")[0]
    return [tuple(map(int, re.findall(r"\d+", shape))) for shape in re.findall(r"<\[(.*?)\]", header)]


@pytest.mark.parametrize(
    ("name", "operands", "result", "attributes", "opset"),
    [
        ("GridSample", [(1, 3, 8, 8), (1, 5, 5, 2)], (1, 3, 5, 5), {}, 20),
        ("Conv", [(1, 16, 8, 8), (32, 4, 3, 3)], (1, 32, 6, 6), {"group": 4}, 20),
        ("RotaryEmbedding", [(2, 3, 5, 8), (2, 5, 4), (2, 5, 4)], (2, 3, 5, 8), {}, 23),
        ("LSTM", [(7, 2, 5), (1, 48, 5), (1, 48, 12)], (7, 1, 2, 12), {"hidden_size": 12}, 20),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.slow
def test_onnx_can_run_what_is_left(name, operands, result, attributes, opset):
    text = ", ".join(f"torch.onnx.{key} = {value} : si64" for key, value in attributes.items())
    *inputs, output = run_reduction(
        format_onnx_op(name, [format_tensor_type(*shape) for shape in operands], format_tensor_type(*result), text, opset), name
    )
    kept = {key: int(value) for key, value in re.findall(r"torch.onnx\.(\w+) = (\d+)", Path("in.reduced.mlir").read_text())}
    feeds = {f"a{index}": np.ones(shape, np.float32) for index, shape in enumerate(inputs)}
    evaluator = onnx.reference.ReferenceEvaluator(onnx.helper.make_node(name, list(feeds), ["r"], **kept), opsets={"": opset})
    assert evaluator.run(None, feeds)[0].shape == output
    assert max(size for shape in (*inputs, output) for size in shape) <= 4
    assert load_json("out.json")["vouched_by"] == ["ONNX"]


def test_computed_pads_still_fit_an_operand_of_dynamic_size():
    data, head, tail, pads = (
        format_tensor_type("?", 4),
        format_tensor_type(3, element="si64"),
        format_tensor_type(1, element="si64"),
        format_tensor_type(4, element="si64"),
    )
    join = f'%p = torch.operator "onnx.Concat"(%a1, %a2) {{torch.onnx.axis = 0 : si64}} : ({head}, {tail}) -> {pads}'
    line = f'torch.operator "onnx.Pad"(%a0, %p) : ({data}, {pads}) -> {format_tensor_type("?", "?")}'
    Path("in.mlir").write_text(format_function(line, [data, head, tail], format_tensor_type("?", "?"), join, opset=17))
    run_mreduce("in.mlir", "--test", "grep -qE 'onnx.Pad.*<.[?],' $1 && grep -q Concat $1")
    data_sizes, count = re.search(r"Pad.*?<\[(.*?)\].*?<\[(\d+)\]", Path("in.reduced.mlir").read_text()).groups()
    assert int(count) == 2 * len(data_sizes.split(","))


@pytest.fixture
def without_pytorch(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['torch'] = None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


@pytest.fixture(params=["PyTorch", "torch-mlir's shape library"])
def torch_authority(request):
    if request.param != "PyTorch":
        request.getfixturevalue("without_pytorch")
    return request.param


def test_without_pytorch_the_summary_says_which_package_shrinks_the_sizes(request):
    operand = format_tensor_type(6, 9)
    Path("in.mlir").write_text(format_function(f'torch.operator "torch.aten.digamma"(%a0) : ({operand}) -> {operand}', [operand], operand))
    arguments = ["in.mlir", "-o", "-", "--test", "grep -q digamma $1"]
    result = run_mreduce(*arguments)
    assert "[6,9]" not in result.stdout and "left alone" not in result.stderr
    request.getfixturevalue("without_pytorch")
    result = run_mreduce(*arguments)
    assert "[6,9]" in result.stdout and "torch.aten.digamma were left alone" in result.stderr and "install torch`" in result.stderr


@pytest.mark.slow
def test_a_torch_grid_keeps_its_two_coordinates(torch_authority):
    operands, result = [format_tensor_type(1, 3, 8, 8), format_tensor_type(1, 5, 5, 2)], format_tensor_type(1, 3, 5, 5)
    line = f"torch.aten.grid_sampler %a0, %a1, %n, %n, %b : {', '.join(operands)}, !torch.int, !torch.int, !torch.bool -> {result}"
    text = format_function(line, operands, result, "%n = torch.constant.int 0\n%b = torch.constant.bool false")
    image, grid, sampled = run_reduction(text, "grid_sampler")
    assert max(image) <= 4 and (grid, sampled) == ((1, 1, 1, 2), (1, 1, 1, 1))
    assert load_json("out.json")["vouched_by"] == [torch_authority]


@pytest.mark.slow
def test_a_torch_pool_shrinks_and_its_result_follows(torch_authority):
    operand, result = format_tensor_type(1, 3, 40, 40), format_tensor_type(1, 3, 14, 14)
    constants = """%k = torch.constant.int 3
      %one = torch.constant.int 1
      %ks = torch.prim.ListConstruct %k, %k : (!torch.int, !torch.int) -> !torch.list<int>
      %ones = torch.prim.ListConstruct %one, %one : (!torch.int, !torch.int) -> !torch.list<int>
      %b = torch.constant.bool false"""
    line = f"torch.aten.max_pool2d %a0, %ks, %ks, %ones, %ones, %b : {operand}, {'!torch.list<int>, ' * 4}!torch.bool -> {result}"
    image, pooled = run_reduction(format_function(line, [operand], result, constants), "max_pool2d")
    kernel = max(map(int, re.findall(r"constant.int (\d+)", Path("in.reduced.mlir").read_text())))
    assert max(image) <= 2 <= kernel and pooled[-1] == (image[-1] + 2 - kernel) // kernel + 1


def test_range_bounds_stay_ordered():
    t = format_tensor_type(4)
    constants = "%s = torch.constant.float 0.1\n%z = torch.constant.int 3\n%lo = torch.constant.int -128\n%hi = torch.constant.int 127"
    line = f"torch.aten.fake_quantize_per_tensor_affine %a0, %s, %z, %lo, %hi : {t}, !torch.float, {'!torch.int, ' * 2}!torch.int -> {t}"
    run_reduction(format_function(line, [t], t, constants), "fake_quantize")
    (op,) = filter(queries.is_compute_op, parser.parse(to_generic(Path("in.reduced.mlir").read_text())).ops)
    assert queries.get_constant_integer(op.operands[3]) < queries.get_constant_integer(op.operands[4])


@pytest.mark.slow
def test_the_report_of_a_grouped_convolution_gives_the_threshold():
    operands = [format_tensor_type(1, 64, 20), format_tensor_type(64, 1, 3)]
    Path("in.mlir").write_text(format_onnx_op("ConvTranspose", operands, format_tensor_type(1, 64, 22), "torch.onnx.group = 64 : si64"))
    run_mreduce("in.mlir", "--report", "report.md", *IREE)
    assert "torch.onnx.group = 2 " in Path("in.reduced.mlir").read_text()
    report = Path("report.md").read_text()
    assert "with `1 : si64` in place of `torch.onnx.group = 2 : si64`" in report and re.search(r"(?m)^\+.*ConvTranspose", report)


@pytest.mark.slow
def test_ill_formed_input_is_reported_first():
    log = run_mreduce(STFT.input, "-o", "out.mlir", "--json", "out.json", "--report", "report.md", "--", *STFT.command).stderr
    assert "diagnosis  the input itself is ill formed here: onnx.STFT" in log
    assert Path("report.md").read_text().split("\n\n")[1] == "## Diagnosis"
    assert [entry["op"] for entry in load_json("out.json")["ill_formed"]] == ["onnx.STFT"]


def test_tosa_keeps_its_zero_points_constant():
    text = """func.func @main(%a: tensor<1x4x8xf32>, %b: tensor<1x8x6xf32>) -> tensor<1x4x6xf32> {
      %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
      %0 = tosa.abs %a : (tensor<1x4x8xf32>) -> tensor<1x4x8xf32>
      %1 = tosa.matmul %0, %b, %zero, %zero : (tensor<1x4x8xf32>, tensor<1x8x6xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x4x6xf32>
      return %1 : tensor<1x4x6xf32>
    }"""
    process = run_mreduce("-", "-o", "out.mlir", "--opt", "iree-opt", "--test", "grep -q tosa.matmul $1", input=text)
    result = Path("out.mlir").read_text()
    assert "tosa.const" in result and "tosa.abs" not in result and "x8x" not in result
    assert count_ops("out.mlir") == 4 and "according to the verifier" in process.stderr


def test_a_dispatch_keeps_the_code_that_it_names():
    Path("in.mlir").write_text("""
        flow.executable private @executable {
          flow.executable.export public @unused
          flow.executable.export public @kernel
          builtin.module {
            func.func @unused() { return }
            func.func @kernel() { return }
          }
        }
        func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
          %0 = flow.dispatch @executable::@kernel(%x) : (tensor<4xf32>) -> tensor<4xf32>
          return %0 : tensor<4xf32>
        }""")
    text = run_mreduce("in.mlir", "-o", "-", "--skip-passes", "names", "--test", "grep -q flow.dispatch $1").stdout
    assert "unused" not in text and "export public @kernel" in text and "func.func @kernel" in text and "@kernel(%arg0)" in text


def test_a_transform_script_keeps_something_to_select():
    Path("in.mlir").write_text("""
        module attributes {transform.with_named_sequence} {
          func.func @f(%x: f32) -> f32 {
            %0 = math.exp %x : f32
            %1 = math.sin %0 {chosen} : f32
            return %1 : f32
          }
          transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
            %0 = transform.structured.match ops{["math.sin"]} attributes {chosen} in %root : (!transform.any_op) -> !transform.any_op
            %1:2 = transform.split_handle %0 : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
            transform.yield
          }
        }""")
    text = run_mreduce("in.mlir", "-o", "-", "--test", "grep -q split_handle $1").stdout
    assert "math.sin %arg0 {chosen}" in text and "math.exp" not in text


PRIVATE = """func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = "npu.scale"(%x) {by = 2 : i64} : (tensor<8xf32>) -> tensor<8xf32>
  %1 = "npu.sample"(%0) {mode = "border", axis = 3 : i64, layer = "7"} : (tensor<8xf32>) -> tensor<8xf32>
  return %1 : tensor<8xf32>
}"""


def reduce_private(condition, **options):
    """The compiler refuses npu.sample with one message, whatever the reason."""
    Path("in.mlir").write_text(PRIVATE)
    compiler = write_script("npu.sh", f'op=$(grep npu.sample "$1") || exit 0\n{condition} || exit 0\necho "error: cannot lower"; exit 1')
    run_mreduce("in.mlir", "-o", "out.mlir", "--json", "out.json", "--", compiler, "{}", "--allow-unregistered-dialect", **options)
    return Path("out.mlir").read_text(), load_json("out.json")


def test_control_validates_an_unknown_dialect():
    text, outcome = reduce_private('[[ $op == *border* || $op != *axis* || $op == *"<1x"* || $op == *"<f32"* ]]')
    assert 'mode = "border"' in text and "axis" in text and "tensor<2xf32>" in text and "layer" not in text and "npu.scale" not in text
    assert (outcome["vouched_by"], outcome["unvouched"]) == (["the twin"], []) and not os.path.exists("out.slice.mlir")


def test_without_any_check_the_slice_is_kept():
    text, outcome = reduce_private("true")
    assert "axis" not in text and outcome["unvouched"] == ["npu.sample"]
    subgraph = Path(outcome["slice"]).read_text()
    assert "axis = 3" in subgraph and "tensor<8xf32>" in subgraph and "npu.scale" not in subgraph


@pytest.mark.parametrize("cause", ["ceil", "exp"])
def test_text_with_no_opt_tool_loses_live_ops(cause):
    Path("in.mlir").write_text("""my.func @kernel(%p: !my.ptr, %n: i32) {
  %v = my.load %p : !my.ptr -> f32
  %e = math.exp %v : f32
  my.loop %n {
    %c = math.ceil %e : f32
    my.store %c, %p : f32
  }
  my.return
}
""")
    # It parses the text, as far as SSA names go, and then crashes.
    defined = 'for name in $(grep -oP "%\\w+" "$1"); do grep -qP "$name( =|:)" "$1" || exit 1; done'
    compiler = write_script("compile.sh", f'{defined}\ngrep -q my.store "$1" && grep -q math.{cause} "$1" && kill -SEGV $$; exit 0')
    text = run_mreduce("in.mlir", "-o", "-", "--", compiler).stdout
    assert re.findall(r"(?:my|math)\.[a-z]+(?= |$)", text, re.MULTILINE) == ["my.func", f"math.{cause}", "my.store", "my.return"]


def test_an_index_for_each_axis_stays():
    text = """func.func @f(%x: tensor<2xf32>, %y: tensor<4xf32>, %i: index) -> tensor<4xf32> {
      %0 = flow.tensor.update %x, %y[%i] : tensor<2xf32> -> %y as tensor<4xf32>
      return %0 : tensor<4xf32>
    }"""
    assert re.search(r"update .*\[%arg\d\]", run_mreduce("-", "-o", "-", "--test", "grep -q tensor.update $1", input=text).stdout)
