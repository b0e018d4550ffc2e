"""Any edits of any pass, on generated programs, keep SSA and signatures well formed."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reducer.edits import repair
from reducer.ir import parser, printer
from reducer.passes import registry
from reducer.passes.base import ParametricEdit, Strategy

from support import to_generic

TYPES = ["f32", "tensor<6xf32>"]
# These may propose IR that the verifier then refuses.
SPECULATIVE = {"attributes", "operands"}
# The generated programs seldom or never give these anything to do.
NOT_GENERATED = {"axes", "extract",
    "annotations", "details", "else", "locations", "modules", "pipeline", "pipeline-options",
    "resources", "splats", "static-sizes", "unit-loops", "weights",
}  # fmt: skip
PASSES = [p for p in (*registry.CUTS, *registry.SIMPLIFICATIONS, *registry.SHAPES) if p.name not in SPECULATIVE]


ID = "affine_map<(d0) -> (d0)>"
TORCH = "!torch.vtensor<[{}],f32>"


@st.composite
def torch_programs(draw):
    values, lines = [("%x", (4, 6)), ("%y", (6, 4))], ["%one = torch.constant.int 1", "%zero = torch.constant.int 0"]

    def format_type(shape):
        return TORCH.format(",".join(map(str, shape)))

    for number in range(draw(st.integers(1, 6))):
        (x, shape), name = draw(st.sampled_from(values)), f"%v{number}"
        y = draw(st.sampled_from([other for other, other_shape in values if other_shape == shape]))
        t, kind, result = format_type(shape), draw(st.sampled_from(["tanh", "add", "view", "cat", "literal"])), shape
        if kind == "tanh":
            line = f"torch.aten.tanh {x} : {t} -> {t}"
        elif kind == "add":
            line = f"torch.aten.add.Tensor {x}, {y}, %one : {t}, {t}, !torch.int -> {t}"
        elif kind == "literal":
            line = f"torch.vtensor.literal(dense<2.0> : tensor<{shape[0]}x{shape[1]}xf32>) : {t}"
        elif kind == "view":
            result = shape[::-1]
            lines += [f"{name}_{axis} = torch.constant.int {size}" for axis, size in enumerate(result)]
            lines.append(f"{name}_l = torch.prim.ListConstruct {name}_0, {name}_1 : (!torch.int, !torch.int) -> !torch.list<int>")
            line = f"torch.aten.view {x}, {name}_l : {t}, !torch.list<int> -> {format_type(result)}"
        else:
            result = (2 * shape[0], shape[1])
            lines.append(f"{name}_l = torch.prim.ListConstruct {x}, {y} : ({t}, {t}) -> !torch.list<vtensor>")
            line = f"torch.aten.cat {name}_l, %zero : !torch.list<vtensor>, !torch.int -> {format_type(result)}"
        lines.append(f"{name} = {line}")
        values.append((name, result))
    last, body = format_type(values[-1][1]), "\n".join(lines)
    return (
        f"func.func @entry(%x: {format_type((4, 6))}, %y: {format_type((6, 4))}) -> {last} {{\n{body}\nreturn {values[-1][0]} : {last}\n}}"
    )


@st.composite
def branching_programs(draw):
    count, blocks = draw(st.integers(2, 5)), []
    for number in range(count):
        # Each block is reached from the one before, and may also jump anywhere.
        onward, other = f"^b{number + 1}(%y{number} : f32)", f"^b{draw(st.integers(0, count))}(%x{number} : f32)"
        end = draw(st.sampled_from([f"cf.br {onward}", f"cf.cond_br %c, {onward}, {other}", f"cf.cond_br %c, {other}, {onward}"]))
        blocks.append(f"^b{number}(%x{number}: f32):\n%y{number} = arith.addf %x{number}, %s : f32\n{end}\n")
    return f"func.func @entry(%s: f32, %c: i1) -> f32 {{\ncf.br ^b0(%s : f32)\n{''.join(blocks)}^b{count}(%z: f32):\nreturn %z : f32\n}}"


@st.composite
def programs(draw):
    names = (f"%v{number}" for number in itertools.count())

    def pick(values, type):
        return draw(st.sampled_from([name for name, value_type in values if value_type == type]))

    def body(values, depth, calls):
        lines = []
        for _ in range(draw(st.integers(1, 4))):
            name, type = next(names), draw(st.sampled_from(TYPES))
            kind = draw(
                st.sampled_from(["unary", "binary", "constant", "generic", "named", *["call"] * calls, *["for", "if"] * bool(depth)])
            )
            x = pick(values, type)
            if kind == "unary":
                line = f"math.exp {x} : {type}"
            elif kind == "binary":
                line = f"arith.addf {x}, {pick(values, type)} : {type}"
            elif kind == "constant":
                line = f"arith.constant {'2.0' if type == 'f32' else 'dense<2.0>'} : {type}"
            elif kind in ("generic", "named"):
                type, a, b, out = TYPES[1], next(names), next(names), next(names)
                operands = f"ins({pick(values, type)}, {pick(values, type)} : {type}, {type}) outs({pick(values, type)} : {type})"
                line = f"linalg.copy ins({pick(values, type)} : {type}) outs({pick(values, type)} : {type}) -> {type}"
                if kind == "generic":
                    inner = [(a, "f32"), (b, "f32"), (out, "f32"), ("%s", "f32")]
                    line = f"""linalg.generic {{indexing_maps = [{ID}, {ID}, {ID}], iterator_types = ["parallel"]}} {operands} {{
                      ^bb0({a}: f32, {b}: f32, {out}: f32):
                      {name}_ = arith.mulf {pick(inner, "f32")}, {pick(inner, "f32")} : f32
                      linalg.yield {name}_ : f32
                    }} -> {type}"""
            elif kind == "call":
                type = TYPES[0]
                line = f"func.call @callee({pick(values, TYPES[0])}, {pick(values, TYPES[1])}) : ({', '.join(TYPES)}) -> {type}"
            elif kind == "for":
                carried = next(names)
                inner = region([*values, (carried, type)], depth, calls, type)
                line = f"scf.for {next(names)} = %n to %n step %n iter_args({carried} = {x}) -> {type} {inner}"
            else:
                line = f"scf.if %c -> {type} {region(values, depth, calls, type)} else {region(values, depth, calls, type)}"
            lines.append(f"{name} = {line}")
            values.append((name, type))
        return "\n".join(lines)

    def region(outer, depth, calls, type):
        values = list(outer)
        return f"{{\n{body(values, depth - 1, calls)}\nscf.yield {pick(values, type)} : {type}\n}}"

    callee_arguments, entry = ([("%s", TYPES[0]), ("%t", TYPES[1])] for _ in range(2))
    return f"""
        func.func private @callee(%s: f32 {{a.b}}, %t: tensor<6xf32>) -> f32 {{
          {body(callee_arguments, 0, False)}
          return {pick(callee_arguments, "f32")} : f32
        }}
        func.func @entry(%s: f32, %t: tensor<6xf32> {{a.b}}, %n: index, %c: i1) -> (f32 {{a.b}}, tensor<6xf32>) {{
          {body(entry, 2, True)}
          return {pick(entry, TYPES[0])}, {pick(entry, TYPES[1])} : {", ".join(TYPES)}
        }}"""


def edit_at_random(text, keep_signatures, data, applied):
    """Applies up to six batches of edits, checks each outcome, and adds the passes to `applied`."""
    program, printed = parser.parse(to_generic(text)), []

    def apply(chosen, edits):
        edits = [e.create_edit(e.values[0]) if isinstance(e, ParametricEdit) and e.values else e for e in edits]
        before = printer.to_text(program)
        edited = repair.apply_edits(program, [e for e in edits if not isinstance(e, ParametricEdit)], keep_signatures) or program
        assert printer.to_text(program) == before, f"{chosen.name} changed its input"
        if printer.to_text(edited) != before:
            applied.add(chosen.name)
        printed.append(f"// after {chosen.name}\n{printer.to_text(edited)}")
        return edited

    for _ in range(6):
        offers = [(p, edits) for p in PASSES if (edits := list(p.list_edits(program)))]
        if not offers:
            break
        for offered, edits in offers:  # A pass that seldom has an edit is not left to chance.
            if offered.name not in applied:
                apply(offered, edits[:1])
        chosen, edits = data.draw(st.sampled_from(offers))
        start = data.draw(st.integers(0, len(edits) - 1))
        count = 1 if chosen.strategy is Strategy.ONE_BY_ONE else data.draw(st.integers(1, len(edits)))
        program = apply(chosen, edits[start : start + count])
    assert to_generic("// -----\n".join(printed), "--split-input-file").count("// -----") == max(0, len(printed) - 1)


# Few random programs have the shape that these passes need, so every run also edits this one.
RARE_SHAPES = """
func.func @entry(%x: !torch.vtensor<[4,6],f32>, %y: !torch.vtensor<[4,6],f32>) -> !torch.vtensor<[24],f32> {
  %n = torch.constant.int 24
  %list = torch.prim.ListConstruct %n : (!torch.int) -> !torch.list<int>
  %0 = torch.aten.mul.Tensor %x, %y : !torch.vtensor<[4,6],f32>, !torch.vtensor<[4,6],f32> -> !torch.vtensor<[4,6],f32>
  %1 = torch.aten.tanh %0 : !torch.vtensor<[4,6],f32> -> !torch.vtensor<[4,6],f32>
  %2 = torch.aten.view %1, %list : !torch.vtensor<[4,6],f32>, !torch.list<int> -> !torch.vtensor<[24],f32>
  return %2 : !torch.vtensor<[24],f32>
}"""
CAPTURED_VALUE = """
func.func @entry(%x: tensor<4xf32>, %scale: f32) -> tensor<4xf32> {
  %0 = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]} outs(%x : tensor<4xf32>) {
  ^bb0(%element: f32):
    %1 = arith.mulf %element, %scale : f32
    linalg.yield %1 : f32
  } -> tensor<4xf32>
  return %0 : tensor<4xf32>
}"""


@pytest.mark.slow
def test_edits_give_valid_ir_and_each_pass_applies():
    applied = set()
    fixed = [(st.just(text), 1) for text in (RARE_SHAPES, CAPTURED_VALUE)]
    for texts, examples in [(programs(), 45), (torch_programs(), 45), (branching_programs(), 45), *fixed]:

        @settings(max_examples=examples)
        @given(texts, st.booleans(), st.data())
        def check(text, keep_signatures, data):
            edit_at_random(text, keep_signatures, data, applied)

        check()
    assert {program_pass.name for program_pass in PASSES} - applied <= NOT_GENERATED
