"""Our own parsers take any text: they answer or refuse, with no traceback and no hang.

Set MREDUCE_FUZZ to a larger number of examples for a longer run.
"""

import contextlib
import os
import re
import shlex
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from interestingness.commands import shell
from interestingness.errors import UsageError
from interestingness.execution.process import Run
from reducer.compiler import diagnostics, logs
from reducer.inputs import source
from reducer.ir import parser, pipeline, printer
from reducer.ir.syntax import ParseError
from reducer.oracles.numeric import arguments
from reducer.passes import text as text_passes
from reducer.session.blobs import BlobStore

from support import to_generic
from test_parser import SAMPLES

fuzz = settings(max_examples=int(os.environ.get("MREDUCE_FUZZ", 300)))
PIECES = [*"(){}[]<>\"'\\,:=%^#!@ \n\0|&;$`x1-é", "->", " loc(", "{-#", "#-}", "```", "> ", "// -----\n", "9" * 5000]
PROGRAMS = [to_generic(text, "--mlir-print-debuginfo") for text in SAMPLES.values() if len(text) < 1000]


@st.composite
def corrupt_text(draw, *texts):
    text = draw(st.sampled_from(texts))
    for _ in range(draw(st.integers(1, 4))):
        start, other = (draw(st.integers(0, len(text))) for _ in range(2))
        new = draw(st.sampled_from(["", text[other : other + 30], *PIECES]))
        text = text[:start] + new + text[start + draw(st.sampled_from([0, 1, 7, len(text)])) :]
    return text


@fuzz
@given(corrupt_text(*PROGRAMS))
def test_ir_is_refused_or_keeps_its_ops(text):
    try:
        program = parser.parse(text)
    except ParseError as error:
        assert str(error).startswith("line ")
    else:
        heads = re.findall(r'(?m)^(?:%[^="]*= )?"(.*?)"\(', printer.to_text(program))
        assert heads == [op.name for op in program.ops]


@fuzz
@given(corrupt_text(*PROGRAMS))
def test_text_passes_only_remove(text):
    for spans in text_passes.PASSES.values():
        assert all(0 <= start < end <= len(text) for start, end in spans(text))


@fuzz
@given(corrupt_text("builtin.module(a{x=1 y={p,q} z='a, b'}, func.func(b, c), d)"))
def test_pipeline_parser_round_trips_or_rejects(text):
    with contextlib.suppress(ParseError):
        passes = pipeline.parse(text)
        assert pipeline.parse(pipeline.to_text(passes)) == passes


ARGUMENTS = st.lists(st.text("ab {}|&;<>()'\"$#=é\n\\", min_size=1), max_size=4)


@fuzz
@given(st.lists(st.tuples(ARGUMENTS, st.sampled_from(["", " 2>&1", " >f"]), st.sampled_from(["|", "&&", ";", "|&"])), max_size=3))
def test_shell_lines_give_back_the_words_that_were_quoted(stages):
    line = "".join(f"{shlex.join(['run', *arguments])}{redirect} {then} " for arguments, redirect, then in stages) + "true"
    actual = [
        ([argument.value for argument in command.words], len(command.redirects), command.next_operator)
        for command in shell.parse_commands(line)
    ]
    assert actual == [*((["run", *arguments], bool(redirect), then) for arguments, redirect, then in stages), (["true"], 0, "")]


def test_substitutions_hold_commands_and_here_documents_do_not():
    commands = shell.parse_commands('cat <<END\nfake > /x\nEND\necho "$(real-opt {} > out)"')
    assert [command.words[0].value for command in commands] == ["cat", "echo", "real-opt"]
    assert [target.value for command in commands for _, target in command.redirects] == ["out"]


@fuzz
@given(corrupt_text("2x2xf32=[1 2][3 4]", "3xi8=1", "bf16=2.5", "-7"))
def test_tensor_parser_accepts_or_rejects(text):
    with contextlib.suppress(UsageError):
        assert len(arguments.parse_tensor_specs([text], "--input")) == 1


@fuzz
@given(
    corrupt_text(
        "x.mlir:1:2: error: failed to legalize operation 'a.b': %0 = \"a.b\"() : () -> i1\nStack dump:\n #0 0x1f a::b<c>(int) d.cpp:1:2\n1  lib.so 0x2f e + 3\n==1==ERROR: AddressSanitizer: SEGV on unknown address"
    )
)
@pytest.mark.slow
def test_a_failure_matches_the_run_that_it_was_learned_from(output):
    run = Run(1, output, 0)
    failure = diagnostics.classify_run(run)
    assert failure is None or failure.matches(run)


LOG = f"// -----// IR Dump After A (a) //----- //\n{PROGRAMS[1]}\n// -----// IR Dump After B Failed: b{{x=1}} //----- //\n{PROGRAMS[0]}"


@fuzz
@given(
    corrupt_text(LOG, f"> ```mlir\n> {PROGRAMS[0]}\n> ```", f"// RUN: not iree-opt %s \\\n// RUN: --cse\n{PROGRAMS[1]}"),
    st.sampled_from([b"", b"", b"\x1f\x8b", b"PK\x03\x04", b"BZh", b"\xfd7zXZ", b"\xff\xfe", b"ML\xefR"]),
)
def test_loader_accepts_or_rejects_any_file(text, magic):
    with tempfile.TemporaryDirectory() as name, contextlib.suppress(UsageError):
        directory = Path(name)
        (directory / "in").write_bytes(magic + text.encode())
        store = BlobStore(directory)
        loaded = source.load_source(str(directory / "in"), store)
        assert loaded.extracted_texts or loaded.original.producer or loaded.log
        if loaded.log:
            log = logs.Log(loaded.log, store)
            assert all(log.read_root_op_name_and_symbol(dump)[0] and "".join(log.read_ir_and_messages(dump)) in text for dump in log.dumps)
