"""Checks torch ops and infers their result types by calling PyTorch's own operators."""

import contextlib
import importlib
import math
import re
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from reducer.dialects.dialect import IllFormed, UnconvertibleError
from reducer.ir import Op, Value, literals, shapes, syntax

# This module registers the ops of a quantized export. PyTorch has deprecated its package.
QUANTIZED_OPS = "torch.ao.quantization.fx._decomposed"
with contextlib.suppress(ImportError):
    importlib.import_module(QUANTIZED_OPS)

# PyTorch names its dtypes as numpy does. Signless and wide unsigned integers are left out.
DTYPES = {
    element: np.dtype(dtype).name
    for element, dtype in literals.DTYPES.items()
    if not re.fullmatch(r"index|i8|u?i(16|32|64)", element)
}
# For tensors up to this size the CPU kernel is run. It checks more than the meta kernel does, and
# loads faster.
MAX_RUN_ELEMENTS = 1 << 19
_UNSUPPORTED_MESSAGE = re.compile(
    r"Expected a value of type|[Mm]eta|not implemented for|data.dependent"
)
ELEMENTS = {f"torch.{name}": element for element, name in DTYPES.items()}


def get_operator_path(op: Op) -> str:
    """The op's path below `torch.ops`, such as `aten.add.Tensor` or `aten.mm.default`."""
    name = (op.get("name") or "").strip('"') if op.name == "torch.operator" else op.name
    path = name.removeprefix("torch.")
    return path if path.count(".") > 1 else f"{path}.default"


def get_operator(op: Op) -> Any:
    try:
        space, name, overload = get_operator_path(op).split(".")
        return getattr(getattr(getattr(torch.ops, space), name), overload)
    except AttributeError, ValueError, RuntimeError:
        raise UnconvertibleError(f"PyTorch has no operator {get_operator_path(op)}") from None


def to_python_argument(value: Value, get_tensor: Callable[[Value], Any]) -> Any:
    """Converts a constant or a list to a Python value.

    Any other value is passed to `get_tensor`.
    """
    source = value.op
    name, text = (source.name, source.get("value") or "") if source else ("", "")
    if source and name == "torch.prim.ListConstruct":
        return [to_python_argument(item, get_tensor) for item in source.operands]
    if source and name == "torch.derefine":
        return to_python_argument(source.operands[0], get_tensor)
    if not name.startswith("torch.constant."):
        return get_tensor(value)
    token, _, type = text.partition(" : ")
    if not text or text[0] == '"':
        return syntax.unquote(text) if text else None
    if token in ("true", "false"):
        return token == "true"
    is_float = type == "f64" or "." in token
    return (
        float(literals.parse_element_literal(token, np.dtype(np.float64)))
        if is_float
        else int(token)
    )


def split_positional_and_keyword_args(
    operator: Any, arguments: list[Any], device: str
) -> tuple[list[Any], dict[str, Any]]:
    """Splits the arguments into positional and keyword ones, as the operator's schema says."""
    parameters = operator._schema.arguments
    if len(parameters) < len(arguments):
        raise UnconvertibleError(f"{operator} takes other arguments in this PyTorch")
    pairs = [
        (parameter, device if parameter.name == "device" else argument)
        for parameter, argument in zip(parameters, arguments, strict=False)
    ]
    positional = [argument for parameter, argument in pairs if not parameter.kwarg_only]
    return positional, {
        parameter.name: argument for parameter, argument in pairs if parameter.kwarg_only
    }


def infer_result_types(op: Op) -> list[str] | None:
    flat = [
        size
        for value in _list_tensor_operands(op)
        for size in shapes.parse_dimension_sizes(value.type)
    ]
    try:
        if None not in flat:
            return _derive_result_types_from_samples(op, [_run_on_cpu_or_meta_device(op, 0)])
        # Try several values for `?`, since it may have to equal another size. A result size that
        # differs between two samples is dynamic too.
        samples = []
        for size in dict.fromkeys([2, 6, *sorted(filter(None, set(flat)))[-4:], 48, 96]):
            try:
                samples.append(_run_on_cpu_or_meta_device(op, size))
            except IllFormed:
                continue
            if len(samples) == 2:
                break
    except UnconvertibleError:
        return None
    types = _derive_result_types_from_samples(op, samples) if samples else None
    pairs = zip(op.results, types or (), strict=False)
    sizes = (
        zip(*map(shapes.parse_dimension_sizes, (v.type, type)), strict=False) for v, type in pairs
    )
    is_guess = len(samples) == 1 and any(a and a != b for axes in sizes for a, b in axes)
    return None if is_guess else types


def _list_tensor_operands(op: Op) -> list[Value]:
    tensors: list[Value] = []
    for value in op.operands:
        to_python_argument(value, tensors.append)
    return tensors


def is_accepted_by_cpu_kernel(op: Op) -> bool | None:
    """Whether the CPU kernel, which checks more than the meta kernel, accepts the op.

    Returns None if the op is dynamic, too large or unknown to PyTorch, and so was not tried.
    """
    try:
        if any(
            "?" in value.type for value in _list_tensor_operands(op)
        ) or not _is_small_enough_to_run(op, 0):
            return None
        _call_operator_with_dummy_inputs(op, 0, "cpu")
    except UnconvertibleError:
        return None
    except IllFormed:
        return False
    return True


def is_random(op: Op) -> bool | None:
    """PyTorch also tags a dropout that is off, so this checks if the op advances the RNG state."""
    try:
        if torch.Tag.nondeterministic_seeded not in get_operator(op).tags:
            return None
    except UnconvertibleError:
        return None
    before = torch.get_rng_state()
    try:
        _call_operator_with_dummy_inputs(op, 2, "cpu")
    except UnconvertibleError, IllFormed:
        return "rand" in op.name
    return not torch.equal(before, torch.get_rng_state())


def _is_small_enough_to_run(op: Op, dynamic_size: int) -> bool:
    tensor_shapes = (
        shape
        for value in (*_list_tensor_operands(op), *op.results)
        for shape in shapes.parse_shapes(value.type)
    )
    return all(
        math.prod(size or dynamic_size for size in shape) <= MAX_RUN_ELEMENTS
        for shape in tensor_shapes
    )


def _run_on_cpu_or_meta_device(op: Op, dynamic_size: int) -> list[Any]:
    if "backward" in op.name:
        raise UnconvertibleError("its kernels trust their caller")
    # The result shapes of these ops depend on their data, which only their meta kernels report.
    is_data_dependent = (
        torch.Tag.dynamic_output_shape in get_operator(op).tags and "index" not in op.name
    )
    if _is_small_enough_to_run(op, dynamic_size) and not is_data_dependent:
        # The CPU kernel may be refusing just the dummy data, so only the meta kernel may call an op
        # ill formed.
        with contextlib.suppress(UnconvertibleError, IllFormed):
            return _call_operator_with_dummy_inputs(op, dynamic_size, "cpu")
    return _call_operator_with_dummy_inputs(op, dynamic_size, "meta")


def _call_operator_with_dummy_inputs(op: Op, dynamic_size: int, device: str) -> list[Any]:
    def create_dummy_tensor(value: Value, integer: int) -> Any:
        shaped = shapes.parse_shaped_type(value.type)
        if not shaped or shaped.element_type not in DTYPES:
            raise UnconvertibleError(f"a value of type {value.type}")
        sizes = [dynamic_size if size is None else size for size in shaped.shape]
        fill = 1 if shapes.is_float(shaped.element_type) else integer
        return torch.full(
            sizes, fill, dtype=getattr(torch, DTYPES[shaped.element_type]), device=device
        )

    operator = get_operator(op)
    for integer in (0, 1):  # 0 is valid as an index, and 1 as a divisor.
        arguments = [
            to_python_argument(value, partial(create_dummy_tensor, integer=integer))
            for value in op.operands
        ]
        positional, keywords = split_positional_and_keyword_args(operator, arguments, device)
        try:
            with warnings.catch_warnings(action="ignore"), torch.no_grad():
                results = operator(*positional, **keywords)
            return list(results) if isinstance(results, tuple) else [results]
        except Exception as error:  # A kernel may refuse with any kind of exception.
            text = str(error).strip().partition("\n")[0]
            if isinstance(error, NotImplementedError) or _UNSUPPORTED_MESSAGE.search(text):
                raise UnconvertibleError(text) from None
    raise IllFormed(text)


def _derive_result_types_from_samples(op: Op, samples: list[list[Any]]) -> list[str] | None:
    if len(samples[0]) != len(op.results):
        return None
    types = []
    for value, *tensors in zip(op.results, *samples, strict=True):
        if not isinstance(tensors[0], torch.Tensor):
            if "tensor<" in value.type:
                return None
            types.append(value.type)
            continue
        axes = zip(*(tensor.shape for tensor in tensors), strict=False)
        sizes = ",".join(str(axis[0]) if len(set(axis)) == 1 else "?" for axis in axes)
        types.append(
            f"{shapes.VALUE_TENSOR}<[{sizes}],{ELEMENTS.get(str(tensors[0].dtype), 'unk')}>"
        )
    return types
