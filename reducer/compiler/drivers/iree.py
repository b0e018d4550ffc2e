"""The flags and phases of `iree-compile`."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import override

from interestingness import FILE_PLACEHOLDER, Command
from interestingness.commands import programs
from interestingness.commands.command import NO_THREADS_FLAG, TMPDIR_PLACEHOLDER
from reducer.compiler import argv as commands
from reducer.compiler.argv import DISCARD_OUTPUT, SPLIT_FLAG, Argv
from reducer.compiler.drivers.driver import Driver
from reducer.ir import Program
from reducer.ir.pipeline import PipelinePass

COMPILER = "iree-compile"
# IREE prints this name in place of the passes that it nests in some way of its own.
PLACEHOLDER_PASS = "iree-op-pipeline-adaptor"
_PHASES = (
    "input", "abi", "preprocessing", "global-optimization", "dispatch-creation", "flow", "stream",
    "executable-sources", "executable-configurations", "executable-targets", "hal",
)  # fmt: skip
_LAST_PHASE_BY_OP = {
    "stream.cmd.": "stream", "stream.": "flow", "flow.executable": "flow",
    "flow.dispatch.": "dispatch-creation",
}  # fmt: skip
_NO_WEIGHTS = "--mlir-elide-resource-strings-if-larger=64"
_PHASE_FLAG = re.compile(r"--?(compile-(to|from|mode)|dump-compilation-phases-to|mlir-elide)")
_CODEGEN_FAILED = "error: failed to run translation of source executable"
_DEMOTION = "--iree-input-demote-f64-to-f32"
_DISPATCH_MODE = "--compile-mode=hal-executable"
_FROM_DISPATCH = "--compile-from=executable-sources"
_TARGET_FLAGS = {
    "targetBackends": "--iree-hal-target-backends",
    "targetDevices": "--iree-hal-target-device",
}
# These say how to read the input, and so belong in any command that compiles it.
_INPUT_FLAG = re.compile(r"--iree-(input|torch)-|--iree-parameter|--iree-opt-import-parameters")
_TARGET_FLAG = re.compile(r"--?iree-(hal-(local-)?target-|\w+-target(=|$))")
_SWITCH = re.compile(r"(?m)^ +(--iree-[\w-]+) +- ")
_LIMIT = re.compile(r"(?m)^ +(--iree-[\w-]+-allocation-limit)=<")
HIGH_LIMIT = 1 << 24  # bytes
_LEVEL = "--iree-opt-level"
# These turn a check off, round every float, or are for those who work on the compiler.
_NOT_A_WORKAROUND = re.compile(
    r"verif|check|fail-on|assert|demote-f32|precision-reduction|truncate|zero-fill"
    r"|list-|print|dump|trace|debug|-test-|instrument|tuner|export|keep-|-bindings-support"
)
_RETYPES = re.compile(r"^--iree-.*-(de|pro)mote-")
_TUNING = re.compile(r"\b(compilation_info|lowering_config|translation_info) =")
_RENAMED = ("--iree-hip-", "--iree-rocm-")  # in 3.11
_CPU = ("--iree-hal-target-backends=llvm-cpu", "--iree-llvmcpu-target-cpu=generic")
_PLAIN_TARGETS = (("--iree-hal-target-backends=vmvx",), (*_CPU, "--iree-opt-level=O0"), _CPU)


class Iree(Driver):
    @override
    def get_input_dump_flags(self, program: str) -> Argv:
        return ("--compile-to=input",) if os.path.basename(program) == COMPILER else ()

    @override
    def list_phases(self, command: Command) -> Sequence[str]:
        has_own_phases = any(map(_PHASE_FLAG.match, command.argv))
        return _PHASES if _is_iree_compile_command(command) and not has_own_phases else ()

    @override
    def with_stop_after_phase(self, command: Command, phase: str) -> Command:
        return command.with_flags(f"--compile-to={phase}", _NO_WEIGHTS)

    @override
    def with_phase_dumps(self, command: Command) -> Command:
        if not self.list_phases(command):
            return command
        flags = (f"--dump-compilation-phases-to={TMPDIR_PLACEHOLDER}/phases", _NO_WEIGHTS)
        return replace(command.with_flags(*flags), listed_glob="phases/*")

    @override
    def get_failing_phase(self, files: list[str] | None) -> str | None:
        if files is None:
            return None
        completed = set(re.findall(r"\.\d+\.(\S+)\.mlir", " ".join(files)))
        count = max(
            (number for number, phase in enumerate(_PHASES, 1) if phase in completed), default=0
        )
        return next(iter(_PHASES[count:]), None)

    @override
    def parse_failing_phase_upper_bound(self, output: str) -> str | None:
        return "executable-targets" if _CODEGEN_FAILED in output else None

    @override
    def without_constant_evaluation(
        self, command: Command, phase: str | None = None
    ) -> Command | None:
        if phase == "global-optimization" or (phase is None and self.list_phases(command)):
            return command.with_flags("--iree-opt-const-eval=false")
        return None

    @override
    def without_executable_serialization(self, command: Command) -> Command | None:
        """`--compile-mode=hal-executable` cannot stop early, so this uses `--compile-from`."""
        arguments = (
            argument
            for argument in command.argv
            if argument.lstrip("-") != _DISPATCH_MODE.lstrip("-")
        )
        standard = replace(command, argv=tuple(arguments))
        if standard == command or not self.list_phases(standard):
            return None
        return self.with_stop_after_phase(standard.with_flags(_FROM_DISPATCH), "executable-targets")

    @override
    def without_threading(self, command: Command) -> Command:
        """MLIR copies each nested pipeline for each thread, and IREE's pipelines are long."""
        is_chosen = any("threading" in argument for argument in command.argv)
        return (
            command
            if is_chosen or not _is_iree_compile_command(command)
            else command.with_flags(NO_THREADS_FLAG)
        )

    @override
    def stops_in_model_codegen(self, command: Command) -> bool:
        is_late = any(argument.startswith("--compile-to=executable-") for argument in command.argv)
        return is_late and _FROM_DISPATCH not in command.argv

    @override
    def iter_fallback_commands(self, command: Command, fastest: Command) -> Iterator[Argv]:
        """Drops each optional flag, and then tries another backend.

        Neither helps against a failure in input conversion. IR from a later phase has its target
        written into it.
        """
        if not _is_iree_compile_command(command) or f"--compile-to={_PHASES[0]}" in fastest.argv:
            return
        argv, flags = command.argv, commands.find_flag_index_ranges(command.argv)
        for flag in flags:
            if not any(
                pattern.match(argv[flag.start])
                for pattern in (_TARGET_FLAG, _INPUT_FLAG, _PHASE_FLAG)
            ):
                yield commands.without_flags(argv, [flag])
        if self.list_phases(command):
            targets = [flag for flag in flags if _TARGET_FLAG.match(argv[flag.start])]
            is_on_cpu = any("llvm-cpu" in argument for argument in argv)
            yield (
                *commands.without_flags(argv, targets),
                *(_PLAIN_TARGETS[0] if is_on_cpu else _CPU),
            )

    @override
    def list_boolean_workaround_flags(self, help_text: str) -> list[str]:
        names = [name for name in _SWITCH.findall(help_text) if not _NOT_A_WORKAROUND.search(name)]
        return [f"{name}={value}" for value in ("false", "true") for name in dict.fromkeys(names)]

    @override
    def iter_opt_level_and_limit_commands(self, command: Command, help_text: str) -> Iterator[Argv]:
        flags = [f"{name}={HIGH_LIMIT}" for name in dict.fromkeys(_LIMIT.findall(help_text))]
        if f"{_LEVEL}=" in help_text:
            flags += [f"{_LEVEL}=O{level}" for level in (1, 2, 3)]
        new = (flag for flag in flags if flag not in command.argv)
        return (commands.with_overridden_flags(command.argv, [flag]) for flag in new)

    @override
    def changes_target(self, argv: Sequence[str], original: Sequence[str]) -> bool:
        return any(map(_TARGET_FLAG.match, {*argv} ^ {*original}))

    @override
    def describe_workaround_side_effects(
        self, argv: Sequence[str], original: Sequence[str]
    ) -> list[str]:
        changed = {*argv} ^ {*original}
        side_effects = {
            "it changes element types, also those of the arguments": any(
                map(_RETYPES.search, changed)
            ),
            "it compiles for another backend": self.changes_target(argv, original),
        }
        return [side_effect for side_effect, applies in side_effects.items() if applies]

    @override
    def find_tuning_attributes(self, text: str) -> set[str]:
        return set(_TUNING.findall(text))

    @override
    def with_codegen_input_dump(self, command: Command) -> Command | None:
        if not self.list_phases(command):
            return None
        printing = replace(command, argv=commands.without_output_flag(command.argv))
        return self.with_stop_after_phase(printing, "executable-sources")

    @override
    def get_flag_alias(self, flag: str) -> str:
        old, new = _RENAMED if flag.startswith(_RENAMED[0]) else reversed(_RENAMED)
        return flag.replace(old, new, 1)

    @override
    def without_f64_demotion(self, command: Command) -> Command:
        is_explicit = any(argument.startswith(_DEMOTION) for argument in command.argv)
        return command if is_explicit else command.with_flags(f"{_DEMOTION}=false")

    @override
    def list_progressive_compile_commands(self, command: Command) -> list[Command]:
        early = [command.with_flags("--compile-to=flow")] if self.list_phases(command) else []
        return [*early, command]

    @override
    def with_inferred_start_phase(self, command: Command, program: Program) -> Command:
        """The earlier phases leave their own output alone, but not that of the later ones."""
        for prefix, phase in _LAST_PHASE_BY_OP.items():
            if self.list_phases(command) and any(
                name.startswith(prefix) for name in program.op_names
            ):
                return command.with_flags(f"--compile-from={phase}")
        return command

    @override
    def with_target_device_ir_dump(self, command: Command) -> Command | None:
        if not self.list_phases(command):
            return None
        printing = ("--mlir-print-op-generic", "--mlir-print-local-scope")
        return self.with_stop_after_phase(command, "preprocessing").with_flags(*printing)

    @override
    def iter_lit_run_commands(
        self, tool: str, flags: Sequence[str], fastest: Command
    ) -> Iterator[Argv]:
        if programs.has_opt_tool_name(tool):
            yield (tool, SPLIT_FLAG, *flags, FILE_PLACEHOLDER)
            yield (tool, FILE_PLACEHOLDER, *flags)
            return
        if self.list_phases(Command.from_argv([tool, *flags])):
            stop = [argument for argument in fastest.argv if argument.startswith("--compile-to=")]
            yield (tool, *flags, *(stop or ["--compile-to=vm"]), FILE_PLACEHOLDER)
        yield from super().iter_lit_run_commands(tool, flags, fastest)

    def with_dispatch_dump(self, command: Command, directory: str) -> Command:
        """Returns a command that writes each dispatch to `directory`, with locations, and stops."""
        flags = (f"--iree-hal-dump-executable-sources-to={directory}", "--mlir-print-debuginfo")
        return self.with_stop_after_phase(command, "executable-sources").with_flags(*flags)

    def with_hal_executable_mode(self, command: Command) -> Command:
        return command.with_flags(_DISPATCH_MODE)

    def build_argv_for_pipeline_targets(self, passes: Sequence[PipelinePass]) -> Argv | None:
        """Returns a command for the targets that a crash reproducer's pipeline names, if any."""
        options = dict(
            option.partition("=")[::2]
            for pipeline_pass in passes
            for option in pipeline_pass.options
        )
        names = {key: options.get(key, "").strip("{}") for key in _TARGET_FLAGS}
        targets = [
            f"{flag}={name}"
            for key, flag in _TARGET_FLAGS.items()
            for name in filter(None, names[key].split(","))
        ]
        if names["targetDevices"] == "local":
            targets.append("--iree-hal-local-target-device-backends=llvm-cpu")
        return (COMPILER, FILE_PLACEHOLDER, *targets, *DISCARD_OUTPUT) if targets else None

    def iter_reference_commands(self, command: Command) -> Iterator[Command]:
        """Yields commands for the same input whose backends are the least likely to share a bug."""
        input_flags = [argument for argument in command.typed_argv if _INPUT_FLAG.match(argument)]
        for target in _PLAIN_TARGETS:
            yield Command.from_argv(
                [command.compiler or command.typed_argv[0], FILE_PLACEHOLDER, *input_flags, *target]
            )


def _is_iree_compile_command(command: Command) -> bool:
    return os.path.basename(command.compiler or "") == COMPILER
