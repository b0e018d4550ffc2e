"""A framework as the reference: onnxruntime or PyTorch."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from interestingness.commands.python_environment import PythonEnvironment
from interestingness.failures import numeric
from interestingness.failures.numeric import Tensor, Tolerance
from reducer.compiler.toolchain import Toolchain
from reducer.dialects import Trait, queries
from reducer.edits import signature
from reducer.frameworks import extras
from reducer.frameworks.interpreter import (
    Interpreter,
    Kernel,
    KernelFailedError,
    UnsupportedByFrameworkError,
    ValueReader,
    Weights,
    widen_to_f64,
)
from reducer.frameworks.kernels import KernelClient
from reducer.ir import Op, Program, Value, literals
from reducer.oracles.numeric import tensors
from reducer.oracles.numeric.backend import StepFailedError
from reducer.search import Case
from reducer.session import Session

ALTERNATE_FILL_VALUE = 100


class FrameworkError(StepFailedError):
    """The framework fails on an op."""


class UnsupportedOpError(StepFailedError):
    """The framework has no such op."""


@dataclass(frozen=True)
class Framework:
    name: str
    python: PythonEnvironment  # the environment that has the framework
    session: Session
    # If set, `onnx.reference` may stand in for onnxruntime only on the ops with these labels.
    substitutable_ops: frozenset[str] | None = None
    # The labels of the ops for which it has done so, by `is_precise`.
    _substituted_ops: defaultdict[bool, set[str]] = field(
        default_factory=lambda: defaultdict(set), compare=False
    )
    # The first run, the search for good inputs and the capture all ask for the input's values.
    _cached_values: dict[str, dict[int, Tensor]] = field(default_factory=dict, compare=False)

    @classmethod
    def find(cls, name: str | None, toolchain: Toolchain) -> Framework | None:
        """Returns None if `name` is None, or if that framework is not installed."""
        python = extras.find_framework_environment(name, toolchain) if name else None
        return cls(name, python, toolchain.session) if name and python else None

    def to_onnx_reference(self) -> Framework:
        return Framework(extras.ONNX_REFERENCE, self.python, self.session)

    def with_frozen_substitutable_ops(self) -> Framework:
        """Limits `onnx.reference` to the ops that have needed it so far.

        It ignores some attributes, so an edit that moves an op to it could make a false mismatch.
        """
        return replace(self, substitutable_ops=frozenset(self._substituted_ops[False]))

    def list_substituted_ops(self, case: Case, is_precise: bool = False) -> list[str]:
        """Returns the labels of the case's ops that `onnx.reference` has computed."""
        labels = set(map(queries.get_label, case.program.ops if case.program else ()))
        return sorted(labels & self._substituted_ops[is_precise])

    def describe(self, case: Case, is_precise: bool = False) -> str:
        """Names what has computed the results of `case`. Call it after `compute_results`."""
        if not (ops := self.list_substituted_ops(case, is_precise)):
            return self.name
        assert case.program
        if len(ops) == len(
            set(map(queries.get_label, filter(queries.is_compute_op, case.program.ops)))
        ):
            return extras.ONNX_REFERENCE
        return f"{self.name} with {extras.ONNX_REFERENCE} for {', '.join(ops)}"

    def compute_intermediate_tensors(
        self, case: Case, is_precise: bool = False, fill_value: int = 0
    ) -> dict[int, Tensor]:
        """Runs the entry function, and returns every tensor in it by uid.

        A tensor that nothing has initialised holds `fill_value`.
        """
        key = f"{id(case.program)} {case.digest} {is_precise} {fill_value}"
        if (values := self._cached_values.get(key)) is None:
            values = self._interpret_entry_function(case, is_precise, fill_value)
            self._cached_values.clear()
            self._cached_values[key] = values
        return values

    def _interpret_entry_function(
        self, case: Case, is_precise: bool, fill_value: int
    ) -> dict[int, Tensor]:
        entry, program = _get_entry_function(case), case.program
        assert program
        arguments = list(map(_to_array, case.call.arguments))
        try:
            interpreter = Interpreter(
                self._create_kernel(is_precise),
                Weights(program, self.session.blobs),
                is_precise,
                fill_value,
            )
            data_by_uid = interpreter.evaluate_function(entry, arguments)
        except UnsupportedByFrameworkError as error:
            raise UnsupportedOpError(f"{self.name} lacks {error}") from None
        except KernelFailedError as error:
            raise FrameworkError(str(error)) from None
        values = (value for value in Program(entry).values if value.uid in data_by_uid)
        results_by_uid = {
            value.uid: _to_tensor(data_by_uid[value.uid], value, is_precise) for value in values
        }
        return {uid: tensor for uid, tensor in results_by_uid.items() if tensor}

    def compute_results(self, case: Case, is_precise: bool = False) -> list[Tensor]:
        assert case.program
        results = self._compute_results_with_fill_value(case, is_precise, 0)
        if queries.find_ops_with_trait(Trait.UNINITIALIZED, case.program):
            if numeric.compare_results(
                results,
                self._compute_results_with_fill_value(case, is_precise, ALTERNATE_FILL_VALUE),
                Tolerance(),
            ):
                raise FrameworkError(
                    f"{self.name} shows that a result holds data that nothing has written"
                )
        return results

    def _compute_results_with_fill_value(
        self, case: Case, is_precise: bool, fill_value: int
    ) -> list[Tensor]:
        values = self.compute_intermediate_tensors(case, is_precise, fill_value)
        returned = signature.list_return_ops(_get_entry_function(case))[0].operands
        if any(value.uid not in values for value in returned):
            raise UnsupportedOpError(f"{self.name} cannot return a value that is not a tensor")
        return [values[value.uid] for value in returned]

    def run_op(
        self,
        op: Op,
        program: Program,
        operand_values: Mapping[int, Tensor],
        is_precise: bool = False,
    ) -> dict[int, Tensor]:
        """Runs one op on `operand_values`.

        Returns its results by uid, or {} if it cannot run.
        """

        def read(value: Value) -> Any:
            data = _to_array(operand_values[value.uid])
            return widen_to_f64(data) if is_precise else data

        try:
            results = self._create_kernel(is_precise)(
                op, read, Weights(program, self.session.blobs)
            )
        except KeyError, UnsupportedByFrameworkError, KernelFailedError:
            return {}
        pairs = zip(op.results, results, strict=False)
        results_by_uid = {value.uid: _to_tensor(data, value, is_precise) for value, data in pairs}
        return {uid: tensor for uid, tensor in results_by_uid.items() if tensor}

    def _create_kernel(self, is_precise: bool) -> Kernel:
        kernel = KernelClient(self.session.frameworks, self.name, self.python)
        if self.name != extras.ONNXRUNTIME:
            return kernel
        allowed = None if is_precise else self.substitutable_ops

        def run_with_reference_fallback(op: Op, read: ValueReader, weights: Weights) -> list[Any]:
            try:
                return kernel(op, read, weights)
            except UnsupportedByFrameworkError:
                if allowed is not None and queries.get_label(op) not in allowed:
                    raise
            results = replace(kernel, framework=extras.ONNX_REFERENCE)(op, read, weights)
            self._substituted_ops[is_precise].update(map(queries.get_label, op.walk()))
            return results

        return run_with_reference_fallback


def _get_entry_function(case: Case) -> Op:
    assert case.program
    return next(
        function for function in case.program.functions if function.symbol == case.call.function
    )


def _to_array(tensor: Tensor) -> Any:
    return np.asarray(tensor.array, literals.DTYPES[tensor.element_type])


def _to_tensor(data: Any, value: Value, is_precise: bool) -> Tensor | None:
    if not isinstance(data, np.ndarray) or not (
        layout := tensors.parse_shape_and_element_type(value.type)
    ):
        return None
    return Tensor(data, layout[1]) if is_precise else tensors.cast_array_to_tensor(data, layout[1])
