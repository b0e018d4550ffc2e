"""Runs a program in another precision, to tell rounding or a narrowed type from a wrong op."""

import re
from dataclasses import replace
from functools import partial

from interestingness.failures.numeric import Tensor
from reducer.compiler import drivers
from reducer.edits import repair
from reducer.frameworks import extras
from reducer.oracles.numeric import tensors
from reducer.oracles.numeric.backend import StepFailedError
from reducer.oracles.numeric.framework import Framework
from reducer.oracles.numeric.oracle import NumericOracle
from reducer.search import Case
from reducer.transforms import variants

_HALF = re.compile(r"(?:(?<=x)|\b)b?f16\b")
_SINGLE = re.compile(r"(?:(?<=x)|\b)f32\b")
_DOUBLE = re.compile(r"(?:(?<=x)|\b)f64\b(?=>)")  # as the element type of a tensor


def compute_high_precision_results(oracle: NumericOracle, case: Case) -> list[Tensor] | None:
    """Asks the program's framework, or else the reference. None means that neither can tell."""
    assert case.program
    framework = Framework.find(extras.detect_framework(case.program), oracle.toolchain)
    try:
        if framework:
            return framework.compute_results(case, is_precise=True)
        return _run_reference_with_wider_floats(oracle, case)
    except StepFailedError:
        return None


def _run_reference_with_wider_floats(oracle: NumericOracle, case: Case) -> list[Tensor] | None:
    """Compiles the program with f32 in place of half floats or, if it has none, f64 for f32."""
    backend = oracle.comparison.reference
    wider = (
        _replace_element_type(case, _HALF, "f32")
        if _HALF.search(case.text)
        else _replace_element_type(case, _SINGLE, "f64")
    )
    if backend is None or wider is None:
        return None
    backend = replace(
        backend,
        compiler=drivers.get_driver(backend.compiler).without_f64_demotion(backend.compiler),
    )
    write = oracle.session.blobs.create_file_writer(wider.text)
    return oracle.executor.compile_and_run(backend, write, wider.call, oracle.recheck_limits)[0]


def passes_when_rewritten_to_f32(oracle: NumericOracle, case: Case) -> bool:
    """Whether the program takes or gives f64, and is right once it is written in f32.

    A compiler that narrows f64 computes the same ops either way, so none of those is at fault.
    """
    types = " ".join([*case.call.argument_types, *case.call.result_types])
    command = oracle.command
    is_narrowed = drivers.get_driver(command).without_f64_demotion(
        command
    ) != command and _DOUBLE.search(types)
    single = _replace_element_type(case, _DOUBLE, "f32") if is_narrowed else None
    outcome = oracle.try_run_and_compare(single) if single else None
    return outcome is not None and not outcome.differences and not outcome.crash


def _replace_element_type(case: Case, old: re.Pattern[str], element: str) -> Case | None:
    call, change = case.call, partial(old.sub, element)
    program = case.program and repair.apply_edits(
        case.program, [partial(variants.rewrite_types, change=change)]
    )
    if program is None:
        return None
    arguments = (
        tensors.cast_array_to_tensor(tensor.array, element) if old.search(type) else tensor
        for tensor, type in zip(call.arguments, call.argument_types, strict=True)
    )
    call = replace(
        call,
        argument_types=tuple(map(change, call.argument_types)),
        arguments=tuple(arguments),
        result_types=tuple(map(change, call.result_types)),
    )
    return replace(Case.from_program(program), call=call)
