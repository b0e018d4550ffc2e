"""Parsing and printing change nothing that the real opt tool can see."""

from pathlib import Path

import networkx
import pytest
from reducer.ir import graph, parser, pipeline, printer, reproducer_metadata
from reducer.ir.syntax import LimitError, ParseError
from reducer.session import blobs

from support import INDEX, STFT, WHILE, to_generic

SAMPLES = {
    "blocks, and a use before its definition": """
        func.func @f(%c: i1, %x: i32) -> i32 {
          cf.br ^late
        ^early(%a: i32, %b: i32):
          %sum = arith.addi %a, %one : i32
          cf.cond_br %c, ^early(%sum, %b : i32, i32), ^end
        ^late:
          %one = arith.constant 1 : i32
          cf.br ^early(%x, %one : i32, i32)
        ^end:
          return %sum : i32
        }""",
    "names that repeat across regions": """
        func.func @f(%c: i1, %x: f32) -> f32 {
          %r:2 = scf.if %c -> (f32, f32) {
            %0 = math.exp %x : f32
            scf.yield %0, %x : f32, f32
          } else {
            %0 = math.sin %x : f32
            scf.yield %x, %0 : f32, f32
          }
          return %r#1 : f32
        }""",
    "strings that look like syntax": r"""
        func.func private @"a \22b\22 -> {c}"(() -> (), (i1) -> (() -> i1)) attributes {
          "x = y" = "}) loc(\"z\") // #map %0", unit, set = affine_set<(d0) : (d0 - 1 >= 0)>, ü = "" }""".replace("ü", '"ü"'),
    "aliases and locations": """
        #map = affine_map<(d0) -> (d0 floordiv 2)>
        !pair = tuple<i1, memref<4xf32, #map>>
        #here = loc("model.py":3:1)
        func.func @f(%x: !pair loc(#here)) {
          return loc(fused<#map>[callsite("inner"(#here) at "outer.py":1:1), "other"])
        }""",
    "resources and a reproducer": """
        util.global @w = dense_resource<w> : tensor<2xi8>
        {-# dialect_resources: { builtin: { w: "0x010000000102" } },
            external_resources: { mlir_reproducer: { pipeline: "builtin.module(cse)", verify_each: true } } #-}""",
    "an empty module": "module @empty attributes {a.b = distinct[0]<1 : i8>} {}",
    **{case.name: case.input.read_text() for case in (INDEX, STFT, WHILE)},
}


@pytest.mark.parametrize("name", SAMPLES)
def test_round_trip(name):
    before = to_generic(SAMPLES[name], "--mlir-print-debuginfo")
    printed = printer.to_text(parser.parse(before), locations=True)
    assert to_generic(printed, "--mlir-print-debuginfo") == before


def test_the_graph_has_values_nesting_and_symbols():
    program = parser.parse(
        to_generic("""
        func.func private @g(%x: f32) -> f32 { %0 = math.sin %x : f32  return %0 : f32 }
        func.func private @unused() { return }
        func.func @f(%x: f32) -> f32 {
          %0 = math.exp %x : f32
          %1 = math.cos %x : f32
          %2 = call @g(%0) : (f32) -> f32
          return %2 : f32
        }""")
    )
    call = next(op for op in program.ops if op.name == "func.call")
    needed = {call, *networkx.ancestors(graph.build_dependency_graph(program), call)}
    assert sorted(op.symbol or op.name for op in needed) == ["func.call", "func.return", "g", "math.exp", "math.sin"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('\n"a.b"(%0) : (i1) -> ()', "%0 is never defined"),
        ('"a.b"() ({\n"a.c"()[^x] : () -> ()\n}) : () -> ()', "line 3: the block \\^x is never defined"),
        ('%0 = "a.b"() : () -> ()', "names 1 results but has 0"),
        ("func.func @f()", "expected an op in generic form"),
    ],
)
def test_parse_error_names_cause_and_line(text, message):
    with pytest.raises(ParseError, match=message):
        parser.parse(text)


def test_limits_raise_limit_error(monkeypatch):
    with pytest.raises(LimitError, match="nest"):
        parser.parse('"a.b"() ({\n' * 100_000)
    monkeypatch.setattr(parser, "MAX_OPS", 10)
    with pytest.raises(LimitError, match="more than 10 ops"):
        parser.parse('"a.b"() : () -> ()\n' * 11)


@pytest.mark.parametrize("chunk", [700, 1500, 1 << 22])
def test_blobs_round_trip_through_disk(chunk, monkeypatch):
    monkeypatch.setattr(blobs, "CHUNK_BYTES", chunk)
    text = "".join(f'w{n}: "0x{n:02X}{"A7" * 3000}",\n' for n in (1, 2, 1)) + '"0x12"'
    Path("in").write_text(text)
    store = blobs.BlobStore(Path.cwd())
    short = store.read_text(Path("in"))
    store.write_text(short, Path("out"))
    assert len(short) < 200 and Path("out").read_text() == text


def test_pipeline_round_trips():
    text = "builtin.module(a{x=1 y={p,q} z='a, b'}, func.func(b, c), d)"
    passes = pipeline.parse(text)
    assert [(pipeline_pass.name, len(pipeline_pass.anchors)) for pipeline_pass in passes] == [("a", 1), ("b", 2), ("c", 2), ("d", 1)]
    assert passes[0].options == ("x=1", "y={p,q}", "z='a, b'")
    assert pipeline.to_text(passes) == text
    assert reproducer_metadata.get_pipeline(reproducer_metadata.with_pipeline({}, passes)) == passes
