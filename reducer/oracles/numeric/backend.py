"""Compiles a program and runs it on tensors."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from boltons.cacheutils import LRU

from interestingness import Limits, Run, format_output_excerpt
from interestingness.commands import fast_paths, programs
from interestingness.commands.command import (
    TMPDIR_PLACEHOLDER,
    Command,
    substitute_file_placeholder,
)
from interestingness.execution.process import RunStopReason
from interestingness.execution.runner import RunContext, Runner
from interestingness.execution.workdir import Writer
from interestingness.failures.crash import Crash
from interestingness.failures.diagnostic import normalize_message
from interestingness.failures.failure import ExitStatus
from interestingness.failures.numeric import Tensor
from interestingness.failures.sanitizer import SanitizerReport
from interestingness.platforms import get_platform
from interestingness.serialization import serializable
from reducer.compiler import argv as commands
from reducer.compiler.drivers import iree_runner
from reducer.compiler.toolchain import Toolchain
from reducer.emit import compare_script
from reducer.frameworks.spill import SpillStore
from reducer.oracles.numeric import tensors
from reducer.oracles.numeric.tensors import TypeSubstitutions
from reducer.search import Call
from reducer.session import Session, timeouts

MODULE = f"{TMPDIR_PLACEHOLDER}/module"
MAX_CACHED_MODULES, MAX_CACHED_MODULE_BYTES = 32, 1 << 22


class StepFailedError(Exception):
    """A step crashed, hung or reported an error."""

    def __init__(self, message: str, run: Run | None = None) -> None:
        super().__init__(message)
        self.is_inconclusive = run is not None and run.stop_reason in (
            RunStopReason.TIME,
            RunStopReason.SHARED_MEMORY,
        )
        self.output = run.output if run else ""
        self.run = run


class ModuleRunError(StepFailedError):
    """The module compiled, and crashed or reported an error when it was run."""

    @property
    def signature(self) -> str:
        assert self.run
        status = iree_runner.parse_error_status(self.output)
        crash = Crash.from_run(self.run) or SanitizerReport.from_run(self.run)
        if status and not crash:
            return normalize_message(status)
        return (crash or ExitStatus.from_run(self.run)).summary


@serializable("label compiler runner prints=prints_results")
@dataclass(frozen=True)
class Backend:
    """One way to get results: a compiler command with its own runtime."""

    label: str
    compiler: Command  # without an output
    runner: tuple[str, ...]  # FILE is the compiled module
    prints_results: bool  # its results are what it prints

    @classmethod
    def from_command(
        cls,
        label: str,
        compiler: Command,
        run: Command | None,
        flags: Sequence[str],
        session: Session,
    ) -> Backend:
        argv = commands.without_output_flag(compiler.typed_argv)
        compiler = replace(
            compiler, argv=commands.without_output_flag(compiler.argv), typed_argv=argv
        )
        if run:
            return cls(label, compiler, (*run.typed_argv, *flags), True)
        runner = find_toolchain(compiler, session).require_module_runner()
        run_argv = iree_runner.build_run_module_argv(
            programs.get_invocation_name(runner), argv, flags
        )
        return cls(label, compiler, run_argv, False)

    def is_same_build(self, other: Backend, cwd: Path) -> bool:
        first, second = (
            programs.resolve_native_binary(_find_compiler(backend.compiler, cwd))
            for backend in (self, other)
        )
        return first.samefile(second)

    def with_compiler_argv(self, argv: Sequence[str]) -> Backend:
        return replace(self, compiler=Command.from_argv(argv))

    def build_run_argv(
        self, module: str, call: Call, inputs: str, type_substitutions: TypeSubstitutions
    ) -> list[str]:
        pairs = enumerate(zip(call.arguments, call.argument_types, strict=True))
        values = (
            tensors.format_input_flag_value(*pair, f"{inputs}/arg{i}", type_substitutions)
            for i, pair in pairs
        )
        flags = iree_runner.build_call_flags(None if self.prints_results else call.name, values)
        return [
            *(substitute_file_placeholder(argument, module) for argument in self.runner),
            *flags,
        ]


def find_toolchain(compiler: Command, session: Session) -> Toolchain:
    """The first word of `compiler` is the compiler, also if it is a wrapper with any other name."""
    return Toolchain(session, (_find_compiler(compiler, session.cwd),))


def _find_compiler(compiler: Command, cwd: Path) -> Path:
    return programs.require_program(compiler.compiler or compiler.typed_argv[0], cwd)


@dataclass(frozen=True)
class Executor:
    runner: Runner
    is_native: bool = True
    is_candidate: bool = False  # a module that runs far longer than earlier ones is taken to loop
    _type_substitutions: dict[Command, TypeSubstitutions] = field(default_factory=dict)
    _run_seconds: list[float] = field(default_factory=list)
    _modules: LRU[tuple[Command, str], bytes] = field(
        default_factory=lambda: LRU(MAX_CACHED_MODULES)
    )

    def get_type_substitutions(self, backend: Backend) -> TypeSubstitutions:
        """Returns the element types that the backend's runner has so far asked for in place of
        others.

        IREE demotes f64 to f32 by default, and other types on request.
        """
        return self._type_substitutions.get(backend.compiler, {})

    def compile_and_run(
        self,
        backend: Backend,
        write: Writer,
        call: Call,
        limits: Limits,
        run_count: int = 1,
        fills_memory: bool = False,
        key: str | None = None,
    ) -> list[list[Tensor]]:
        """Compiles the module once, runs it `run_count` times, and returns the results of each run.

        With `fills_memory`, each run finds other garbage in the memory that it allocates. With a
        `key`, the module is kept for a later call with the same one.
        """
        run_timeout = (
            timeouts.get_compiled_module_timeout(self._run_seconds) if self.is_candidate else None
        )
        steps = _CompileAndRun(
            backend,
            call,
            run_count,
            self.is_native,
            self.get_type_substitutions(backend),
            run_timeout,
            fills_memory,
        )
        if key:
            steps = replace(steps, module=self._modules.get((backend.compiler, key), b""))
        outcome = self.runner.run_in_fresh_workdir(write, steps, limits)
        if key and outcome.module:
            self._modules[backend.compiler, key] = outcome.module
        if outcome.type_substitutions:
            self._type_substitutions[backend.compiler] = outcome.type_substitutions
        if outcome.error:
            raise outcome.error
        self._run_seconds.append(outcome.seconds)
        return outcome.results


@dataclass
class _StepResults:
    type_substitutions: TypeSubstitutions
    results: list[list[Tensor]] = field(default_factory=list)
    module: bytes = b""
    variables: dict[str, str] = field(default_factory=dict)  # for the run that is under way
    seconds: float = 0.0  # of the longest run of the module
    # It is returned and not raised, or a cluster would try again.
    error: StepFailedError | None = None


@dataclass(frozen=True)
class _CompileAndRun:
    """One compile and its runs. They may go to a worker of a cluster."""

    backend: Backend
    call: Call
    run_count: int
    is_native: bool
    type_substitutions: TypeSubstitutions
    run_timeout: float | None
    fills_memory: bool
    # It is empty if it is yet to be compiled, and None if it is not cached.
    module: bytes | None = None

    def __call__(self, context: RunContext) -> _StepResults:
        outcome = _StepResults(self.type_substitutions)
        try:
            self._compile(context, outcome)
            for index in range(self.run_count):
                if self.fills_memory:
                    outcome.variables = get_platform().get_heap_fill_environment(index)
                outcome.results.append(self._run_module(context, outcome))
        except StepFailedError as error:
            outcome.error = error
        return outcome

    def _compile(self, context: RunContext, outcome: _StepResults) -> None:
        path = context.workdir.tmp / Path(MODULE).name
        if self.module:
            path.write_bytes(self.module)
            return
        compiler = self.backend.compiler.with_flags("-o", MODULE)
        self._run_command_or_raise(f"compiling with {self.backend.label}", compiler, context)
        if (
            self.module is not None
            and path.is_file()
            and path.stat().st_size <= MAX_CACHED_MODULE_BYTES
        ):
            outcome.module = path.read_bytes()

    def _run_module(self, context: RunContext, outcome: _StepResults) -> list[Tensor]:
        backend, call, workdir = self.backend, self.call, context.workdir
        if backend.prints_results:
            return [
                _parse_printed_numbers(
                    self._invoke_runner(context, outcome, []), call.prints_floats
                )
            ]
        names = [
            tensors.get_output_file_name(type, f"out{i}")
            for i, type in enumerate(call.result_types)
        ]
        self._invoke_runner(
            context,
            outcome,
            [iree_runner.format_output_flag(f"{TMPDIR_PLACEHOLDER}/{name}") for name in names],
        )
        printed = ""
        if any(name.endswith(".bin") for name in names):  # a raw file says neither shape nor type
            printed = self._invoke_runner(context, outcome, [iree_runner.PRINT_ONLY_TYPES])
        described = iree_runner.parse_printed_result_types(printed)
        try:
            pairs = enumerate(zip(names, call.result_types, strict=True))
            read = (
                _read_result_tensor(workdir.tmp / name, type, described.get(i))
                for i, (name, type) in pairs
            )
            with SpillStore(workdir.root.parent) as spill:
                return [
                    replace(tensor, array=spill.spill_array_if_over_limit(tensor.array))
                    for tensor in read
                ]
        except (FileNotFoundError, ValueError, EOFError, KeyError) as error:
            raise StepFailedError(
                f"the results of {backend.label} cannot be read ({error})"
            ) from None

    def _invoke_runner(self, context: RunContext, outcome: _StepResults, flags: list[str]) -> str:
        backend, call, type_substitutions, limits = (
            self.backend,
            self.call,
            outcome.type_substitutions,
            context.limits,
        )
        write_input_tensors(call, context.workdir.tmp, type_substitutions)
        argv = (
            *backend.build_run_argv(MODULE, call, TMPDIR_PLACEHOLDER, type_substitutions),
            *flags,
        )
        has_short_timeout = self.run_timeout is not None and self.run_timeout < (
            limits.timeout or 0
        )
        run_context = (
            replace(context, limits=replace(limits, timeout=self.run_timeout))
            if has_short_timeout
            else context
        )
        try:
            runner = Command(argv, argv, compiler_index=0).with_env(**outcome.variables)
            run = self._run_command_or_raise(
                f"running what {backend.label} made", runner, run_context
            )
            outcome.seconds = max(outcome.seconds, run.seconds)
            return run.output
        except StepFailedError as error:
            error.is_inconclusive &= not (
                has_short_timeout and error.run and error.run.stop_reason is RunStopReason.TIME
            )
            mismatch = iree_runner.parse_element_type_mismatch(error.output)
            if not mismatch and error.run and not error.run.stop_reason:
                raise ModuleRunError(str(error), error.run) from None
            refused = [
                tensor.element_type
                for tensor in call.arguments
                if mismatch and _has_element_type(tensor, mismatch[0])
            ]
            if (
                not mismatch
                or not refused
                or refused[0] in type_substitutions
                or mismatch[1] not in tensors.DTYPES
            ):
                raise
        outcome.type_substitutions = {**type_substitutions, **dict.fromkeys(refused, mismatch[1])}
        return self._invoke_runner(context, outcome, flags)

    def _run_command_or_raise(self, activity: str, command: Command, context: RunContext) -> Run:
        # The user's runner may read any file of theirs.
        if self.is_native and self.backend.prints_results:
            command = fast_paths.list_commands_fastest_first(command)[0]
        elif self.is_native:
            command = fast_paths.select_fastest_command(command)
        run = context.run_and_observe(command).run
        if run.status != 0:
            raise StepFailedError(
                f"{activity} {run.describe_exit()}:\n{format_output_excerpt(run.output)}", run
            )
        return run


def _has_element_type(tensor: Tensor, element: str) -> bool:
    """Whether `tensor` has type `element`, ignoring signedness."""
    return tensor.element_type.lstrip("su") == element.lstrip("su")


def _read_result_tensor(path: Path, type: str, described: tuple[list[int], str] | None) -> Tensor:
    if path.suffix == ".npy":
        return tensors.to_result_tensor(np.load(path, allow_pickle=False), type)
    sizes, element = described or ([], tensors.require_shape_and_element_type(type, "a result")[1])
    flat = tensors.array_from_bytes(path.read_bytes(), element)
    return tensors.to_result_tensor(flat.reshape(sizes), type)


def write_input_tensors(call: Call, directory: Path, type_substitutions: TypeSubstitutions) -> None:
    for name, data in tensors.serialize_tensors(call.arguments, "arg", type_substitutions).items():
        (directory / name).write_bytes(data)


def _parse_printed_numbers(output: str, has_floats: bool) -> Tensor:
    tokens = compare_script.find_printed_numbers(output)
    is_typed_float = has_floats or re.search(r"f\d+=", output) is not None
    if all(re.fullmatch(r"[-+]?\d{1,18}", token) for token in tokens) and not is_typed_float:
        return Tensor(np.array(list(map(int, tokens)), np.int64), "i64")
    return Tensor(np.array(list(map(float, tokens))), "f32")
