"""Runs a numeric result again, on the inputs and expected results that are stored beside it."""

from pathlib import Path

import numpy as np

from interestingness import Command, Limits, UsageError, Writer
from interestingness.execution.runner import Runner
from interestingness.failures import numeric
from interestingness.failures.failure import NumericFailure
from interestingness.failures.numeric import Tensor, Tolerance
from reducer.compiler.drivers import iree_runner
from reducer.dialects import queries
from reducer.inputs.results import StoredBug
from reducer.ir import Program
from reducer.oracles.numeric import tensors
from reducer.oracles.numeric.backend import Backend, Executor, ModuleRunError, StepFailedError
from reducer.oracles.numeric.oracle import get_result_types
from reducer.search import Call
from reducer.session import Session


def recheck_stored_result(
    bug: StoredBug,
    program: Program,
    command: Command,
    session: Session,
    runner: Runner,
    write: Writer,
    limits: Limits,
) -> NumericFailure | None:
    """Raises `StepFailedError` if the program cannot be compiled or called."""
    settings = bug.comparing
    if not all(map(iree_runner.is_read_only_flag, settings.run_flags)):
        raise StepFailedError("it has flags for the runner; use its repro.sh")
    try:
        call = _load_call(bug, program)
        expected = (
            _load_tensors(bug.expected, "result", call.result_types) if bug.expected else None
        )
        backend = Backend.from_command("this build", command, None, settings.run_flags, session)
    except (UsageError, OSError, ValueError, EOFError) as error:
        raise StepFailedError(str(error)) from None
    try:
        actual = Executor(runner).compile_and_run(backend, write, call, limits)[0]
    except ModuleRunError as failure:
        if iree_runner.is_invocation_error(failure.output):
            raise StepFailedError(f"the runner cannot call it: {failure.signature}") from None
        return NumericFailure("runtime", f"the module fails when run: {failure.signature}")
    if expected is not None:
        differences = numeric.compare_results(
            actual, expected, Tolerance(settings.atol, settings.rtol)
        )
    else:
        differences = numeric.find_non_finite_results(actual) if bug.failure.kind == "nan" else []
    return NumericFailure("mismatch", differences[0].summary) if differences else None


def _load_call(bug: StoredBug, program: Program) -> Call:
    public = {
        Call(function.symbol or "").name: function
        for function in filter(queries.is_public_symbol, program.functions)
    }
    name = bug.comparing.function or next(iter(public) if len(public) == 1 else iter(["main"]))
    if (entry := public.get(name)) is None or bug.inputs is None:
        raise UsageError("it does not say which function to call")
    types = tuple(value.type for value in entry.regions[0][0].arguments)
    return Call(
        entry.symbol or "",
        types,
        tuple(_load_tensors(bug.inputs, "arg", types)),
        get_result_types(entry),
    )


def _load_tensors(directory: Path, stem: str, types: tuple[str, ...]) -> list[Tensor]:
    return [
        tensors.cast_array_to_tensor(
            np.load(directory / f"{stem}{index}.npy", allow_pickle=False),
            tensors.require_shape_and_element_type(type, f"{stem} {index}")[1],
        )
        for index, type in enumerate(types)
    ]
