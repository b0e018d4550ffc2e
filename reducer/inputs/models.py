"""`.onnx` and `.pt2` files, which an importer turns into MLIR."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from interestingness import Limits, Run, UsageError, format_output_excerpt
from interestingness.commands import programs
from interestingness.commands.python_environment import PythonEnvironment, get_current_environment
from reducer import installation
from reducer.compiler.toolchain import Toolchain
from reducer.inputs.source import InputFile, Source
from reducer.scripts import import_model
from reducer.session import timeouts

type _Model = tuple[Path, Path, Path]  # unpacked path, original path, output directory


class _Importer(NamedTuple):
    python: PythonEnvironment
    package: str  # `iree` or `torch_mlir`


def import_model_file(source: Source, toolchain: Toolchain, directory: Path) -> InputFile:
    """Imports the model with the compiler's own importer, or else with that of mreduce."""
    assert source.model
    kind, path = source.model
    name = repr(str(source.path.name))
    if kind == "pt2" and not toolchain.session.options.trust_model:
        raise UsageError(
            f"loading {name} can run code from it: PyTorch's format holds pickles. If you trust "
            "whoever made the file, add --trust-model."
        )
    if not (directory / import_model.NOTE).exists():
        _import_with_first_working_importer(kind, (path, source.path, directory), toolchain)
    source.note = (directory / import_model.NOTE).read_text(encoding="utf-8")
    return InputFile(
        directory / import_model.PLAIN, source.digest, located=directory / import_model.LOCATED
    )


def import_onnx_models_in_batch(directories: dict[Path, Path], toolchain: Toolchain) -> None:
    """Imports several small ONNX models in one process, since starting it takes most of the time.

    `import_model_file` then finds each result in its directory.
    """
    models = [(path, path, directory) for path, directory in directories.items()]
    reason = None
    for importer in _list_importers(toolchain) if models else ():
        run = _run_importer(importer, "onnx", models, toolchain)
        if run.status != import_model.EXIT_MISSING_PACKAGE:
            _report_if_substitute_importer(importer, reason, toolchain)
            return
        reason = reason or f"{importer.python.executable} lacks {_get_last_output_line(run)}"


def _import_with_first_working_importer(kind: str, model: _Model, toolchain: Toolchain) -> None:
    """Tries each importer, since the user's may lack a package, or be too old for the model."""
    name, reason, error = repr(model[1].name), None, None
    missing: dict[PythonEnvironment, str] = {}
    for importer in _list_importers(toolchain):
        run = _run_importer(importer, kind, [model], toolchain)
        python, message = importer.python, _get_last_output_line(run)
        if run.status == 0:
            _report_if_substitute_importer(importer, reason, toolchain)
            return
        if run.status == import_model.EXIT_MISSING_PACKAGE:
            missing[python] = message
            reason = reason or f"{python.executable} lacks {message}"
        elif error is None:
            reason = f"the importer in {python.prefix} fails ({message[:150]})"
            error = _format_import_error(importer, run, name, model[2] / "log")
    # mreduce's own environment has an importer, so it can only lack PyTorch.
    package = missing.get(own_environment := get_current_environment())
    advice = package and installation.describe_missing_package(
        package, f"importing a .{kind}", [own_environment]
    )
    if error and package == "torch":
        error += f"\nTo try mreduce's own importer: {advice}"
    raise UsageError(error or advice)


def _format_import_error(importer: _Importer, run: Run, name: str, log: Path) -> str:
    message = _get_last_output_line(run)
    if run.status == import_model.BAD_MODEL:
        return f"cannot read {name}: {message}."
    return (
        f"the importer of {importer.package} in {importer.python.prefix} fails on {name}, before "
        "any compiler runs. Report that to its makers, or import the model another way.\n"
        + format_output_excerpt(message or log.read_text("utf-8", "replace")[-2000:])
    )


def _run_importer(
    importer: _Importer, kind: str, models: list[_Model], toolchain: Toolchain
) -> Run:
    session = toolchain.session
    argv: list[str | Path] = [importer.python.executable, import_model.__file__, kind]
    argv += [importer.package, str(session.options.opset or 0), *itertools.chain(*models)]
    limits = Limits(timeouts.FIRST_RUN_TIMEOUT, None, session.cancel)
    return session.scratch.run(argv, limits, cwd=session.cwd, log=models[0][2] / "log")


def _get_last_output_line(run: Run) -> str:
    return run.output.strip().rpartition("\n")[2]


def _list_importers(toolchain: Toolchain) -> Iterator[_Importer]:
    is_torch_mlir = toolchain.compiler and "torch-mlir" in toolchain.compiler.name
    for package in ("torch_mlir", "iree") if is_torch_mlir else ("iree",):
        yield from (_Importer(python, package) for python in toolchain.python_environments)


def _report_if_substitute_importer(
    importer: _Importer, reason: str | None, toolchain: Toolchain
) -> None:
    launcher = programs.OWN_SCRIPTS / f"{importer.package.replace('_', '-')}-import-onnx"
    if importer.python.is_mreduce_environment and toolchain.is_substitute(launcher):
        toolchain.session.report_substitute_tool(
            f"the importer of {importer.package} in {importer.python.prefix}",
            reason or "your compiler is in no other Python environment",
        )
