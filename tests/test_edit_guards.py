"""What no edit may do, although the verifier would accept it."""

from pathlib import Path

import pytest
from reducer.dialects.op_checker import OpChecker
from reducer.edits import repair
from reducer.edits.draft import create_erase_edit
from reducer.ir import parser, printer
from reducer.passes import bypass, regions, signatures, sizes

from support import run, run_mreduce, run_opt, to_generic

TRANSLATORS = sorted(Path("/usr/lib").glob("llvm-[2-9]?/bin/mlir-translate"))


def erase_op(text, name, which=0, keep_signatures=False):
    program = parser.parse(to_generic(text))
    op = [op for op in program.ops if op.name == name][which]
    edited = repair.apply_edits(program, [create_erase_edit([op])], keep_signatures)
    return edited and run_opt(printer.to_text(edited))


def apply_each_edit(edits, text):
    program = parser.parse(to_generic(text))
    callable_edits = (edit for edit in edits(program) if callable(edit))
    edited = (repair.apply_edits(program, [edit], op_checker=OpChecker()) for edit in callable_edits)
    return [printer.to_text(edited_text) for edited_text in edited if edited_text]


BUFFER = """func.func @main(%x: f32) -> f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %m = memref.alloc() : memref<2xf32>
  FILL
  memref.store %x, %m[%c0] : memref<2xf32>
  memref.store %x, %m[%c1] : memref<2xf32>
  %0 = memref.load %m[%c1] : memref<2xf32>
  return %0 : f32
}"""


def test_a_buffer_that_loses_a_store_becomes_an_argument_or_keeps_it():
    text = BUFFER.replace("FILL", "")
    assert "memref.alloc" not in erase_op(text, "memref.store", 1)
    assert erase_op(text, "memref.store", 1, keep_signatures=True) is None


def test_store_over_defined_data_is_removable():
    text = BUFFER.replace("FILL", "linalg.fill ins(%x : f32) outs(%m : memref<2xf32>)")
    assert erase_op(text, "memref.store", 1, keep_signatures=True).count("memref.store") == 1


def test_a_matmul_never_accumulates_into_an_empty_tensor():
    t = "tensor<2x2xf32>"
    text = f"""func.func @main(%a: {t}, %zero: f32) -> {t} {{
      %e = tensor.empty() : {t}
      %f = linalg.fill ins(%zero : f32) outs(%e : {t}) -> {t}
      %0 = linalg.matmul ins(%a, %a : {t}, {t}) outs(%f : {t}) -> {t}
      return %0 : {t}
    }}"""
    unfilled = [
        edited_text
        for edited_text in apply_each_edit(bypass.bypass_ops, text)
        if "matmul" in edited_text and "linalg.fill" not in edited_text
    ]
    assert unfilled and not any("tensor.empty" in edited_text for edited_text in unfilled)


def test_a_global_that_loses_its_store_is_no_longer_loaded():
    text = """util.global private mutable @g : f32
    util.func public @main(%x: f32) -> f32 {
      util.global.store %x, @g : f32
      %0 = util.global.load @g : f32
      %1 = math.exp %0 : f32
      util.return %1 : f32
    }"""
    assert "util.global" not in erase_op(text, "util.global.store")


VIEW = "!iree_tensor_ext.dispatch.tensor<{}:tensor<4xf32>>"
SLICE = "offsets = [0], sizes = [4], strides = [1]"
DISPATCH = f"""func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {{
  %0 = flow.dispatch.workgroups(%x) : (tensor<4xf32>) -> tensor<4xf32> = (%in: {VIEW.format("readonly")}, %out: {VIEW.format("writeonly")}) {{
    %1 = iree_tensor_ext.dispatch.tensor.load %in, {SLICE} : {VIEW.format("readonly")} -> tensor<4xf32>
    %ones = arith.constant dense<1.0> : tensor<4xf32>
    %2 = arith.addf %1, %ones : tensor<4xf32>
    %3 = math.exp %2 : tensor<4xf32>
    iree_tensor_ext.dispatch.tensor.store %3, %out, {SLICE} : tensor<4xf32> -> {VIEW.format("writeonly")}
    flow.return
  }}
  return %0 : tensor<4xf32>
}}"""


def test_a_dispatch_keeps_loading_its_data():
    assert "tensor.load" in erase_op(DISPATCH, "iree_tensor_ext.dispatch.tensor.load")
    bypassed = apply_each_edit(bypass.bypass_ops, DISPATCH)
    assert any("arith.addf" not in edited_text for edited_text in bypassed)
    assert all("tensor.load" in edited_text for edited_text in bypassed if "tensor.store" in edited_text)


COMMANDS = """util.func public @main(%a: !stream.resource<external>, %b: !stream.resource<external>) -> !stream.timepoint {
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  %c64 = arith.constant 64 : index
  %0 = stream.cmd.execute with(%a as %x: !stream.resource<external>{%c8}, %b as %y: !stream.resource<external>{%c64}) {
    stream.cmd.concurrent {
      stream.cmd.copy %x[%c0], %y[%c0], %c8 : !stream.resource<external>{%c8} -> !stream.resource<external>{%c64}
    }
  } => !stream.timepoint
  util.return %0 : !stream.timepoint
}"""


def test_a_command_stays_in_its_execution_region():
    (hoisted,) = apply_each_edit(regions.hoist_bodies, COMMANDS)
    assert "stream.cmd.execute" in hoisted and "stream.cmd.concurrent" not in hoisted


def test_buffers_of_two_sizes_are_not_merged():
    assert apply_each_edit(signatures.merge_same_type_arguments, COMMANDS) == []


def test_an_encoding_follows_the_sizes_that_it_repeats():
    t = "tensor<6x8xf32, #iree_encoding.encoding<operand_index = 0 : index, op_type = matmul, element_types = [f32, f32, f32], user_indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>], iteration_sizes = [6, 5, 8]>>"
    text = (
        f"func.func @main(%x: tensor<6x8xf32>) -> {t} {{\n%0 = iree_encoding.set_encoding %x : tensor<6x8xf32> -> {t}\nreturn %0 : {t}\n}}"
    )
    narrow, flat = apply_each_edit(sizes.set_sizes_to_one, text)
    assert "[6, 5, 1]" in run_opt(narrow) and "[1, 5, 8]" in run_opt(flat)


def test_a_constant_that_shrinks_keeps_its_first_elements():
    text = "func.func @main() -> tensor<2x3xi32> {\n%0 = arith.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>\nreturn %0 : tensor<2x3xi32>\n}"
    assert "dense<[[1], [4]]>" in apply_each_edit(sizes.set_sizes_to_one, text)[0]


DEBUG_INFO = """#file = #llvm.di_file<"a.c" in "/src">
#unit = #llvm.di_compile_unit<id = distinct[0]<>, sourceLanguage = DW_LANG_C, file = #file, isOptimized = false, emissionKind = Full>
#int = #llvm.di_basic_type<tag = DW_TAG_base_type, name = "int", sizeInBits = 32, encoding = DW_ATE_signed>
#f = #llvm.di_subprogram<id = distinct[1]<>, compileUnit = #unit, scope = #file, name = "f", file = #file, line = 7, subprogramFlags = Definition, type = #llvm.di_subroutine_type<types = #int>>
#x = #llvm.di_local_variable<scope = #f, name = "x", file = #file, line = 8, type = #int>
llvm.func @f(%x: i32) {
  llvm.intr.dbg.value #x = %x : i32 loc(fused<#f>["a.c":8:1])
  llvm.return loc(fused<#f>["a.c":9:1])
} loc(fused<#f>["a.c":7:1])"""
KEEPS_TYPE = ["--test", "grep -q dbg.value $1 && grep -q di_basic_type $1"]


def test_debug_info_is_unchanged_without_llvm_verifier():
    text = run_mreduce("-", "-o", "-", "--opt", "iree-opt", *KEEPS_TYPE, input=DEBUG_INFO).stdout
    assert "tag = DW_TAG_base_type" in text and "sizeInBits = 32" in text and '"a.c":8:1' in text


@pytest.mark.skipif(not TRANSLATORS, reason="needs mlir-translate of LLVM 20 or later")
@pytest.mark.slow
def test_debug_info_loses_only_what_llvm_does_not_need():
    translator = TRANSLATORS[-1]
    run_mreduce("-", "-o", "out.mlir", "--opt", translator.with_name("mlir-opt"), "--passes", "details", *KEEPS_TYPE, input=DEBUG_INFO)
    assert "sizeInBits" not in Path("out.mlir").read_text()
    result = run(translator, "out.mlir", "--mlir-to-llvmir")
    assert result.returncode == 0, result.stderr


def test_two_results_are_not_written_into_one_argument():
    program = parser.parse(
        to_generic("""
func.func @f(%re: tensor<2xf32>, %im: tensor<2xf32>) -> tensor<2xf32> {
  %stage = arith.constant 1 : index
  %0:2 = iree_linalg_ext.fft ins(%stage : index) outs(%re, %im : tensor<2xf32>, tensor<2xf32>) : tensor<2xf32>, tensor<2xf32>
  return %0#0 : tensor<2xf32>
}""")
    )
    (merge,) = signatures.merge_same_type_arguments(program)
    assert repair.apply_edits(program, [merge]) is None
