"""The frameworks that can be a reference, and the Python environments that have them."""

from interestingness.commands.python_environment import (
    PythonEnvironment,
    get_current_environment,
    get_import_error,
)
from reducer import installation
from reducer.compiler.toolchain import Toolchain
from reducer.dialects import queries
from reducer.ir import Program

ONNXRUNTIME, PYTORCH = "onnxruntime", "pytorch"
ONNX_REFERENCE = "onnx.reference"
PACKAGES = {ONNXRUNTIME: "onnxruntime", PYTORCH: "torch"}


def find_framework_environment(framework: str, toolchain: Toolchain) -> PythonEnvironment | None:
    package, reason = PACKAGES[framework], None
    for python in _list_candidate_environments(framework, toolchain):
        if package in python.modules and not (broken := _describe_import_error(package, python)):
            if reason:
                toolchain.session.report_substitute_tool(f"{package} in {python.prefix}", reason)
            return python
        reason = broken if package in python.modules else None
    return None


def describe_unavailable_framework(framework: str, purpose: str, toolchain: Toolchain) -> str:
    package, environments = PACKAGES[framework], _list_candidate_environments(framework, toolchain)
    installed = (python for python in environments if package in python.modules)
    if broken := next(
        filter(None, (_describe_import_error(package, python) for python in installed)), None
    ):
        return f"{purpose} needs {package}, but {broken}. Repair that environment."
    return installation.describe_missing_package(package, purpose, environments)


def _describe_import_error(package: str, python: PythonEnvironment) -> str | None:
    error = None if python.is_mreduce_environment else get_import_error(python, package)
    return error and f"{python.executable} cannot import {package} ({error})"


def _list_candidate_environments(framework: str, toolchain: Toolchain) -> list[PythonEnvironment]:
    """PyTorch is called with mreduce's own ops, so it must be in mreduce's environment."""
    return [get_current_environment()] if framework == PYTORCH else toolchain.python_environments


def detect_framework(program: Program) -> str | None:
    """Returns the framework that all the program's ops belong to, or None."""
    labels = [
        queries.get_label(op)
        for op in program.ops
        if queries.is_compute_op(op) and op.name != "func.call"
    ]
    if labels and all(label.startswith("onnx.") for label in labels):
        return ONNXRUNTIME
    return PYTORCH if labels and all(label.startswith("torch.") for label in labels) else None
