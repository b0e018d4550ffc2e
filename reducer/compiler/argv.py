"""Compiler commands: their flags, and the opt command for a pipeline."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from interestingness.commands import programs
from interestingness.commands.command import FILE_PLACEHOLDER, has_file_placeholder
from reducer.ir import Program, pipeline
from reducer.ir.pipeline import PipelinePass

type Argv = tuple[str, ...]
DISCARD_OUTPUT = ("-o", os.devnull)
SPLIT_FLAG = "--split-input-file"
RUN_REPRODUCER = "--run-reproducer"


def is_split_flag(argument: str) -> bool:
    return argument.lstrip("-") == SPLIT_FLAG.lstrip("-")


def extract_compiler_argv(argv: Sequence[str]) -> Argv:
    """Returns the command without its `-o`, and without leading wrappers such as `env`."""
    start = next(
        index for index, argument in enumerate(argv) if programs.has_compiler_name(argument)
    )
    return without_output_flag(
        [FILE_PLACEHOLDER if argument == "-" else argument for argument in argv[start:]]
    )


def without_output_flag(argv: Sequence[str]) -> Argv:
    arguments = list(argv)
    while "-o" in arguments:
        del arguments[arguments.index("-o") : arguments.index("-o") + 2]
    return tuple(argument for argument in arguments if not argument.startswith(("-o=", "--o=")))


def to_user_facing_argv(argv: Sequence[str], cwd: Path) -> Argv:
    """Returns a command that was seen running, as a user would type it, and without an output."""
    name = os.path.basename(argv[0])
    on_path = programs.find_program(name, cwd)
    is_on_path = on_path and os.path.realpath(
        programs.resolve_native_binary(on_path)
    ) == os.path.realpath(argv[0])
    # IREE's Python API names the linker beside the compiler, which that finds by itself.
    linker = os.path.join(os.path.dirname(argv[0]), "iree-lld")
    arguments = [
        argument for argument in argv[1:] if os.path.normpath(argument.partition("=")[2]) != linker
    ]
    return (name if is_on_path else argv[0], *without_output_flag(arguments), *DISCARD_OUTPUT)


def find_flag_index_ranges(argv: Sequence[str]) -> list[range]:
    """Returns the indices of each flag, including its value if that is a separate word."""
    start = (
        next(index for index, argument in enumerate(argv) if programs.has_compiler_name(argument))
        + 1
    )
    flag_ranges: list[range] = []
    for index, argument in enumerate(argv[start:], start):
        if argument == "-" or has_file_placeholder(argument):
            continue
        if argument.startswith("-"):
            flag_ranges.append(range(index, index + 1))
        elif flag_ranges and flag_ranges[-1].stop == index:
            flag_ranges[-1] = range(flag_ranges[-1].start, index + 1)
    return [flag for flag in flag_ranges if argv[flag.start] != "-o"]


def without_flags(argv: Sequence[str], dropped: Sequence[range]) -> Argv:
    return tuple(
        argument for i, argument in enumerate(argv) if not any(i in flag for flag in dropped)
    )


def with_overridden_flags(argv: Sequence[str], new: Sequence[str]) -> Argv:
    """Returns the command with these flags, in place of any that it has of the same names."""
    names = {flag.partition("=")[0] for flag in new}
    old = [
        flag for flag in find_flag_index_ranges(argv) if argv[flag.start].partition("=")[0] in names
    ]
    return (*without_flags(argv, old), *new)


def build_opt_argv(opt: Sequence[str], passes: Sequence[PipelinePass]) -> Argv:
    """Builds a command that runs `passes`.

    `opt` is the tool and the flags it needs to read the IR.
    """
    # A log spells an empty list as `{}`, which in a command means the file. An empty list is the
    # default anyway, so such options are dropped.
    passes = [
        replace(
            pipeline_pass,
            options=tuple(option for option in pipeline_pass.options if not option.endswith("={}")),
        )
        for pipeline_pass in passes
    ]
    return (
        opt[0],
        FILE_PLACEHOLDER,
        *opt[1:],
        f"--pass-pipeline={pipeline.to_text(passes)}",
        *DISCARD_OUTPUT,
    )


def parse_pipeline_flag(argv: Sequence[str]) -> list[PipelinePass]:
    values = (w.partition("=")[2] for w in argv if w.lstrip("-").startswith("pass-pipeline="))
    return pipeline.parse(next(values, ""))


def has_run_reproducer_flag(argv: Sequence[str]) -> bool:
    return any(argument.lstrip("-") == RUN_REPRODUCER.lstrip("-") for argument in argv)


def list_anchor_paths(program: Program, name: str) -> list[tuple[str, ...]]:
    """Returns each pipeline nesting that reaches an op of this name.

    For `func.func`, that is usually `("builtin.module", "func.func")`.
    """
    chains = ([op, *op.iter_ancestors()] for op in program.ops if op.name == name)
    return list(dict.fromkeys(tuple(op.name for op in reversed(chain)) for chain in chains))
