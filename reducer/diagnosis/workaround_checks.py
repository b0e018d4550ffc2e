"""Checks what else a workaround changes: the numbers, or the tuning that the input asks for."""

from collections.abc import Sequence
from dataclasses import dataclass

from interestingness import Command, UsageError
from interestingness.commands import fast_paths
from interestingness.failures import numeric
from interestingness.failures.numeric import Tensor, Tolerance
from reducer.compiler import drivers
from reducer.compiler.argv import Argv
from reducer.compiler.toolchain import Toolchain
from reducer.diagnosis.workarounds import WorkaroundCheckResult
from reducer.dialects import queries
from reducer.frameworks import extras
from reducer.oracles.numeric import tensors
from reducer.oracles.numeric.backend import Backend, Executor, ModuleRunError, StepFailedError
from reducer.oracles.numeric.framework import Framework
from reducer.oracles.numeric.oracle import get_result_types
from reducer.search import Call, Case
from reducer.session import SessionRunner, timeouts

QUICK_SECONDS = 15  # An input that compiles within this is run itself, and else the result is.


@dataclass(frozen=True)
class WorkaroundChecker:
    runner: SessionRunner
    toolchain: Toolchain
    case: Case  # the program to run
    name: str  # what to call it

    def check_workaround_commands(self, commands: Sequence[Argv]) -> list[WorkaroundCheckResult]:
        session, call = self.runner.session, self._create_call_with_random_inputs()
        if not commands:
            return []
        session.report_progress("running the workarounds")
        results = session.map(lambda argv: self._compile_and_run_workaround(argv, call), commands)
        ran = [result for result in results if isinstance(result, list)]
        reference = self._compute_framework_reference(call) if call and ran else None
        return [
            self._check_tuning_attributes_kept(argv)
            or self._check_numeric_results(actual, ran, reference)
            for argv, actual in zip(commands, results, strict=True)
        ]

    def _check_tuning_attributes_kept(self, argv: Argv) -> WorkaroundCheckResult | None:
        command = Command.from_argv(argv)
        driver = drivers.get_driver(command)
        requested, dump_command = (
            driver.find_tuning_attributes(self.case.text),
            driver.with_codegen_input_dump(command),
        )
        if not requested or not dump_command:
            return None
        run = self.runner.run_command_on_text(
            fast_paths.select_fastest_command(dump_command), self.case.text
        ).run
        if lost := requested - driver.find_tuning_attributes(run.output):
            return WorkaroundCheckResult(
                [f"it discards the `{min(lost)}` that the input gives"], is_workaround=False
            )
        return None

    def _check_numeric_results(
        self,
        actual: list[Tensor] | str,
        ran: list[list[Tensor]],
        reference: tuple[str, list[Tensor]] | None,
    ) -> WorkaroundCheckResult:
        if isinstance(actual, str):
            return WorkaroundCheckResult([f"its module was not run, since {actual}"])
        on = f"on random inputs, {self.name}"
        if reference:
            if numeric.compare_results(actual, reference[1], Tolerance()):
                return WorkaroundCheckResult(
                    [f"{on} gives other numbers than {reference[0]}"], is_workaround=False
                )
            return WorkaroundCheckResult([f"{on} gives the numbers of {reference[0]}"])
        if len(ran) == 1:
            return WorkaroundCheckResult(
                [f"{on} runs, but there is nothing to compare its numbers with"]
            )
        differs = any(numeric.compare_results(actual, other, Tolerance()) for other in ran)
        numbers = "other numbers than under another" if differs else "the same numbers under each"
        return WorkaroundCheckResult([f"{on} gives {numbers} workaround that ran"])

    def _create_call_with_random_inputs(self) -> Call | None:
        program = self.case.program
        entries = list(filter(queries.is_public_symbol, program.functions)) if program else []
        if len(entries) != 1 or not all(
            map(tensors.parse_shape_and_element_type, get_result_types(entries[0]))
        ):
            return None
        types = tuple(value.type for value in entries[0].regions[0][0].arguments)
        if not all(map(tensors.parse_shape_and_element_type, types)):
            return None
        inputs = tuple(tensors.generate_random_tensors(types, seed=0))
        return Call(entries[0].symbol or "", types, inputs, get_result_types(entries[0]))

    def _compile_and_run_workaround(self, argv: Argv, call: Call | None) -> list[Tensor] | str:
        """The results, or why there are none."""
        session = self.runner.session
        if call is None:
            return "mreduce cannot call it"
        limits = session.create_limits(timeouts.get_recheck_timeout(session.options, QUICK_SECONDS))
        try:
            backend = Backend.from_command(
                "the workaround", Command.from_argv(argv), None, (), session
            )
            write = session.blobs.create_file_writer(self.case.text)
            return Executor(self.runner).compile_and_run(backend, write, call, limits)[0]
        except ModuleRunError as failure:
            return f"the runner fails here with: {failure.signature[:100]}"
        except (UsageError, StepFailedError) as error:
            return str(error).partition("\n")[0].partition(". ")[0].rstrip(":")

    def _compute_framework_reference(self, call: Call) -> tuple[str, list[Tensor]] | None:
        session, program = self.runner.session, self.case.program
        framework = (
            Framework.find(extras.detect_framework(program), self.toolchain) if program else None
        )
        if framework is None:
            return None
        try:
            case = Case(self.case.text, program, call=call)
            results = session.call(framework.compute_results, case)
            return framework.describe(case), results
        except StepFailedError:
            return None
