"""Runs one torch op in PyTorch, eagerly."""

import warnings
from typing import Any

import numpy as np
import torch

from reducer.dialects import queries, torch_checker
from reducer.dialects.dialect import UnconvertibleError
from reducer.frameworks.interpreter import (
    Constants,
    KernelFailedError,
    UnsupportedByFrameworkError,
    ValueReader,
)
from reducer.ir import Op, literals


def run_op_in_pytorch(op: Op, read: ValueReader, weights: Constants) -> list[Any]:
    if op.name == "torch.prim.ListUnpack":
        return [to_numpy(item) for item in torch_checker.to_python_argument(op.operands[0], read)]
    try:
        operator = torch_checker.get_operator(op)
        arguments = [
            torch_checker.to_python_argument(v, lambda item: to_torch(read(item)))
            for v in op.operands
        ]
        positional, keywords = torch_checker.split_positional_and_keyword_args(
            operator, arguments, "cpu"
        )
    except UnconvertibleError:
        raise UnsupportedByFrameworkError(f"the op {queries.get_label(op)}") from None
    if operator._schema.is_mutable:
        raise UnsupportedByFrameworkError(
            f"a form of {queries.get_label(op)} that leaves its operands alone"
        )
    if torch.Tag.nondeterministic_seeded in operator.tags:
        torch.manual_seed(0)  # A resumed run must draw the same numbers.
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            results = operator(*positional, **keywords)
    except Exception as error:  # kernels refuse with any kind of exception
        raise KernelFailedError(str(error).strip().partition("\n")[0]) from None
    return [to_numpy(item) for item in (results if isinstance(results, tuple) else [results])]


def to_torch(data: Any) -> Any:
    if not isinstance(data, np.ndarray):
        return [to_torch(item) for item in data] if isinstance(data, list) else data
    if data.dtype.kind in "biuc" or data.dtype in (np.float16, np.float32, np.float64):
        return torch.from_numpy(data.copy())
    return torch.from_numpy(data.astype(np.float32)).to(getattr(torch, data.dtype.name))


def to_numpy(data: Any) -> Any:
    if not isinstance(data, torch.Tensor):
        return [to_numpy(item) for item in data] if isinstance(data, list) else data
    element = torch_checker.ELEMENTS.get(str(data.dtype), "")
    if element.startswith(("bf", "f8")):
        return data.float().numpy().astype(literals.DTYPES[element])
    return data.resolve_conj().resolve_neg().contiguous().numpy()
