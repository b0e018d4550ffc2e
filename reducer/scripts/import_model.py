"""Imports a model to MLIR. It runs as a script, under the Python of the user's own toolchain.

import_model.py onnx|pt2 iree|torch_mlir OPSET MODEL ORIGINAL DIRECTORY [MODEL ORIGINAL
DIRECTORY]...

ORIGINAL is the model's path as the user gave it, perhaps packed; its external data lies there. Each
directory gets the IR without and with locations, and then a note for the user. If the exit status
is not 0, the last line of output says what went wrong.
"""

import contextlib
import importlib
import io
import logging.handlers
import os
import sys
from collections.abc import Iterator
from typing import Any

EXIT_MISSING_PACKAGE, BAD_MODEL, IMPORTER_FAILED = 3, 4, 5
PLAIN, LOCATED, NOTE = "imported", "located", "note"
LOWEST_OPSET = 17  # The lowerings support few ops of older opsets.
# This limits any input. It is defined here, since this script imports nothing of mreduce.
MAX_BYTES = 32 << 30
_IN_MEMORY_BYTES = 1 << 30  # protobuf takes 2 GiB at most


class BadModelError(Exception):
    pass


def _resolve_external_data_path(original: str, location: str) -> str:
    """The file of external data. It may be a link to where the model's own link leads.

    Hugging Face's cache is made that way. Any other link could put a private file into a result.
    """
    path = os.path.realpath(os.path.join(os.path.dirname(original), location))
    directories = (
        os.path.realpath(os.path.dirname(original)),
        os.path.dirname(os.path.realpath(original)),
    )
    if not any(os.path.commonpath([path, directory]) == directory for directory in directories):
        raise BadModelError(
            f"its external data {location!r} lies outside its directory. Put it beside it"
        )
    if not os.path.isfile(path):
        raise BadModelError(f"its external data {location!r} is missing. Put it beside it")
    return path


def _iter_external_tensors(model: Any) -> Iterator[tuple[Any, Any]]:
    """Yields each tensor whose data is in a file, with the location of that data."""
    from onnx import external_data_helper as helper

    for tensor in filter(helper.uses_external_data, helper._get_all_tensors(model)):
        yield tensor, helper.ExternalDataInfo(tensor)


def _load_external_data(model: Any, original: str) -> None:
    """ONNX's own loader refuses every link."""
    for tensor, data_info in _iter_external_tensors(model):
        with open(_resolve_external_data_path(original, data_info.location), "rb") as file:
            file.seek(data_info.offset or 0)
            tensor.raw_data = file.read(data_info.length or -1)
        if len(tensor.raw_data) < (data_info.length or 0):
            raise BadModelError(
                f"its external data {data_info.location!r} is cut off. Get the file again"
            )
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


def _load_onnx_model(path: str, original: str, opset: int) -> Any:
    import onnx
    import onnx.inliner

    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except Exception as error:
        raise BadModelError(
            f"it is cut off, or no ONNX model ({error}). Get the file again"
        ) from None
    if not model.graph.output or not model.opset_import:
        raise BadModelError(
            "it is cut off, or no ONNX model (it lacks its graph). Get the file again"
        )
    files = {
        _resolve_external_data_path(original, data_info.location)
        for _, data_info in _iter_external_tensors(model)
    }
    size = sum(map(os.path.getsize, files))
    if size > MAX_BYTES:
        raise BadModelError(
            f"its external data is over the limit of {MAX_BYTES >> 30} GiB. Give it as MLIR "
            "without its weights"
        )
    if size < _IN_MEMORY_BYTES:
        _load_external_data(model, original)
    if model.functions:  # The MLIR would not say which op of its own a function's name means.
        model = onnx.inliner.inline_local_functions(model)
    old = next(
        (entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0
    )
    if old and old != (new := opset or max(old, LOWEST_OPSET)):
        try:
            model = onnx.version_converter.convert_version(model, new)
            print(f"converted from opset {old} to {new}; --opset {old} keeps it")
        except Exception as error:
            print(f"left at opset {old}, since ONNX cannot convert it: {_format_error_line(error)}")
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    _load_external_data(model, original)
    for node in model.graph.node:
        node.name = node.name or next(iter(node.output), "")
    return model


def _import_onnx(package: str, path: str, original: str, opset: int) -> Any:
    importer = importlib.import_module(f"{package}.extras.onnx_importer")
    context = importlib.import_module(f"{package}.ir").Context()
    if package == "torch_mlir":
        importlib.import_module("torch_mlir.dialects.torch").register_dialect(context)
    info = importer.ModelInfo(_load_onnx_model(path, original, opset))
    module = info.create_module(context=context).operation
    importer.NodeImporter.define_function(info.main_graph, module).import_all()
    return module


def _decompose_unregistered_ops(program: Any, context: Any) -> Any:
    """Decomposes each op that the torch dialect lacks, such as batch norm for inference."""
    import torch._decomp

    def is_known(op: Any) -> bool:
        return bool(context.is_registered_operation(f"torch.{op}".removesuffix(".default")))

    rules = torch._decomp.decomposition_table
    table = {op: rule for op, rule in rules.items() if not is_known(op)}
    has_unknown_op = any(node.target in table for node in program.graph.nodes)
    return program.run_decompositions(table) if has_unknown_op else program


def _load_pt2(path: str) -> Any:
    import torch

    with contextlib.suppress(ImportError):  # It registers the ops of a quantized export.
        import torch.ao.quantization.fx._decomposed
    # PyTorch logs why it cannot load a file, and then raises an error that gives no cause.
    logger, log = logging.getLogger("torch.export"), logging.handlers.BufferingHandler(sys.maxsize)
    logger.addHandler(log)
    try:
        with open(path, "rb") as file:
            return torch.export.load(file)
    except Exception as error:
        logged = (record.exc_info[1] for record in log.buffer if record.exc_info)
        cause = str(next(logged, error)).strip().rpartition("\n")[2].partition(". ")[0]
        raise BadModelError(
            f"PyTorch {torch.__version__} cannot load it ({cause[-180:]}). If it is whole, export "
            "it with that version, and without custom ops"
        ) from None
    finally:
        logger.removeHandler(log)


def _with_buffers_as_constants(program: Any) -> Any:
    """Every importer freezes a constant. Some make a buffer an argument, or fail to find it."""
    from torch.export.graph_signature import InputKind

    for spec in program.graph_signature.input_specs:
        if spec.kind == InputKind.BUFFER:
            if spec.target in program.state_dict:
                program.constants[spec.target] = program.state_dict[spec.target]
            spec.kind = InputKind.CONSTANT_TENSOR
    return program


def _import_pt2(package: str, path: str) -> Any:
    importer = importlib.import_module(f"{package}.extras.fx_importer")
    program = _load_pt2(path)
    if package == "torch_mlir":
        fx = importlib.import_module("torch_mlir.fx")
        program = _with_buffers_as_constants(
            program.run_decompositions(fx.get_decomposition_table())
        )
        return fx.export_and_import(program, decomposition_table={}).operation
    fx_importer = importer.FxImporter()
    program = _decompose_unregistered_ops(program.run_decompositions(), fx_importer.module.context)
    fx_importer.import_frozen_program(_with_buffers_as_constants(program))
    return fx_importer.module.operation


def _format_error_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300]


def _import_to_directory(
    kind: str, package: str, opset: int, path: str, original: str, directory: str
) -> None:
    with contextlib.redirect_stdout(io.StringIO()) as messages:
        is_onnx = kind == "onnx"
        module = (
            _import_onnx(package, path, original, opset) if is_onnx else _import_pt2(package, path)
        )
    for name, has_locations in ((PLAIN, False), (LOCATED, True)):
        with open(os.path.join(directory, name), "wb") as file:
            module.print(file=file, binary=True, enable_debug_info=has_locations)
    last = messages.getvalue().strip().rpartition("\n")[2]
    with open(os.path.join(directory, NOTE), "w", encoding="utf-8", errors="replace") as note:
        note.write(
            f"by the importer of {package.partition('.')[0]} in {os.path.dirname(sys.executable)}"
        )
        if "opset" in last:
            note.write(f"; {last}")


def main(kind: str, toolchain: str, opset: str, *models: str) -> int:
    package, status = "iree.compiler" if toolchain == "iree" else toolchain, 0
    for start in range(0, len(models), 3):
        try:
            # An importer that misses its framework raises an error without the module's name.
            importlib.import_module("onnx" if kind == "onnx" else "torch")
            _import_to_directory(kind, package, int(opset), *models[start : start + 3])
        except ModuleNotFoundError as error:
            print(str(error.name).partition(".")[0])
            return EXIT_MISSING_PACKAGE
        except BadModelError as error:
            print(_format_error_line(error))
            status = BAD_MODEL
        except Exception as error:
            print(f"{type(error).__name__}: {_format_error_line(error)}")
            status = IMPORTER_FAILED
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
