"""What counts as the same failure."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from interestingness.commands.command import SYMBOLIZER_MARKUP_VARIABLE
from interestingness.execution.process import Run
from interestingness.failures import classification, crash, frames
from reducer.compiler import diagnostics

from support import UNIQUE, WHILE, build_op_chain, count_ops, load_json, resolve_native, run, run_mreduce, write_script


def create_trace_run(*functions, status=-signal.SIGSEGV, before=""):
    names = ["llvm::sys::PrintStackTrace(int) S.cpp:0:0", "(/lib/libc.so.6+0x3c050)", *(f"{name}(int) F.cpp:1:2" for name in functions)]
    lines = [f" #{n} 0x00007f{abs(hash(name)) % 4096:03x} {name}" for n, name in enumerate(names)]
    return Run(status, before + "Stack dump:\n" + "\n".join(lines), 0)


def create_error_run(text, status=1):
    return Run(status, f"/some/where/input.mlir:3:8: error: {text}\n", 0)


def create_sanitizer_run(header, *functions):
    return Run(1, "\n".join([header, *(f"    #{n} 0x5{n}f in {name} /src/f.cc:{n}:1" for n, name in enumerate(functions))]), 0)


def create_illegal_op_run(operator, type):
    return create_error_run(
        f'failed to legalize operation \'torch.operator\': %3 = "torch.operator"(%1) <{{name = "{operator}"}}> : ({type}) -> {type}'
    )


ASAN = "==7==ERROR: AddressSanitizer: heap-use-after-free on address 0x60 at pc 0x51\nREAD of size 8 at 0x60"
TSAN = "WARNING: ThreadSanitizer: data race (pid=7)\n  Write of size 4 at 0x7b by thread T1:"
MSAN = "==7==WARNING: MemorySanitizer: use-of-uninitialized-value"
UBSAN = "/src/fold.cpp:12:5: runtime error: signed integer overflow: 2147483647 + 1 cannot be represented in type 'int'"
ASSERTION = "opt: F.cpp:9: void f(): Assertion `{}' failed.\n"

CAST = "opt: Casting.h:566: decltype(auto) llvm::cast(const From &) [To = {}]: Assertion `isa<To>(Val)' failed.\n"
DETECTED = "in.mlir:1:1: error: Failures have been detected while processing an MLIR pass pipeline\n"
BROKEN = "{}\n  %{} = add i32 %a, 1\nin function f\nLLVM ERROR: Broken function found, compilation aborted!\n"
THROWN = "terminate called after throwing an instance of 'std::runtime_error'\n  what():  {}\n"
LEAK = "\n==7==ERROR: LeakSanitizer: detected memory leaks\n    #0 0x5f in malloc /f.cc:1:1\n    #1 0x6f in parse /f.cc:2:1"
TOO_BIG = "==7==ERROR: AddressSanitizer: requested allocation size {} exceeds maximum supported size"


def create_failed_cast_run(caller, line):
    rows = [
        "llvm::sys::PrintStackTrace(int) S.cpp:0:0",
        "(/lib/libc.so.6+0x42520)",
        "_nl_load_domain ./intl/./intl/loadmsgcat.c:1177:9",
        "decltype(auto) llvm::cast<A, B>(B const&) /s/Casting.h:566:3",
        f"{caller}() /s/F.cpp:{line}:1",
    ]
    return Run(-6, CAST.format("A") + "".join(f"#{n} 0x{len(text):x}{line} {text}\n" for n, text in enumerate(rows)), 0)


def create_macos_run(*distances):
    rows = [
        ("libIREE.dylib", "ireeRunLld", 10),
        ("libsystem_platform.dylib", "_sigtramp", 56),
        *(("libIREE.dylib", "ireeOptRunMain", n) for n in distances),
    ]
    return Run(-11, "Stack dump:\n" + "".join(f"{i}  {m} 0x{n:016x} {f} + {n}\n" for i, (m, f, n) in enumerate(rows)), 0)


def create_quoted_source_run(line):
    return Run(1, f"in.mlir:2:6: error: failed to legalize operation 'torch.operator'\n{line}\n     ^\n", 0)


def create_region_op_run(operator, inner):
    head = f'%0 = "torch.operator"(%a) <{{name = "{operator}"}}> ({{\n  %1 = "a.b"() : () -> {inner}\n}}) : (f32) -> f32'
    return Run(
        1, f"in.mlir:2:6: error: failed to legalize operation 'torch.operator'\nin.mlir:2:6: note: see current operation: \n{head}", 0
    )


# The kind, a run, the same failure in a smaller file, and another failure that looks alike.
FAILURES = [
    ("crash", Run(1, ASSERTION.format("x") + DETECTED, 0), Run(1, ASSERTION.format("x"), 0), Run(1, ASSERTION.format("y") + DETECTED, 0)),
    ("crash", Run(-6, CAST.format("A"), 0), Run(134, CAST.format("A"), 0), Run(-6, CAST.format("B"), 0)),
    ("crash", create_failed_cast_run("lower", 1), create_failed_cast_run("lower", 2), create_failed_cast_run("fold", 3)),
    ("crash", create_macos_run(12537648, 47116096), create_macos_run(12537648, 47116096, 99), create_macos_run(7777777, 8888888)),
    ("crash", Run(-6, THROWN.format("size 4"), 0), Run(-6, THROWN.format("size 1"), 0), Run(-6, THROWN.format("no key"), 0)),
    (
        "error",
        Run(1, DETECTED + create_error_run("one").output, 0),
        create_error_run("one"),
        Run(1, DETECTED + create_error_run("two").output, 0),
    ),
    (
        "error",
        *(
            Run(1, BROKEN.format(*arguments), 0)
            for arguments in (("Does not dominate!", 1), ("Does not dominate!", 2), ("Invalid bitcast", 1))
        ),
    ),
    (
        "error",
        Run(1, "invalid tag\n!6 = !DIBasicType(size: 32)\nwrong subprogram\n!7 = distinct !DISubprogram()\nptr @f\n", 0),
        Run(1, "invalid tag\n!2 = !DIBasicType()\n", 0),
        Run(1, "invalid scope\n!6 = !DIBasicType(size: 32)\nwrong subprogram\n!7 = distinct !DISubprogram()\nptr @f\n", 0),
    ),
    (
        "error",
        *(create_error_run(f"no global {name}") for name in ("hoisted_tensor_8x8xf32", "hoisted_tensor_2xf32", "hoisted_tensor_8x8xi8")),
    ),
    (
        "error",
        Run(23, create_error_run("one").output + LEAK, 0),
        create_error_run("one"),
        Run(23, create_error_run("two").output + LEAK, 0),
    ),
    (
        "sanitizer",
        create_sanitizer_run(TOO_BIG.format("0xff00"), "a"),
        create_sanitizer_run(TOO_BIG.format("0xf0"), "a"),
        create_sanitizer_run(TOO_BIG.format("0xff00"), "b"),
    ),
    (
        "legalization",
        create_quoted_source_run('%0 = torch.operator "onnx.Scan"(%a) : (f32) -> f32'),
        create_quoted_source_run('%9 = "torch.operator"(%1) <{name = "onnx.Scan"}> : (f32) -> f32'),
        create_quoted_source_run('%0 = torch.operator "onnx.Loop"(%a) : (f32) -> f32'),
    ),
    (
        "legalization",
        create_region_op_run("onnx.Scan", "i1"),
        create_region_op_run("onnx.Scan", "i8"),
        create_region_op_run("onnx.Loop", "i1"),
    ),
    (
        "crash",
        create_trace_run("a", "b", "c", "d", "deep"),
        create_trace_run("llvm::SmallVectorBase::grow", "a", "b", "c", "d", "other"),
        create_trace_run("x", "b", "c", "d"),
    ),
    ("crash", create_trace_run("a"), create_trace_run("a", status=139), create_trace_run("a", status=-signal.SIGFPE)),
    (
        "crash",
        create_trace_run("a", before=ASSERTION.format("x")),
        create_trace_run("a", status=245, before=ASSERTION.format("x")),
        create_trace_run("a", before=ASSERTION.format("y")),
    ),
    (
        "crash",
        create_trace_run("a", before="x:1:1: error: bad\n"),
        create_trace_run("a", before="y:2:2: error: bad\n"),
        create_error_run("bad"),
    ),
    (
        "error",
        create_error_run("exceeded the limit of 32768 bytes in @main_dispatch_3"),
        create_error_run("exceeded the limit of 32768 bytes in @f"),
        create_trace_run("a", before=create_error_run("exceeded the limit of 32768 bytes in @f").output),
    ),
    (
        "verifier",
        create_error_run("'a.b' op expects tensor<4x8xf32> for %12"),
        create_error_run("'a.b' op expects tensor<1xf32> for %arg0"),
        create_error_run("'a.c' op expects tensor<4x8xf32> for %12"),
    ),
    (
        "legalization",
        create_illegal_op_run("onnx.STFT", "tensor<9xf32>"),
        create_illegal_op_run("onnx.STFT", "tensor<1xf32>"),
        create_illegal_op_run("onnx.DFT", "tensor<9xf32>"),
    ),
    (
        "legalization",
        create_illegal_op_run("onnx.Abs", "tensor<9xbf16>"),
        create_illegal_op_run("onnx.Abs", "tensor<bf16>"),
        create_illegal_op_run("onnx.Abs", "tensor<9xi1>"),
    ),
    (
        "sanitizer",
        create_sanitizer_run(ASAN, "a", "b"),
        create_sanitizer_run(ASAN.replace("0x60", "0x98"), "a", "b"),
        create_sanitizer_run(ASAN.replace("heap-use-after-free", "heap-buffer-overflow"), "a", "b"),
    ),
    ("sanitizer", create_sanitizer_run(TSAN, "a"), create_sanitizer_run(TSAN.replace("7", "8"), "a"), create_sanitizer_run(TSAN, "x")),
    ("sanitizer", create_sanitizer_run(MSAN, "a"), create_sanitizer_run(MSAN.replace("7", "8"), "a"), create_sanitizer_run(MSAN, "x")),
    ("sanitizer", Run(0, UBSAN, 0), Run(0, UBSAN.replace("+ 1", "+ 9"), 0), Run(0, UBSAN.replace(":12:", ":80:"), 0)),
]


@pytest.mark.parametrize(("kind", "first", "same", "other"), FAILURES)
def test_failure_matches_only_the_same_bug(kind, first, same, other):
    failure = diagnostics.classify_run(first)
    assert failure.kind == kind
    assert classification.run_shows_failure(failure, same)
    assert not classification.run_shows_failure(failure, other)


@pytest.mark.parametrize(
    ("status", "name"), [(-11, "SIGSEGV"), (139, "SIGSEGV"), (245, "SIGSEGV"), (250, "SIGABRT"), (1, None), (255, None), (-35, None)]
)
def test_signal_is_decoded_from_shell_and_launcher_status(status, name):
    assert crash.get_fatal_signal_name(status) == name


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_asan_report_is_classified_under_a_memory_limit():
    Path("tool.c").write_text("""
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        static char text[1 << 16];
        int after_free(char *p) { free(p); return p[0]; }
        int past_the_end(char *p) { return p[9]; }
        int main(int argc, char **argv) {
          fread(text, 1, sizeof text - 1, fopen(argv[1], "r"));
          if (strstr(text, "math.sin")) return after_free(malloc(4));
          return strstr(text, "math.exp") ? past_the_end(malloc(4)) : 0;
        }""")
    if run("gcc", "-g", "-fsanitize=address", "tool.c", "-o", "tool").returncode:
        pytest.skip("gcc has no AddressSanitizer")
    Path("in.mlir").write_text(build_op_chain(8))
    # Older runtimes hang under the wide address randomisation of newer kernels.
    tool = write_script("tool.sh", f'echo "${{LSAN_OPTIONS-}}" >> {Path.cwd()}/options; exec setarch -R ./tool "$1"')
    run_mreduce("in.mlir", "--json", "out.json", "--memory-limit", "1G", "--", tool)
    assert "heap-use-after-free (READ) in after_free" in load_json("out.json")["failure"]["summary"]
    assert "heap-use-after-free" in run(tool, "in.reduced.mlir").stderr
    assert count_ops("in.reduced.mlir") == 3
    options = Path("options").read_text().splitlines()
    assert options[0] == "" and options.count(":symbolize=0") > len(options) / 2


def test_a_sanitizer_report_without_symbols_is_matched_by_its_addresses():
    def create_unsymbolized_run(header, *addresses):
        return Run(1, "\n".join([header, *(f"    #{n} 0x{address}  (/bin/x-opt+0x{address})" for n, address in enumerate(addresses))]), 0)

    failure = diagnostics.classify_run(create_sanitizer_run(ASAN, "a", "b"))
    assert classification.run_shows_failure(failure, create_unsymbolized_run(ASAN, "7f0123", "7f050f", "7f051f"))
    assert not classification.run_shows_failure(failure, create_unsymbolized_run(ASAN, "7f0123", "7f0999", "7f051f"))
    assert not classification.run_shows_failure(failure, create_unsymbolized_run(ASAN.replace("READ", "WRITE"), "7f050f", "7f051f"))


@pytest.mark.parametrize(("case", "other"), [(UNIQUE, WHILE), (WHILE, UNIQUE)], ids=["unique", "while"])
def test_a_real_crash_is_recognised_in_symbolizer_markup(case, other):
    def run_crashing_case(case, **variables):
        tool, *arguments = (str(case.input) if argument == "{}" else argument for argument in case.command)
        result = run(resolve_native(tool), *arguments, "--mlir-disable-threading", env={**os.environ, **variables})
        return Run(result.returncode, result.stderr, 0)

    failure = diagnostics.classify_run(run_crashing_case(case))
    same, different = (run_crashing_case(item, **{SYMBOLIZER_MARKUP_VARIABLE: "1"}) for item in (case, other))
    assert (
        frames.has_symbolizer_markup(same.output)
        and classification.run_shows_failure(failure, same)
        and not classification.run_shows_failure(failure, different)
    )
