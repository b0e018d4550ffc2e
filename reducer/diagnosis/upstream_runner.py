"""Runs a function with upstream MLIR's own lowerings, which share little with a compiler's."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from interestingness import FILE_PLACEHOLDER, Command
from interestingness.commands import programs
from interestingness.failures.numeric import Tensor
from reducer.dialects.dialect import UnconvertibleError
from reducer.edits import signature
from reducer.ir import Op, Program, literals, printer, shapes, syntax
from reducer.ir.cloning import Cloner
from reducer.oracles.numeric.backend import Backend

MAX_RESULT_ELEMENTS = 4096  # of the results; each is printed by an op of its own
_LOWERING = (
    "--convert-elementwise-to-linalg", "--one-shot-bufferize=bufferize-function-boundaries",
    "--convert-bufferization-to-memref", "--convert-linalg-to-loops", "--scf-forall-to-for",
    "--convert-vector-to-scf", "--expand-strided-metadata", "--lower-affine", "--convert-scf-to-cf",
    "--convert-vector-to-llvm", "--convert-math-to-llvm", "--convert-math-to-libm",
    "--convert-to-llvm", "--reconcile-unrealized-casts",
)  # fmt: skip


def find_upstream_mlir_backend(cwd: Path) -> Backend | None:
    """`mlir-opt` with `mlir-runner`, from PATH or from Debian's directories.

    None if there is none.
    """
    installed = sorted(Path("/usr/lib").glob("llvm-*/bin/mlir-runner"), reverse=True)
    for runner in filter(None, [programs.find_program("mlir-runner", cwd), *installed]):
        opt = programs.find_sibling_tool(runner, "mlir-opt")
        printing = sorted(runner.resolve().parent.parent.glob("lib/libmlir_c_runner_utils.[sd]*"))
        if opt and printing:
            run = (str(runner), FILE_PLACEHOLDER, "-e", "harness", "--entry-point-result=void")
            compiler = Command.from_argv([str(opt), FILE_PLACEHOLDER, *_LOWERING])
            return Backend("upstream MLIR", compiler, (*run, f"--shared-libs={printing[0]}"), True)
    return None


def build_harness_ir(
    function: Op, program: Program, arguments: Sequence[Tensor], templates: Sequence[Tensor]
) -> str:
    """A program that calls the function, and prints the elements of results shaped as `templates`.

    A function that returns nothing has its results in its last arguments, which are buffers.
    """
    function = Cloner(keep_uids=True).clone(function)
    function.set("sym_name", '"tested"')
    inputs, results = signature.get_body_argument_and_return_types(function)
    if sum(tensor.array.size for tensor in templates) > MAX_RESULT_ELEMENTS:
        raise UnconvertibleError("its results are too large")
    data = list(arguments) if results else [*arguments, *map(_create_zeros_like, templates)]
    if len(data) != len(inputs) or len(results or templates) != len(templates):
        raise UnconvertibleError("it has another signature")
    declarations, lines = [], []
    for index, (type, tensor) in enumerate(zip(inputs, data, strict=True)):
        declared, input_ops = _format_input_ops(f"in{index}", type, tensor)
        declarations += declared
        lines += input_ops
    names = [f"%in{index}" for index in range(len(inputs))]
    returned = [f"%out{index}" for index in range(len(results or ()))]
    called = syntax.format_function_type(inputs, results or [])
    call = f"func.call @tested({', '.join(names)}) : {called}"
    lines.append(f"{', '.join(returned)} = {call}" if returned else call)
    outputs = zip(returned, results, strict=True) if results else zip(names, inputs, strict=True)
    for (name, type), tensor in zip(list(outputs)[-len(templates) :], templates, strict=True):
        lines += _format_print_ops(name, type, tensor)
    harness = ["func.func @harness() {", *lines, "return", "}"]
    head, marker, footer = printer.to_text(replace(program, root=function)).partition("{-#")
    return "\n".join([head, *declarations, *harness, marker + footer])


def split_printed_results(printed: Tensor, templates: Sequence[Tensor]) -> list[Tensor] | None:
    """Splits what the harness has printed. Floats are printed with only six digits."""
    ends = list(itertools.accumulate(tensor.array.size for tensor in templates))
    if printed.array.size != ends[-1]:
        return None
    parts = zip(np.split(printed.array, ends[:-1]), templates, strict=True)
    return [
        Tensor(
            part.reshape(template.array.shape).astype(template.array.dtype),
            template.element_type,
            "f32",
        )
        for part, template in parts
    ]


def _create_zeros_like(tensor: Tensor) -> Tensor:
    return replace(tensor, array=np.zeros_like(tensor.array))


def _resolve_shape_for_tensor(
    type: str, tensor: Tensor
) -> tuple[shapes.ShapedType, tuple[int, ...]]:
    """A dispatch may see its buffer in another shape, with the same elements."""
    shaped = shapes.parse_shaped_type(type)
    if shaped is None or shaped.element_type not in literals.DTYPES or shaped.element_type == "i1":
        raise UnconvertibleError(f"it takes or gives a {type}")
    sizes = (
        tensor.array.shape if shaped.element_count is None else tuple(n or 0 for n in shaped.shape)
    )
    has_same_kind = shapes.is_float(shaped.element_type) == tensor.is_float
    if math.prod(sizes) != tensor.array.size or not has_same_kind:
        raise UnconvertibleError(f"{type} does not fit its data")
    return shaped, sizes


def _format_input_ops(name: str, type: str, tensor: Tensor) -> tuple[list[str], list[str]]:
    """The globals and the ops that give `%name` the tensor's data."""
    shaped, sizes = _resolve_shape_for_tensor(type, tensor)
    static = shapes.format_tensor_type(sizes, shaped.element_type)
    data = f'dense<"0x{tensor.array.astype(literals.DTYPES[shaped.element_type]).tobytes().hex()}">'
    if shaped.kind == "tensor":
        constant = f"%{name}_data = arith.constant {data} : {static}"
        return [], [constant, f"%{name} = tensor.cast %{name}_data : {static} to {type}"]
    buffer = static.replace("tensor", "memref", 1)
    return [f"memref.global @{name} : {buffer} = {data} {{alignment = 64}}"], [
        f"%{name}_data = memref.get_global @{name} : {buffer}",
        f"%{name} = memref.cast %{name}_data : {buffer} to {type}",
    ]


def _format_print_ops(name: str, type: str, template: Tensor) -> list[str]:
    shaped, sizes = _resolve_shape_for_tensor(type, template)
    read = "tensor.extract" if shaped.kind == "tensor" else "memref.load"
    lines = [f"{name}_at{n} = arith.constant {n} : index" for n in range(max(sizes, default=0))]
    for number, position in enumerate(np.ndindex(*sizes)):
        indices = ", ".join(f"{name}_at{n}" for n in position)
        lines.append(f"{name}_{number} = {read} {name}[{indices}] : {type}")
        lines.append(f"vector.print {name}_{number} : {shaped.element_type}")
    return lines
