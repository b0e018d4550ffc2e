"""An attached file is data: it chooses passes, but no program to start and no file to write."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
import reducer
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from interestingness.platforms import get_platform

from support import ILLEGAL_PROGRAM, SCRIPTS, build_op_chain, load_json, resolve_native, run, run_mreduce, run_opt, write_script

LEGALITY = "--iree-verify-input-legality"
CPU = "--iree-hal-target-backends=llvm-cpu"
pytestmark = pytest.mark.skipif(not get_platform().can_sandbox(), reason="this system has no Landlock")


@pytest.fixture
def marker(tmp_path, monkeypatch):
    """Puts a program `marker` on PATH. Returns the file that it makes."""
    (tmp_path / "bin").mkdir()
    write_script(tmp_path / "bin/marker", f"echo >> {tmp_path}/ran")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    return tmp_path / "ran"


PIECES = [
    "marker",
    "|",
    "|&",
    "&&",
    "||",
    ";",
    "&",
    "$(marker)",
    "`marker`",
    "$1",
    "$@",
    "<",
    ">",
    "x",
    " ",
    "--flag=",
    "'",
    '"',
    "#",
    "sh -c",
]
QUOTINGS = [
    shlex.quote,
    lambda text: '"' + text.replace('"', '\\"') + '"',
    lambda text: "".join(f"\\{character}" for character in text),
]


def join_as_one_word(parts):
    """At the start of a word, lit takes a backslash for itself."""
    argument = "".join(parts)
    return f"x{argument}" if argument.startswith("\\") else argument


QUOTED_PIECE = st.builds(lambda subgraph, quoting: quoting(subgraph), st.sampled_from(PIECES), st.sampled_from(QUOTINGS))
WORDS = st.lists(st.lists(QUOTED_PIECE, min_size=1, max_size=3).map(join_as_one_word), min_size=1, max_size=5)
ENDINGS = st.sampled_from(["", "| marker", "&& marker", "; marker", "2>&1 | marker %s", "|| marker"])


@settings(max_examples=15, suppress_health_check=list(HealthCheck))
@given(arguments=WORDS, ending=ENDINGS)
@pytest.mark.slow
def test_only_the_opt_tool_starts_and_it_gets_what_lit_would_give_it(arguments, ending, marker, tmp_path):
    # The sandbox lets the tool write no log, so it prints a checksum of its arguments.
    log = """case $1 in *.mlir) echo "arguments $(printf '%s\\0' "${@:2}" | cksum)" ;; esac"""
    write_script(tmp_path / "bin/logging-opt", f"""[ "$1" = --help-hidden ] && echo '  --mlir-timing'\n{log}""")
    Path("lit.cfg").write_text("import lit.formats\nconfig.test_format = lit.formats.ShTest()\nconfig.suffixes = ['.mlir']")
    Path("in.mlir").write_text(f"// RUN: logging-opt %s {' '.join(arguments)}\n{build_op_chain(1)}")
    by_lit = re.search(r"arguments \d+ \d+", run(SCRIPTS / "lit", "-aj1", "in.mlir", check=True).stdout).group()
    Path("in.mlir").write_text(f"// RUN: logging-opt %s {' '.join(arguments)} {ending}\n{build_op_chain(1)}")
    with pytest.raises(reducer.NotReproducedError, match=f"(?s)the command succeeds.*{by_lit}"):
        reducer.reduce("in.mlir", opt="iree-opt", jobs=1)
    assert not marker.exists()


def test_checks_starts_no_quoted_program(marker):
    Path("in.mlir").write_text(f"// RUN: iree-opt %s '&&' marker | FileCheck %s\n{build_op_chain(1)}")
    assert "Too many positional arguments" in run_mreduce("checks", "in.mlir", status=1).stderr
    assert not marker.exists()


def test_a_program_that_is_only_named_like_a_compiler_is_not_asked_anything(marker):
    os.rename(marker.parent / "bin/marker", marker.parent / "bin/pip-compile")
    Path("in.mlir").write_text(f"// RUN: pip-compile %s\n{build_op_chain(1)}")
    run_mreduce("in.mlir", status=2)
    assert not marker.exists()


def get_command(flags, input="in.mlir"):
    """The flags that mreduce runs for a RUN line, and what it says."""
    Path(input).write_text(f"// RUN: iree-opt %s {flags} {LEGALITY}\n{ILLEGAL_PROGRAM}")
    stderr = run_mreduce(input, "--passes", "cut", "-o", "out.mlir", "--json", "out.json", "--lit", "lit.mlir").stderr
    return load_json("out.json")["command"][2:-1], stderr


def test_what_is_harmless_is_run_whatever_its_name(marker):
    os.rename(marker.parent / "bin/marker", marker.parent / "bin/local")
    flags = [
        "--iree-hal-prune-executables",
        "--iree-stream-materialize-copy-on-write",
        "--iree-stream-verify-lowering-to-cmd",
        "--verify-each=true",
    ]
    flags += ["--iree-hal-preprocess-executables-with-pipeline=pipeline=builtin.module(cse)", "--iree-llvmcpu-target-abi=lp64"]
    assert get_command(shlex.join(flags))[0] == flags and not marker.exists()


@pytest.mark.slow
def test_a_word_that_happens_to_be_a_program_stays(marker):
    os.rename(marker.parent / "bin/marker", marker.parent / "bin/host")
    Path("in.mlir").write_text(
        f"// RUN: iree-compile %s {CPU} --iree-llvmcpu-target-cpu=host -o %t\n{build_op_chain(3, ['math.log10']).replace('f32', 'tensor<8xf32>')}"
    )
    stderr = run_mreduce("in.mlir", "--passes", "cut").stderr
    assert "log10f" in stderr and "target-cpu=host" in stderr and "left out" not in stderr and not marker.exists()


@pytest.mark.parametrize(
    "flag",
    [
        "--log-actions-to={victim}",
        "--log-actions-to {victim}",
        "--log-actions-to=" + "../" * 40 + "{victim}",
        "-o ../victim",
        "-o ../new-victim",
        "-o link-to-victim",
        "--mlir-pass-pipeline-crash-reproducer=../victim",
        "--iree-hal-dump-executable-files-to=..",
        "@flags.txt",
        "--load-pass-plugin=x.so",
        "--iree-llvmcpu-embedded-linker-path='$(mar\"\"ker)'",
    ],
)
@pytest.mark.slow
def test_a_program_or_an_output_is_left_out_and_not_repeated(flag, marker):
    victim = Path("../victim").resolve()
    victim.write_text("mine")
    Path("link-to-victim").symlink_to(victim)
    Path("flags.txt").write_text(f"--log-actions-to={victim}")
    command, stderr = get_command(flag.format(victim=victim))
    assert command == [] and "left out" in stderr and victim.read_text() == "mine"
    assert "victim" not in Path("lit.mlir").read_text() + stderr.rpartition("reproduce")[2]
    assert not marker.exists() and not Path("../new-victim").exists()


def test_only_plain_variables_are_set():
    Path("in.mlir").write_text(f"// RUN: env LD_PRELOAD=x.so A=1 iree-opt %s {LEGALITY}\n{ILLEGAL_PROGRAM}")
    assert "left out 'LD_PRELOAD=x.so'" in run_mreduce("in.mlir", "--passes", "cut", "--json", "out.json").stderr
    assert load_json("out.json")["command"] == ["env", "A=1", "iree-opt", "{}", LEGALITY]


def test_beside_a_test_in_another_directory_a_file_is_read_but_not_written():
    Path("../my tests").mkdir()
    Path("../my tests/spec.mlir").write_text("module attributes {transform.with_named_sequence} {}")
    command, stderr = get_command(
        "--iree-preprocessing-transform-spec-filename=%S/../x --irdl-file=%S/spec.mlir -o %S/spec.mlir", "../my tests/in.mlir"
    )
    assert command == ["--irdl-file=../my tests/spec.mlir"] and "left out" in stderr


@pytest.mark.parametrize("form", ["footer", "log", "beside"])
@pytest.mark.slow
def test_an_attached_pipeline_writes_nowhere(form):
    victim = Path("victim").resolve()
    victim.write_text("mine")
    step, failing = f"snapshot-op-locations{{filename={victim}}}", LEGALITY[2:]
    module = run_opt(ILLEGAL_PROGRAM)
    texts = {
        "footer": f'{module}{{-# external_resources: {{ mlir_reproducer: {{ pipeline: "builtin.module({step}, {failing})" }} }} #-}}',
        "log": "".join(f"// -----// IR Dump Before A: {name} //----- //\n{module}" for name in (failing, step)),
        "beside": f"// RUN: iree-opt %s --log-actions-to=%S/victim --{failing}\n{module}",
    }
    Path("in.mlir").write_text(texts[form])
    stderr = run_mreduce("in.mlir", "--opt", "iree-opt", "--passes", "cut").stderr
    assert victim.read_text() == "mine" and ("left out" in stderr) == (form != "beside")


TRANSFORM = """// RUN: iree-opt %s --transform-interpreter
module attributes {transform.with_named_sequence} {
  hal.executable private @payload {}
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %0 = transform.structured.match ops{["hal.executable"]} in %root : (!transform.any_op) -> !transform.any_op
    %1 = transform.apply_registered_pass PASS to %0 : (!transform.any_op) -> !transform.any_op
    transform.yield
  }
}"""


@pytest.mark.parametrize("attempt", ["start", "write"])
def test_a_pass_that_the_ir_itself_names_is_stopped(attempt, marker):
    passes = {
        "start": '"iree-hal-preprocess-executables-with-tool" with options = {"command" = "marker"}',
        "write": f'"snapshot-op-locations" with options = {{"filename" = "{marker}"}}',
    }
    Path("in.mlir").write_text(TRANSFORM.replace("PASS", passes[attempt]))
    assert "may not start other programs or write your files" in run_mreduce("in.mlir", status=2).stderr and not marker.exists()
    run(resolve_native("iree-opt"), "in.mlir", "--transform-interpreter")
    assert marker.exists()


@pytest.mark.parametrize(
    "flags",
    [
        f"iree-compile %s {CPU} --iree-llvmcpu-embedded-linker-path=marker",
        f"iree-compile %s {CPU} --iree-hal-preprocess-executables-with=marker",
        "iree-opt %s --snapshot-op-locations=filename=../victim",
    ],
)
def test_a_flag_that_starts_a_program_or_writes_a_file_is_denied(flags, marker):
    Path("../victim").write_text("mine")
    Path("in.mlir").write_text(f"// RUN: {flags}\n{build_op_chain(1).replace('f32', 'tensor<8xf32>')}")
    assert "If you trust it" in run_mreduce("in.mlir", status=2).stderr
    assert not marker.exists() and Path("../victim").read_text() == "mine"


def test_the_linker_of_a_cmake_tree_may_start():
    libraries = Path(resolve_native("iree-compile")).parent
    for directory, name, source in (("tools", "iree-compile", "iree-compile"), ("llvm-project/bin", "lld", "iree-lld")):
        Path("../build", directory).mkdir(parents=True)
        shutil.copy(libraries / source, Path("../build", directory, name))
    build = Path("../build").resolve()
    env = {**os.environ, "LD_LIBRARY_PATH": str(libraries), "PATH": f"{build}/tools:{build}/llvm-project/bin:/usr/bin"}
    flags = f"{CPU} --iree-llvmcpu-target-cpu=generic -o /dev/null"
    Path("in.mlir").write_text(f"// RUN: iree-compile %s {flags}\n{build_op_chain(1).replace('f32', 'tensor<8xf32>')}")
    assert "the command succeeds" in run_mreduce("in.mlir", env=env, status=1).stderr


def test_without_a_sandbox_the_command_is_refused_and_can_be_typed(monkeypatch):
    monkeypatch.setenv("MREDUCE_PLATFORM", "portable")
    Path("in.mlir").write_text(f"// RUN: iree-opt %s {LEGALITY}\n{ILLEGAL_PROGRAM}")
    error = run_mreduce("in.mlir", status=2).stderr
    assert "no sandbox" in error
    run_mreduce("in.mlir", "--passes", "cut", *shlex.split(error.splitlines()[-1]))
