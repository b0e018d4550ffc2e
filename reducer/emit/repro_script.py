"""Writes `OUT.repro.sh`, which checks a numeric result with nothing but the stock tools."""

import inspect
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from interestingness.commands.command import substitute_file_placeholder, to_positional_path
from reducer.emit import compare_script, sidecar_files

_HEADER = """#!/bin/sh
# Exits with 1 while the result is wrong, 0 once it is right, and 2 if a step is broken.
# Run it from the directory that mreduce ran in."""
_IN_ONNXRUNTIME = """import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
names = [input.name for input in session.get_inputs()]
inputs = {name: numpy.load(f"{sys.argv[2]}/arg{n}.npy") for n, name in enumerate(names)}
for n, result in enumerate(session.run(None, inputs)):
    numpy.save(f"{sys.argv[3]}/result{n}.npy", result)
"""
_IN_PYTORCH = """import runpy, sys, numpy, torch
module = runpy.run_path(sys.argv[1])
inputs = [numpy.load(f"{sys.argv[2]}/arg{n}.npy") for n in range(len(module["example_inputs"]))]
results = module["Model"]()(*map(torch.from_numpy, inputs))
for n, result in enumerate(results if isinstance(results, tuple) else [results]):
    numpy.save(f"{sys.argv[3]}/result{n}.npy", result.contiguous().numpy())
"""
_COMPARISON = "# The rest compares the results."
# These stand for the script's temporary directory and for its own directory, until words are
# quoted.
WORK_DIRECTORY, _SCRIPT_DIRECTORY = "MREDUCEWORK", "MREDUCEHERE"
_VARIABLES = {WORK_DIRECTORY: '"$work"', _SCRIPT_DIRECTORY: '"$here"'}


@dataclass(frozen=True)
class ComparedResult:
    path: str  # where the runner puts it
    has_expected: bool  # Without an expected result, it must only be finite.
    atol: float
    rtol: float


@dataclass
class ScriptSpec:
    output: str  # the name of the result
    compile: Sequence[str]
    run: list[str]
    prints_results: bool  # The runner prints its results, and writes no files.
    reference: Sequence[str] = ()  # the compiler that gave the expected results
    model: str | None = None  # `OUT.onnx` or `OUT.py`, whose framework the script asks anew
    framework_python: str = ""  # the interpreter that has that framework
    python: str = "python3"  # any interpreter, for the comparison
    results: list[ComparedResult] = field(default_factory=list)


def to_path_in_script(path: str) -> str:
    """The name of a file beside the script. An absolute one would say where the user works."""
    return (
        f"{_SCRIPT_DIRECTORY}/{os.path.basename(path)}"
        if os.path.isabs(path)
        else to_positional_path(path)
    )


def strip_comparison_code(script: str) -> str:
    """The part of a script that is worth reading."""
    return script.partition(_COMPARISON)[0]


def format_user_test_wrapper(test: Sequence[str], file: str, inputs: str) -> str:
    """A script that runs the user's own test."""
    present = (
        f"test -f {_quote_with_variables(file)} && "
        f"test -d {_quote_with_variables(inputs)} || exit 2"
    )
    verdict = "case $? in 0) exit 1 ;; 126 | 127) exit 2 ;; *) exit 0 ;; esac"
    return _join_lines_with_header([present, _format_command([*test, inputs]), verdict])


def format_runtime_failure_script(recipe: ScriptSpec, inputs: str) -> str:
    """A script for a module that fails when it is run."""
    verdict = "case $? in 0) exit 0 ;; 126 | 127) exit 2 ;; *) exit 1 ;; esac"
    return _join_lines_with_header(
        [
            *_format_compile_lines(recipe),
            f"test -d {_quote_with_variables(inputs)} || exit 2",
            _format_command(recipe.run),
            verdict,
        ]
    )


def format_comparison_script(recipe: ScriptSpec, inputs: str) -> str:
    lines = _format_compile_lines(recipe)
    expected = to_path_in_script(
        str(sidecar_files.get_sidecar_path(recipe.output, sidecar_files.EXPECTED))
    )
    if recipe.reference:
        reference = " ".join(_format_command_on_reduced_file(recipe.reference, recipe).split())
        lines.insert(0, f"# The expected results are those of: {reference}")
    if recipe.model:
        is_onnx = recipe.model.endswith(sidecar_files.ONNX)
        arguments = _format_command([to_path_in_script(recipe.model), inputs, WORK_DIRECTORY])
        lines += [
            f'cp {_quote_with_variables(expected)}/* "$work" || exit 2',
            f"{_quote_with_variables(recipe.framework_python)} - {arguments} "
            "2>/dev/null <<'END' ||",
            (_IN_ONNXRUNTIME if is_onnx else _IN_PYTORCH) + "END",
            f"  echo 'No {'onnxruntime' if is_onnx else 'pytorch'} here: using its saved results.'",
        ]
        expected = WORK_DIRECTORY
    compared = []
    for index, result in enumerate(recipe.results):
        expected_path = f"{expected}/result{index}.npy" if result.has_expected else "finite"
        compared += [result.path, expected_path, repr(result.atol), repr(result.rtol)]
    redirection = f" >{_quote_with_variables(compared[0])} 2>&1" if recipe.prints_results else ""
    lines += [
        f"{_format_command(recipe.run)}{redirection} || exit 2",
        _COMPARISON,
        f"{_quote_with_variables(recipe.python)} - {_format_command(compared)} <<'END'",
        inspect.getsource(compare_script) + "END",
        "case $? in 0) exit 0 ;; 3) exit 1 ;; *) exit 2 ;; esac",
    ]
    return _join_lines_with_header(lines)


def _join_lines_with_header(lines: list[str]) -> str:
    if any(_VARIABLES[_SCRIPT_DIRECTORY] in line for line in lines):
        lines = ['here=$(dirname -- "$0")', *lines]
    return "\n".join([_HEADER, *lines, ""])


def _format_compile_lines(recipe: ScriptSpec) -> list[str]:
    return [
        "work=$(mktemp -d) || exit 2",
        "trap 'rm -rf \"$work\"' EXIT",
        f'{_format_command_on_reduced_file(recipe.compile, recipe)} -o "$work"/module || exit 2',
    ]


def _format_command_on_reduced_file(argv: Sequence[str], recipe: ScriptSpec) -> str:
    return _format_command(
        [
            substitute_file_placeholder(argument, to_path_in_script(recipe.output))
            for argument in argv
        ]
    )


def _format_command(argv: Sequence[str]) -> str:
    return " ".join(map(_quote_with_variables, argv))


def _quote_with_variables(argument: str) -> str:
    parts = re.split(f"({WORK_DIRECTORY}|{_SCRIPT_DIRECTORY})", argument)
    return "".join(_VARIABLES.get(part) or shlex.quote(part) for part in parts if part) or "''"
