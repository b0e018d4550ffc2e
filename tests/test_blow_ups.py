"""Too much CPU time or memory is a failure. The factors leave wide room for a busy machine."""

import re
from pathlib import Path

import pytest

from support import build_op_chain, count_ops, load_json, run_mreduce

LOOPS = """func.func @main(%a: memref<400000xf32>, %b: memref<8xf32>, %x: f32) {
  affine.for %i = 0 to 8 {
    %0 = affine.load %b[%i] : memref<8xf32>
    %1 = math.exp %0 : f32
    affine.store %1, %b[%i] : memref<8xf32>
  }
  affine.for %i = 0 to 400000 {
    %0 = affine.load %a[%i] : memref<400000xf32>
    %1 = arith.mulf %0, %x : f32
    affine.store %1, %a[%i] : memref<400000xf32>
  }
  return
}"""
PADDED = """func.func @main(%x: tensor<8xf32>) -> (tensor<8xf32>, tensor<6002x6002xf32>) {
  %ones = arith.constant dense<1.0> : tensor<6000x6000xf32>
  %zero = arith.constant 0.0 : f32
  %0 = math.exp %x : tensor<8xf32>
  %1 = tensor.pad %ones low[1, 1] high[1, 1] {
  ^bb0(%i: index, %j: index):
    tensor.yield %zero : f32
  } : tensor<6000x6000xf32> to tensor<6002x6002xf32>
  return %0, %1 : tensor<8xf32>, tensor<6002x6002xf32>
}"""
UNROLL = "--pass-pipeline=builtin.module(func.func(cse,affine-loop-unroll{unroll-factor=-1}))"


@pytest.mark.slow
def test_time_factor_against_a_variant_isolates_the_loop_and_its_pass():
    Path("in.mlir").write_text(LOOPS)
    flags = ["--time-factor", 4, "--isolate", "--passes", "cut", "--json", "out.json"]
    run_mreduce("in.mlir", *flags, "--", "iree-opt", "{}", UNROLL, "-o", "/dev/null")
    result, outcome = Path("in.reduced.mlir").read_text(), load_json("out.json")
    assert re.findall(r"affine.for .* to (\d+)", result) == ["400000"]
    assert outcome["failure"]["kind"] == "blow-up" and outcome["passes"] == ["affine-loop-unroll"]
    assert Path(outcome["isolated"]["output"]).exists()


def test_memory_factor_uses_compared_to_as_baseline():
    Path("in.mlir").write_text(PADDED)
    command = "iree-compile {} --iree-hal-target-backends=llvm-cpu --compile-to=flow -o /dev/null"
    safe = f"{command} --iree-opt-const-eval=false"
    run_mreduce("in.mlir", "--memory-factor", 2, "--compared-to", safe, "--passes", "cut", "--", command)
    assert "tensor.pad" in Path("in.reduced.mlir").read_text() and count_ops("in.reduced.mlir") == 6


@pytest.mark.parametrize("baseline", [[], ["--compared-to", "iree-opt {}"]])
def test_normal_resource_usage_is_not_reproduced(baseline):
    Path("in.mlir").write_text(build_op_chain(3))
    result = run_mreduce("in.mlir", "--time-factor", 50, *baseline, "--", "iree-opt", "{}", "--cse", status=1)
    assert "not clearly over 50 times" in result.stderr and not Path("in.reduced.mlir").exists()
