"""Runs `OUT.onnx` and `OUT.py` as a user would, before they are written. This is for the child."""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from interestingness.commands.python_environment import PythonEnvironment
from interestingness.failures import numeric
from interestingness.failures.numeric import Tensor, Tolerance
from reducer.dialects.dialect import UnconvertibleError
from reducer.ir import literals

type ExpectedIo = tuple[Sequence[Tensor], Sequence[Tensor]] | None


def check_onnx_model(
    model: bytes, expected_io: ExpectedIo, python: PythonEnvironment | None
) -> None:
    """Without `expected_io` the model is only loaded, since no inputs are known to fit it.

    `onnx.reference` runs it if `python` is None, or if its onnxruntime lacks an op or a type.
    """

    def run(inputs: list[Any] | None) -> list[Any]:
        import onnx.reference

        from reducer.frameworks.onnxruntime_client import get_runtime

        proto = onnx.load_from_string(model)
        names = [value.name for value in proto.graph.input]
        feeds = None if inputs is None else dict(zip(names, inputs, strict=True))
        if python:
            with contextlib.suppress(NotImplementedError):
                return get_runtime(python).run_model(proto, feeds)
        evaluator = onnx.reference.ReferenceEvaluator(proto)
        return [] if feeds is None else list(evaluator.run(None, feeds))

    _run_and_require_expected_results(run, expected_io)


def check_torch_module(source: str, expected_io: ExpectedIo) -> None:
    """`torch_module.generate_module_source` has made `source`.

    It has quoted each string of the IR.
    """

    def run(inputs: list[Any] | None) -> list[Any]:
        import torch

        from reducer.frameworks.torch_kernels import to_numpy, to_torch

        names: dict[str, Any] = {"torch": torch}
        exec(source, names)
        tensors = names["example_inputs"] if inputs is None else to_torch(inputs)
        results = names["Model"]()(*tensors)
        return list(map(to_numpy, results if isinstance(results, tuple) else [results]))

    _run_and_require_expected_results(run, expected_io)


def _run_and_require_expected_results(
    run: Callable[[list[Any] | None], list[Any]], expected_io: ExpectedIo
) -> None:
    inputs = (
        [np.asarray(item.array, literals.DTYPES[item.element_type]) for item in expected_io[0]]
        if expected_io
        else None
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            results = run(inputs)
    except Exception as error:  # A framework may refuse with any kind of exception.
        raise UnconvertibleError(f"it does not run: {' '.join(str(error).split())[:200]}") from None
    expected = expected_io[1] if expected_io else []
    pairs = zip(results, expected, strict=False)
    actual = [
        Tensor(np.asarray(item).astype(expected_tensor.array.dtype), expected_tensor.element_type)
        for item, expected_tensor in pairs
    ]
    if numeric.compare_results(actual, expected, Tolerance()):
        raise UnconvertibleError("its results differ from those of the reference")
