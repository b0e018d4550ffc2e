"""What counts as a wrong result."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from interestingness import Limits, Writer
from interestingness.commands.command import Command
from interestingness.failures import numeric
from interestingness.failures.numeric import Difference, Tensor, Tolerance
from reducer.ir.syntax import BLOB
from reducer.oracles.numeric.backend import Backend, Executor, ModuleRunError, StepFailedError
from reducer.oracles.numeric.framework import Framework
from reducer.search import Case


@dataclass(frozen=True)
class ComparisonResult:
    actual: list[Tensor]
    expected: list[Tensor] | None
    differences: list[Difference]
    # how the backend under test crashed; `actual` is then empty
    crash: ModuleRunError | None = None


@dataclass(frozen=True)
class Comparison:
    """Says what the results are compared with.

    If there is no reference, golden result, script or crash, a result is wrong if it holds a NaN or
    an infinity.
    """

    tested: Backend
    tolerance: Tolerance
    reference: Backend | None = None
    golden: tuple[Tensor, ...] | None = None
    script: Command | None = None
    framework: Framework | None = None  # a reference that needs no compile
    crash: str | None = None  # the signature, if what is wrong is that the module fails when run
    needs_nan: bool = False  # The tested side must give a NaN, or the reference is not even run.

    @property
    def is_nan_mode(self) -> bool:
        return not (self.has_reference or self.script or self.crash) and self.golden is None

    @property
    def has_reference(self) -> bool:
        return bool(self.reference or self.framework)

    @property
    def reducible_argv(self) -> tuple[str, ...]:
        """The command under test, if dropping its flags can change the verdict."""
        compiler = self.tested.compiler
        return compiler.argv if compiler.compiler and not self.script else ()

    def with_compiler_argv(self, argv: Sequence[str]) -> Comparison:
        return replace(self, tested=self.tested.with_compiler_argv(argv)) if argv else self

    def find_differences(
        self, actual: Sequence[Tensor], expected: Sequence[Tensor] | None
    ) -> list[Difference]:
        if expected is None:
            return numeric.find_non_finite_results(actual)
        return numeric.compare_results(actual, expected, self.tolerance)

    def run_and_compare(
        self, executor: Executor, write: Writer, case: Case, limits: Limits, is_parallel: bool
    ) -> ComparisonResult:
        # Most tests show nothing wrong, and one run is enough to tell that. A second run needs no
        # second compile, since a module without weights is kept.
        key = case.text if executor.is_candidate and not BLOB.search(case.text) else None
        run = functools.partial(
            executor.compile_and_run, write=write, call=case.call, limits=limits, key=key
        )
        if key and self.reference and not self.crash and not self.needs_nan:
            actual_results, expected_results = (
                run(backend)[0] for backend in (self.tested, self.reference)
            )
            if not self.find_differences(actual_results, expected_results):
                return ComparisonResult(actual_results, expected_results, [])

        def run_and_check_determinism(backend: Backend) -> list[Tensor]:
            # Only the reference must not read fresh memory. In the other, that may be the bug.
            fills_memory = backend is self.reference
            first, second = run(backend, run_count=2, fills_memory=fills_memory)
            # The two runs need only agree within the tolerance, since a device may add in any
            # order.
            if numeric.compare_results(first, second, self.tolerance):
                cause = ", so it may read memory that it has not written" if fills_memory else ""
                raise StepFailedError(
                    f"two runs of what {backend.label} made give different results{cause}"
                )
            return first

        golden = None if self.golden is None else list(self.golden)
        # It is cheap, so first.
        expected = self.framework.compute_results(case) if self.framework else golden
        with ThreadPoolExecutor(1) as pool:
            reference_future = (
                pool.submit(run_and_check_determinism, self.reference)
                if self.reference and is_parallel
                else None
            )
            try:
                actual, crash = run_and_check_determinism(self.tested), None
            except ModuleRunError as failure:
                actual, crash = [], failure
            if self.needs_nan and not crash and not numeric.has_nan(actual):
                return ComparisonResult(actual, None, [])
            expected = (
                reference_future.result()
                if reference_future
                else run_and_check_determinism(self.reference)
                if self.reference
                else expected
            )
        return ComparisonResult(
            actual, expected, [] if crash else self.find_differences(actual, expected), crash
        )
