"""Says whether a case still takes many times the CPU time or the memory of a baseline."""

import functools
from dataclasses import dataclass, replace
from typing import override

from interestingness import (
    Check,
    Command,
    Limits,
    NotReproducedError,
    Run,
    Verdict,
    format_output_excerpt,
)
from interestingness.check import BUDGET_MARGIN
from interestingness.commands import fast_paths
from interestingness.commands.budget import Budget, Resource
from interestingness.failures.failure import ExcessiveUsage
from reducer.compiler import diagnostics
from reducer.compiler.opt import list_ir_texts_by_readability
from reducer.inputs.opt_reader import ParsedInput
from reducer.inputs.source import InputFile
from reducer.oracles.failure import first_cut
from reducer.oracles.failure.expected_failure import FailingInput
from reducer.oracles.failure.oracle import FailureOracle
from reducer.search import Case, Problem, variant_search
from reducer.session import SessionRunner, timeouts
from reducer.transforms import variants
from reducer.transforms.variants import Variant

MIN_USAGE = {Resource.TIME: 0.05, Resource.MEMORY: 32 << 20}  # sampling cannot tell less apart
# A variant is expected to cost at most this many times an empty module.
MAX_VARIANT_COST_FACTOR = 20


@dataclass(frozen=True)
class UsageOracle(FailureOracle):
    """Each case gets a budget of its own, from a run of `compared_to` or of a `variant` of it.

    With neither, the budget of `check` holds for all.
    """

    compared_to: Command | None = None
    variant: Variant | None = None

    @property
    @override
    def identity(self) -> dict[str, object]:
        return {"check": self.check, "compared_to": self.compared_to}

    @property
    @override
    def failure(self) -> ExcessiveUsage:
        assert isinstance(self.check.failure, ExcessiveUsage)
        return self.check.failure

    def create_budgeted_check(self, case: Case, limits: Limits) -> Check | None:
        """Returns the check with this case's budget.

        Returns None if the case's baseline fails, or costs more than it may.
        """
        command, factor, budget = self.check.command, self.failure.factor, self.check.command.budget
        if not self.variant and not self.compared_to:
            return self.check
        baseline_case = (
            variant_search.apply_edit(case, self.variant.edit, self) if self.variant else case
        )
        if not baseline_case or not budget:
            return None
        baseline = replace(self.compared_to or command, budget=budget.scale(2 / factor))
        write = self.session.blobs.create_file_writer(baseline_case.text)
        run = self.runner.run_and_observe(baseline, write, limits).run
        case_budget = Budget(budget.resource, factor * max(run.usage, MIN_USAGE[budget.resource]))
        return (
            replace(self.check, command=replace(command, budget=case_budget))
            if run.status == 0
            else None
        )

    @override
    def test(self, case: Case, limits: Limits) -> Verdict:
        check = self.create_budgeted_check(case, limits)
        return self._create_oracle_for_check(check).test(case, limits) if check else Verdict(False)

    @override
    def recheck(self, case: Case, is_final: bool) -> str | None:
        oracle = self.create_fixed_budget_oracle(case)
        for text in (
            list_ir_texts_by_readability(case.text, case.program, self.opt) if oracle else ()
        ):
            if oracle and oracle.check.matches_observation(
                self.runner.run_command_on_text(oracle.check.command, text)
            ):
                return text
        return None

    @override
    def reparse_case(self, case: Case) -> None:
        """Returns None, since another search would only measure the edge of the budget again."""

    @override
    def create_stricter_oracle(self, case: Case) -> UsageOracle:
        self.runner.session.note(
            "flaky", "the best version was cheaper on its recheck, so the search goes back"
        )
        return self

    def create_fixed_budget_oracle(self, case: Case) -> FailureOracle | None:
        """Returns an oracle that gives every case the budget of `case`."""
        session = self.runner.session
        limits = session.create_limits(timeouts.get_first_run_timeout(session.options))
        check = session.call(self.create_budgeted_check, case, limits)
        return self._create_oracle_for_check(check) if check else None

    def _create_oracle_for_check(self, check: Check) -> FailureOracle:
        return FailureOracle(
            self.runner, replace(self.failing_input, check=check), check, self.seconds
        )


@dataclass(frozen=True)
class UsageCalibration:
    """Measures the input, and finds its baseline.

    It runs without Python launchers and the symbolizer, which would blur the measurement.
    """

    runner: SessionRunner
    command: Command
    resource: Resource
    factor: float
    file: InputFile
    reading: ParsedInput

    def create_command_baseline_problem(self, case: Case, other: Command) -> Problem[UsageOracle]:
        run = self._run_with_budget(other, case.text, self._usage_limit)
        if run.status != 0:
            raise NotReproducedError(
                f"the --compared-to command {run.describe_exit()} on the input. It must succeed "
                "there."
                f"\nIts output:\n{format_output_excerpt(run.output)}"
            )
        oracle = self._create_oracle(
            self._get_clamped_usage(run) * self.factor, f"`{other.to_shell_text()}`"
        )
        measured_run = self._run_with_budget(
            self.command, case.text, self._get_clamped_usage(run) * self.factor * BUDGET_MARGIN
        )
        if not oracle.check.failure.matches(measured_run):
            raise self._create_not_reproduced_error(
                measured_run, self._get_clamped_usage(run), "the --compared-to command"
            )
        oracle = replace(oracle, compared_to=fast_paths.list_commands_fastest_first(other)[0])
        return Problem(case, case, case.text, oracle)

    def create_variant_baseline_problem(self, case: Case) -> Problem[UsageOracle] | None:
        """Takes a cheap variant of the case as the baseline.

        Returns None if none is cheap enough.
        """
        assert case.program
        max_cost = self._empty_module_usage * MAX_VARIANT_COST_FACTOR
        measured_run = self._run_with_budget(
            self.command, case.text, min(max_cost * self.factor, self._usage_limit)
        )
        max_cost = measured_run.usage / self.factor / BUDGET_MARGIN
        probe_oracle = self._create_oracle(measured_run.usage, "")
        if max_cost < self._empty_module_usage and not measured_run.stop_reason:
            raise self._create_not_reproduced_error(
                measured_run, self._empty_module_usage, "an empty module"
            )
        choices = [
            *variants.SMALL_SIZES,
            *variants.list_variants(case.program)[: variant_search.MAX_VARIANTS],
        ]
        for variant, changed in variant_search.apply_variants(case, choices, probe_oracle):
            if (run := self._run_with_budget(self.command, changed.text, max_cost)).status == 0:
                baseline = f"the same ops without {variant.trigger}"
                oracle = self._create_oracle(self._get_clamped_usage(run) * self.factor, baseline)
                return Problem(case, case, case.text, replace(oracle, variant=variant))
        return None

    def create_half_usage_problem(self, case: Case) -> Problem[UsageOracle]:
        """Sets the budget to a fraction of the model's own cost.

        That serves to cut the model down to where most of its cost lies, so that a variant can be
        built there.
        """
        measured_run = self._run_with_budget(self.command, case.text, self._usage_limit)
        oracle = self._create_oracle(measured_run.usage / 2 / BUDGET_MARGIN, "an empty module")
        return Problem(case, case, case.text, oracle)

    @functools.cached_property
    def _empty_module_usage(self) -> float:
        assert self.reading.program
        empty = first_cut.format_empty_module(self.reading.program)
        return self._get_clamped_usage(
            self._run_with_budget(self.command, empty, self._usage_limit)
        )

    @property
    def _usage_limit(self) -> float:
        if self.resource is Resource.MEMORY:
            return float("inf")  # the memory limit stops it
        return self.runner.session.options.timeout or timeouts.MEASURED_RUN_TIMEOUT

    def _get_clamped_usage(self, run: Run) -> float:
        return max(run.usage, MIN_USAGE[self.resource])

    def _run_with_budget(self, command: Command, text: str, limit: float) -> Run:
        self.runner.session.report_progress(f"measuring {self.resource}")
        fastest = fast_paths.list_commands_fastest_first(command)[0]
        return self.runner.run_command_on_text(
            replace(fastest, budget=Budget(self.resource, limit)), text
        ).run

    def _create_oracle(self, limit: float, baseline: str) -> UsageOracle:
        fastest = fast_paths.list_commands_fastest_first(self.command)[0]
        command = replace(fastest, budget=Budget(self.resource, limit))
        failure = ExcessiveUsage(self.resource, self.factor, baseline)
        check = Check(command, failure, diagnostics.parse_diagnostic_op_features)
        seconds = timeouts.estimate_variant_seconds(
            limit / self.factor if self.resource is Resource.TIME else 0
        )
        return UsageOracle(
            self.runner, FailingInput(self.file, check, seconds, self.reading), check, seconds
        )

    def _create_not_reproduced_error(
        self, measured_run: Run, baseline: float, name: str
    ) -> NotReproducedError:
        format_amount = self.resource.format_amount
        fix = (
            "If that failure is the bug, drop the factor"
            if measured_run.status
            else "Lower the factor"
        )
        return NotReproducedError(
            f"the command {measured_run.describe_exit()} with {format_amount(measured_run.usage)} "
            f"of {self.resource}, and {name} "
            f"takes {format_amount(baseline)}. That is not clearly over {self.factor:g} times. "
            f"{fix}."
        )
