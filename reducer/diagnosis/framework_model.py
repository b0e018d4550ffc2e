"""Exports the result for the users of its framework: as an ONNX model, or a PyTorch module."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from reducer.compiler.toolchain import Toolchain
from reducer.dialects.dialect import CheckerCrashedError, UnconvertibleError
from reducer.dialects.op_extraction import clone_op_in_isolation
from reducer.emit import torch_script
from reducer.frameworks import extras
from reducer.ir import Program
from reducer.session import timeouts

if TYPE_CHECKING:  # This import loads numpy, which most reductions do not need.
    from interestingness.failures.numeric import Tensor

_WRITERS = {
    extras.ONNXRUNTIME: "reducer.frameworks.onnx_model:serialize_checked_model",
    extras.PYTORCH: "reducer.frameworks.torch_module:generate_module_source",
}
_RUNNERS = {
    extras.ONNXRUNTIME: "reducer.frameworks.export_checks:check_onnx_model",
    extras.PYTORCH: "reducer.frameworks.export_checks:check_torch_module",
}
# For wrong numbers: the inputs, and the reference's results, which the model must give.
type ExpectedIo = tuple[Sequence["Tensor"], Sequence["Tensor"]] | None


def export_and_check_model(
    program: Program,
    framework: str,
    command: Sequence[str],
    toolchain: Toolchain,
    expected_io: ExpectedIo = None,
) -> bytes:
    """The content of `OUT.onnx` or `OUT.py`, once it has run.

    Raises `UnconvertibleError` otherwise.
    """
    # here, since it brings numpy
    from reducer.frameworks.interpreter import UnsupportedByFrameworkError, Weights

    if len(program.functions) != 1 or len(program.functions[0].regions[0]) != 1:
        raise UnconvertibleError("it is more than one plain function")
    session, python = toolchain.session, extras.find_framework_environment(framework, toolchain)
    if framework == extras.PYTORCH and not python:
        raise UnconvertibleError(
            extras.describe_unavailable_framework(framework, "that", toolchain)
        )
    runtime = (python,) if framework == extras.ONNXRUNTIME else ()
    function = program.functions[0]
    try:
        weights = Weights(program, session.blobs).read_nested_constants(function)
        model = session.frameworks.call(
            _WRITERS[framework], clone_op_in_isolation(function), weights, *runtime
        )
        session.frameworks.call(
            _RUNNERS[framework], model, expected_io, *runtime, timeout=timeouts.BATCH_RUN_TIMEOUT
        )
    except (CheckerCrashedError, UnsupportedByFrameworkError) as reason:
        raise UnconvertibleError(f"{framework} cannot take it: {reason}") from None
    return (
        bytes(model)
        if framework == extras.ONNXRUNTIME
        else torch_script.format_torch_repro_script(model, command)
    )
