"""Each pass: MLIR before, and MLIR that one of its edits must give, both read by the real tool."""

import contextlib
import os
import threading

import pytest
from reducer.dialects.op_checker import OpChecker
from reducer.edits import repair
from reducer.edits.draft import StaleEditError
from reducer.ir import parser, printer
from reducer.passes import registry, shape_ops, size_variables, slices, statements
from reducer.passes.base import ParametricEdit
from reducer.session.framework_client import FrameworkClient

from support import build_op_chain, run_mreduce, to_generic

PASSES = {p.name: p for p in (*registry.CUTS, *registry.SIMPLIFICATIONS, *registry.SHAPES)}
ID = "affine_map<(d0) -> (d0)>"
T4 = "!torch.vtensor<[4],f32>"


def format_function(arguments, results, *lines):
    return f"func.func @f({arguments}) -> ({results}) {{\n" + "\n".join(lines) + "\n}\n"


def format_unary(op, type="f32"):
    return format_function(f"%x: {type}", type, f"%0 = {op} %x : {type}", f"return %0 : {type}")


def format_elementwise(inputs, *body):
    names = ", ".join(f"%{name}" for name in inputs)
    return format_function(
        "%x: tensor<4xf32>, %y: tensor<4xf32>", "tensor<4xf32>",
        f'%0 = linalg.generic {{indexing_maps = [{", ".join([ID] * (len(inputs) + 1))}], iterator_types = ["parallel"]}}',
        f"ins({names} : {', '.join(['tensor<4xf32>'] * len(inputs))}) outs(%y : tensor<4xf32>) {{",
        f"^bb0({''.join(f'%{name}_: f32, ' for name in inputs)}%out: f32):", *body, "} -> tensor<4xf32>", "return %0 : tensor<4xf32>",
    )  # fmt: skip


def format_loop(*body):
    return format_function(
        "%x: f32, %n: index", "f32", "%0 = scf.for %i = %n to %n step %n iter_args(%a = %x) -> f32 {", *body, "}", "return %0 : f32"
    )


def format_constant(value, type):
    return format_function("", type, f"%0 = arith.constant {value} : {type}", f"return %0 : {type}")


def format_view_access(shape, part, view, stored_at, loaded_at):
    indices = ", ".join(f"{name}: index" for name in loaded_at.split(", "))
    return format_function(
        f"%x: f32, {indices}",
        "f32",
        f"%a = memref.alloc() : memref<{shape}xf32>",
        f"%v = memref.subview %a{part} : memref<{shape}xf32> to memref<{view}>",
        f"affine.store %x, %v[{stored_at}] : memref<{view}>",
        f"%0 = memref.load %a[{loaded_at}] : memref<{shape}xf32>",
        "return %0 : f32",
    )


def format_reproducer(pipeline):
    return format_unary("math.sin") + f'{{-# external_resources: {{ mlir_reproducer: {{ pipeline: "builtin.module({pipeline})" }} }} #-}}'


def format_copy(shape, dims):
    type, map = f"tensor<{shape}xf32>", f"affine_map<({dims}) -> ({dims})>"
    iterators = ", ".join(['"parallel"'] * len(dims.split()))
    return format_function(
        f"%x: {type}, %y: {type}", type,
        f"%0 = linalg.generic {{indexing_maps = [{map}, {map}], iterator_types = [{iterators}]}} ins(%x : {type}) outs(%y : {type}) {{",
        "^bb0(%a: f32, %b: f32):", "linalg.yield %a : f32", f"}} -> {type}", f"return %0 : {type}",
    )  # fmt: skip


def format_view(size):
    before, after = f"!torch.vtensor<[1,{size}],f32>", f"!torch.vtensor<[{size}],f32>"
    return format_function(
        f"%x: {before}", after, f"%n = torch.constant.int {size}", "%l = torch.prim.ListConstruct %n : (!torch.int) -> !torch.list<int>",
        f"%0 = torch.aten.view %x, %l : {before}, !torch.list<int> -> {after}", f"return %0 : {after}",
    )  # fmt: skip


def format_clip(*operands):
    return format_function(
        f"%x: {T4}",
        T4,
        f'%0 = torch.operator "onnx.Clip"({", ".join(operands)}) : ({", ".join([T4] * len(operands))}) -> {T4}',
        f"return %0 : {T4}",
    ).replace(") {\n", ") attributes {torch.onnx_meta.opset_version = 18 : si64} {\n")


def format_concatenation(count):
    result = f"tensor<{4 * count}xf32>"
    return format_function(
        "%x: tensor<4xf32>",
        result,
        f"%0 = tensor.concat dim(0) {', '.join(['%x'] * count)} : ({', '.join(['tensor<4xf32>'] * count)}) -> {result}",
        f"return %0 : {result}",
    )


SIN, EXP = format_unary("math.sin"), format_unary("math.exp")
EXP_SIN = format_function("%x: f32", "f32", "%0 = math.exp %x : f32", "%1 = math.sin %0 : f32", "return %1 : f32")
CALLER = "func.func @main(%x: f32) -> f32 {\n%0 = call @f(%x) : (f32) -> f32\nreturn %0 : f32\n}\n"
PRIVATE_SIN = SIN.replace("func.func", "func.func private")
ADD_TWO = format_function("%x: f32", "f32", "%c = arith.constant 2.0 : f32", "%0 = arith.addf %x, %c : f32", "return %0 : f32")
ADD = format_function("%x: f32, %y: f32", "f32", "%0 = arith.addf %x, %y : f32", "return %0 : f32")
TWO_CONSTANTS = format_function(
    "", "f32", "%a = arith.constant 2.0 : f32", "%b = arith.constant 3.0 : f32", "%0 = arith.addf %a, %b : f32", "return %0 : f32"
)
ONE_CONSTANT = format_function("", "f32", "%a = arith.constant 2.0 : f32", "%0 = arith.addf %a, %a : f32", "return %0 : f32")
SIN_BODY = ("%s = math.sin %x_ : f32", "linalg.yield %s : f32")


def format_pad(size):
    before, after = f"!torch.vtensor<[{size}],f32>", f"!torch.vtensor<[{size + 2}],f32>"
    return format_function(
        f"%x: {before}", after, "%n = torch.constant.int 1", "%l = torch.prim.ListConstruct %n, %n : (!torch.int, !torch.int) -> !torch.list<int>",
        f"%0 = torch.aten.constant_pad_nd %x, %l, %n : {before}, !torch.list<int>, !torch.int -> {after}", f"return %0 : {after}",
    )  # fmt: skip


def format_distinct_pair(first, second):
    a, b = f"tensor<{first}xf32>", f"tensor<{second}xf32>"
    return format_function(
        f"%x: {a}, %y: {b}", f"{a}, {b}", f"%0 = math.sin %x : {a}", f"%1 = math.exp %y : {b}", f"return %0, %1 : {a}, {b}"
    )


def format_llvm_function(argument, result, *lines):
    return f"llvm.func @f({argument}){result} {{\n" + "\n".join(lines) + "\n}"


def format_with_features(features):
    return SIN.replace("math.sin %x", f'math.sin %x {{cpu_features = "{features}"}}')


NEGATED = format_llvm_function("%x: f32", " -> f32", "%0 = llvm.fneg %x : f32", "llvm.return %0 : f32")
EXAMPLES = [
    ("sizes", format_distinct_pair(64, 64), format_distinct_pair(64, 2)),
    ("sizes", format_pad(40), format_pad(2)),
    ("cut", NEGATED, format_llvm_function("", "", "llvm.return")),
    (
        "cut-to-splats",
        NEGATED,
        format_llvm_function("%x: f32", " -> f32", "%0 = llvm.mlir.constant(1.0 : f32) : f32", "llvm.return %0 : f32"),
    ),
    ("details", format_with_features("+avx,+sse"), format_with_features("+sse")),
    ("cut", EXP_SIN, SIN),
    ("cut", EXP_SIN, EXP),
    # A torch int stays a constant, and goes with its last user.
    ("cut", format_view(4), format_function("", "", "return")),
    (
        "cut-nested",
        format_loop("%1 = math.exp %a : f32", "%2 = math.sin %a : f32", "scf.yield %2 : f32"),
        format_loop("%2 = math.sin %a : f32", "scf.yield %2 : f32"),
    ),
    (
        "cut-to-splats",
        EXP_SIN,
        format_function("%x: f32", "f32", "%c = arith.constant 1.0 : f32", "%1 = math.sin %c : f32", "return %1 : f32"),
    ),
    ("symbols", SIN + "util.global private @g = 1 : i32", SIN),
    ("reroot", CALLER + PRIVATE_SIN, SIN),
    ("inline", CALLER + PRIVATE_SIN, SIN.replace("@f", "@main")),
    ("modules", f"module {{ module @inner {{ {SIN} }} }}", SIN),
    ("results", format_function("%x: f32", "f32 {a.b}, f32", "%0 = math.sin %x : f32", "return %x, %0 : f32, f32"), SIN),
    (
        "arguments",
        CALLER.replace("(%x) : (f32)", "(%x, %x) : (f32, f32)") + PRIVATE_SIN.replace("(%x: f32", "(%unused: f32 {a.b}, %x: f32"),
        CALLER + PRIVATE_SIN,
    ),
    ("merge-arguments", ADD, format_function("%x: f32", "f32", "%0 = arith.addf %x, %x : f32", "return %0 : f32")),
    ("equal-constants", TWO_CONSTANTS.replace("3.0", "2.0"), ONE_CONSTANT),
    ("constants", TWO_CONSTANTS, ONE_CONSTANT),
    ("lift-constants", ADD_TWO, ADD),
    ("splats", format_constant("dense<[2.0, 3.0]>", "tensor<2xf32>"), format_constant("dense<1.0>", "tensor<2xf32>")),
    (
        "resources",
        format_constant("dense_resource<w>", "tensor<2xi8>") + '{-# dialect_resources: { builtin: { w: "0x010000000507" } } #-}',
        format_constant("dense<[5, 7]>", "tensor<2xi8>"),
    ),
    (
        "weights",
        format_constant(f'dense<"0x{"0000803F00000040" * 600_000}">', "tensor<1200000xf32>"),
        format_constant("dense<1.0>", "tensor<1200000xf32>"),
    ),
    ("bypass", EXP_SIN, SIN),
    (
        "reuse",
        ADD_TWO.replace("arith.constant 2.0 : f32", "arith.constant 2 : i32\n%d = arith.sitofp %c : i32 to f32").replace(
            "%x, %c", "%x, %d"
        ),
        format_function("%x: f32", "f32", "%0 = arith.addf %x, %x : f32", "return %0 : f32"),
    ),
    (
        "captures",
        format_loop("%1 = math.sin %x : f32", "scf.yield %1 : f32").replace("%a = %x", "%a = %y").replace("%x: f32", "%x: f32, %y: f32"),
        format_loop("%1 = math.sin %a : f32", "scf.yield %1 : f32"),
    ),
    (
        "retype",
        format_function(
            "%x: tensor<8xf32>",
            "tensor<2xf32>",
            "%0 = math.sin %x : tensor<8xf32>",
            "%1 = tensor.extract_slice %0[0][2][1] : tensor<8xf32> to tensor<2xf32>",
            "return %1 : tensor<2xf32>",
        ),
        format_unary("math.sin", "tensor<2xf32>"),
    ),
    ("hoist", format_loop("%1 = math.sin %a : f32", "scf.yield %1 : f32"), SIN),
    (
        "else",
        format_function("%c: i1", "", "scf.if %c {", "} else {", 'cf.assert %c, "no"', "}", "return"),
        format_function("%c: i1", "", "scf.if %c {", "}", "return"),
    ),
    (
        "carried",
        format_loop("scf.yield %a : f32"),
        format_function("%x: f32, %n: index", "f32", "scf.for %i = %n to %n step %n {", "}", "return %x : f32"),
    ),
    ("carried", format_elementwise("xy", *SIN_BODY), format_elementwise("x", *SIN_BODY)),
    ("scalar-ops", format_elementwise("x", *SIN_BODY), format_unary("math.sin", "tensor<4xf32>")),
    (
        "branches",
        format_function(
            "%c: i1, %x: f32", "f32", "cf.cond_br %c, ^a(%x : f32), ^b", "^a(%y: f32):", "return %y : f32", "^b:", "return %x : f32"
        ),
        format_function("%x: f32", "f32", "cf.br ^a(%x : f32)", "^a(%y: f32):", "return %y : f32"),
    ),
    ("blocks", format_function("%x: f32", "f32", "cf.br ^a(%x : f32)", "^a(%y: f32):", "%0 = math.sin %y : f32", "return %0 : f32"), SIN),
    (
        "block-arguments",
        format_function("%x: f32", "f32", "cf.br ^a(%x : f32)", "^a(%y: f32):", "return %x : f32"),
        format_function("%x: f32", "f32", "cf.br ^a", "^a:", "return %x : f32"),
    ),
    ("operands", format_clip("%x", "%x"), format_clip("%x")),
    ("lists", format_concatenation(3), format_concatenation(2)),
    ("attributes", SIN.replace("math.sin %x", "math.sin %x {layer = 3}"), SIN),
    ("names", CALLER.replace("@f", "@encoder") + PRIVATE_SIN.replace("@f", "@encoder"), CALLER + PRIVATE_SIN),
    ("pipeline", format_reproducer("cse, func.func(sccp)"), format_reproducer("func.func(sccp)")),
    ("pipeline-options", format_reproducer("canonicalize{top-down=true}"), format_reproducer("canonicalize")),
    ("static-sizes", format_unary("math.sin", "tensor<?xf32>"), format_unary("math.sin", "tensor<2xf32>")),
    ("unit-sizes", format_view(64), format_view(1)),
    ("sizes", format_view(64), format_view(2)),
    ("ranks", format_unary("math.sin", "tensor<1x4xf32>"), format_unary("math.sin", "tensor<4xf32>")),
    (
        "extract",
        format_function(
            "%x: tensor<2x2xf32>",
            "f32",
            "%i = arith.constant 3 : index",
            "%0 = tensor.collapse_shape %x [[0, 1]] : tensor<2x2xf32> into tensor<4xf32>",
            "%1 = tensor.extract %0[%i] : tensor<4xf32>",
            "return %1 : f32",
        ),
        format_function(
            "%x: tensor<2x2xf32>",
            "f32",
            "%i = arith.constant 0 : index",
            "%1 = tensor.extract %x[%i, %i] : tensor<2x2xf32>",
            "return %1 : f32",
        ),
    ),
    (
        "axes",
        format_view_access("4x6", "[1, 2] [2, 3] [1, 1]", "2x3xf32, strided<[6, 1], offset: 8>", "%i, %j * 2", "%i, %j"),
        format_view_access("6", "[2] [3] [1]", "3xf32, strided<[1], offset: 2>", "%j * 2", "%j"),
    ),
    ("unit-loops", format_copy("1x4", "d0, d1"), format_copy("4", "d0")),
]


@pytest.fixture(scope="module")
def op_checker():
    with contextlib.closing(FrameworkClient(os.environ, threading.Event())) as frameworks:
        yield OpChecker(None, frameworks)


def list_pass_outputs(name, before, op_checker):
    program = parser.parse(to_generic(before))
    edits = [
        edit.create_edit(edit.values[0]) if isinstance(edit, ParametricEdit) else edit
        for edit in PASSES[name].list_edits(program)
        if not isinstance(edit, ParametricEdit) or edit.values
    ]
    edited = filter(None, (repair.apply_edits(program, [edit], False, op_checker) for edit in edits))
    return [to_generic(printer.to_text(program)) for program in edited]


@pytest.mark.parametrize(("name", "before", "after"), EXAMPLES, ids=[row[0] for row in EXAMPLES])
@pytest.mark.slow
def test_pass_gives_expected_ir(name, before, after, op_checker):
    assert to_generic(after) in list_pass_outputs(name, before, op_checker)


SLICE = format_function(
    "%x: tensor<8xf32>",
    "f32",
    "%i = arith.constant 3 : index",
    "%0 = tensor.extract %x[%i] : tensor<8xf32>",
    "return %0 : f32",
)


@pytest.mark.parametrize(
    ("name", "before"),
    [
        pytest.param("lift-constants", format_view(4), id="torch's ints and lists stay constant"),
        pytest.param("operands", format_clip("%x"), id="a required ONNX operand stays"),
        pytest.param("attributes", format_clip("%x"), id="the opset stays"),
        pytest.param("unit-sizes", SLICE, id="a slice stays in bounds"),
        pytest.param("splats", format_constant("dense<[2, 3]>", "tensor<2xi64>"), id="small integers matter"),
    ],
)
def test_edits_that_would_give_the_failure_a_new_cause_are_not_made(name, before, op_checker):
    assert list_pass_outputs(name, before, op_checker) == []


def format_onnx_shape(*lines):
    body = [line.replace("V<", "!torch.vtensor<").replace("onnx.", 'torch.operator "onnx.', 1) for line in lines]
    return format_function("", "!torch.vtensor<[2],si64>", *body, "return %s : !torch.vtensor<[2],si64>").replace(
        ") {\n", ") attributes {torch.onnx_meta.opset_version = 18 : si64} {\n"
    )


def format_shape_chain(divisor):
    return format_onnx_shape(
        '%a = onnx.Constant"() {torch.onnx.value = dense<-7> : tensor<1xsi64>} : () -> V<[1],si64>',
        f"%b = torch.vtensor.literal(dense<{divisor}> : tensor<1xsi64>) : V<[1],si64>",
        '%q = onnx.Div"(%a, %b) : (V<[1],si64>, V<[1],si64>) -> V<[1],si64>',
        '%s = onnx.Concat"(%q, %b) {torch.onnx.axis = 0 : si64} : (V<[1],si64>, V<[1],si64>) -> V<[2],si64>',
    )


def test_a_chain_of_shape_ops_folds_to_the_value_that_onnx_defines(op_checker):
    program = parser.parse(to_generic(format_shape_chain(2)))
    edits = list(shape_ops.fold_shape_ops(op_checker, program))
    folded = to_generic(format_onnx_shape('%s = onnx.Constant"() {torch.onnx.value = dense<[-3, 2]> : tensor<2xsi64>} : () -> V<[2],si64>'))
    for chosen in (edits, edits[-1:]):
        assert to_generic(printer.to_text(repair.apply_edits(program, chosen, False, op_checker))) == folded


def test_folding_a_shape_op_leaves_a_producer_that_has_other_users(op_checker):
    text = format_onnx_shape(
        '%a = onnx.Constant"() {torch.onnx.value = dense<7> : tensor<1xsi64>} : () -> V<[1],si64>',
        '%q = onnx.Neg"(%a) : (V<[1],si64>) -> V<[1],si64>',
        '%n = onnx.Shape"(%q) : (V<[1],si64>) -> V<[1],si64>',
        '%s = onnx.Concat"(%q, %n) {torch.onnx.axis = 0 : si64} : (V<[1],si64>, V<[1],si64>) -> V<[2],si64>',
    )
    program = parser.parse(to_generic(text))
    _, of_shape, _ = shape_ops.fold_shape_ops(op_checker, program)
    folded = printer.to_text(repair.apply_edits(program, [of_shape], False, op_checker))
    assert "onnx.Neg" in folded and "onnx.Shape" not in folded and "dense<1>" in folded


@pytest.mark.parametrize(("subtracted", "is_allowed"), [(6, True), (0, False)])
def test_an_edit_must_not_change_a_shape_that_is_computed_for_a_later_op(subtracted, is_allowed, op_checker):
    text = format_onnx_shape(
        '%a = onnx.Constant"() {torch.onnx.value = dense<8> : tensor<1xsi64>} : () -> V<[1],si64>',
        '%b = onnx.Constant"() {torch.onnx.value = dense<6> : tensor<1xsi64>} : () -> V<[1],si64>',
        f'%c = onnx.Constant"() {{torch.onnx.value = dense<{subtracted}> : tensor<1xsi64>}} : () -> V<[1],si64>',
        '%n = onnx.Sub"(%a, %b) : (V<[1],si64>, V<[1],si64>) -> V<[1],si64>',
        '%s = onnx.ConstantOfShape"(%n) {torch.onnx.value = dense<0> : tensor<1xsi64>} : (V<[1],si64>) -> V<[2],si64>',
    )
    program = parser.parse(to_generic(text))
    _, old, new = (op.results[0] for op in program.ops if op.get("name") == '"onnx.Constant"')
    assert bool(repair.apply_edits(program, [lambda draft: draft.replace(old, new)], False, op_checker)) == is_allowed


def test_producers_of_a_diagnostic_op_are_cut_in_halving_groups():
    program = parser.parse(to_generic(build_op_chain(32, ["math.sin"]).replace("math.exp %v31", "math.cos %v31")))
    diagnostic_ops = [op for op in program.ops if op.name == "math.cos"]
    edited = [repair.apply_edits(program, [edit]) for edit in slices.drop_producer_subgraphs(program, diagnostic_ops)]
    assert [program.op_count - edited.op_count for edited in edited] == [16, 8, 4]
    assert [len(edited.functions[0].blocks[0].ops[-1].operands) for edited in edited] == [1, 1, 1]  # No producer is returned instead.


def test_a_producer_with_another_user_is_not_cut_with_a_group():
    text = build_op_chain(32).replace("return %v32 : f32", "return %v32, %v2 : f32, f32").replace("-> f32", "-> (f32, f32)")
    program = parser.parse(to_generic(text))
    first, second = (op for op in program.ops if op.name == "math.exp" and op.block.ops.index(op) < 2)
    groups = list(slices.drop_producer_subgraphs(program, [first.block.ops[-2]]))
    assert len(groups[0]) == 16 and all({first, second}.isdisjoint(group) for group in groups)


def test_a_shape_op_without_a_defined_value_is_not_folded(op_checker):
    assert not list(shape_ops.fold_shape_ops(op_checker, parser.parse(to_generic(format_shape_chain(0)))))


def test_a_small_resource_is_spelt_as_the_opt_tool_would_spell_it():
    text = format_constant("dense_resource<w>", "tensor<2xi8>") + '{-# dialect_resources: { builtin: { w: "0x010000000505" } } #-}'
    program = parser.parse(to_generic(text))
    inlined = printer.to_text(repair.apply_edits(program, PASSES["resources"].list_edits(program)))
    assert inlined == printer.to_text(parser.parse(to_generic(inlined))) and "dense<5>" in inlined


def test_as_text_a_function_that_is_called_gets_no_new_argument():
    text = CALLER + PRIVATE_SIN
    edited = [statements.apply_edits(text, [edit]) for edit in statements.cut_to_arguments_typed_by_definition(text)]
    assert edited and all("math.sin" in to_generic(item) for item in edited)


def test_as_text_a_result_whose_user_is_cut_too_becomes_no_argument():
    text = format_function(
        "%x: f32, %unused: i1", "f32", "%a = math.exp %x : f32", "%b = math.cos %a : f32", "%c = math.sin %b : f32", "return %c : f32"
    )
    edited = statements.apply_edits(text, list(statements.cut_to_arguments_typed_by_definition(text))[:2])
    assert edited == format_function("%x: f32, %unused: i1, %b: f32", "f32", "%c = math.sin %b : f32", "return %c : f32")


def test_a_list_that_is_cropped_to_one_element_is_spelt_as_the_opt_tool_would_spell_it(op_checker):
    program = parser.parse(to_generic(format_constant("dense<[[3, 4], [5, 6]]>", "tensor<2x2xi8>")))
    cropped = printer.to_text(repair.apply_edits(program, PASSES["unit-sizes"].list_edits(program), False, op_checker))
    assert cropped == printer.to_text(parser.parse(to_generic(cropped))) and "dense<3>" in cropped


def test_stale_edit_gives_no_program():
    def edit(draft):
        draft.get_cloned_value(program.functions[0].blocks[0].arguments[0]).type = "f16"
        raise StaleEditError

    program = parser.parse(to_generic(format_unary("math.sin")))
    assert repair.apply_edits(program, [edit]) is None


def test_passes_can_be_listed_chosen_and_skipped():
    assert set(PASSES) < {line.split()[0] for line in run_mreduce("passes").stdout.splitlines()}

    def reduced(*flags):
        return run_mreduce("-", "-o", "-", "--test", "grep -q math.sin $1", *flags, input=EXP_SIN.replace("@f", "@model")).stdout

    renamed, cut = reduced("--passes", "names"), reduced("--skip-passes", "names")
    assert "math.exp" in renamed and "@model" not in renamed
    assert "math.exp" not in cut and "@model" in cut


def test_data_in_a_resource_becomes_a_splat_at_rank_0():
    assert (
        size_variables.resize_attribute_data("dense_resource<c> : tensor<4xf32>", "dense_resource<c> : tensor<f32>")
        == "dense<1.000000e+00> : tensor<f32>"
    )
