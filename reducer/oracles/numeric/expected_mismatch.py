"""Turns the options of `mreduce numeric` into a program, its inputs and what is wrong with it."""

import contextlib
import time
from dataclasses import replace

from interestingness import Command, NotReproducedError, TestSpec, UsageError, format_output_excerpt
from interestingness.commands import parse_test
from interestingness.commands.command import TMPDIR_PLACEHOLDER
from interestingness.failures import numeric
from interestingness.failures.numeric import DifferenceKind, Tolerance
from reducer.compiler import drivers
from reducer.compiler.drivers import iree_runner
from reducer.compiler.toolchain import Toolchain
from reducer.dialects import Trait, queries
from reducer.edits import repair
from reducer.frameworks import extras
from reducer.inputs import load, opt_reader, program_extraction
from reducer.inputs.source import Source
from reducer.ir import Op, Program
from reducer.oracles.numeric import (
    arguments,
    false_positives,
    input_generation,
    precision,
    randomness,
    tensors,
)
from reducer.oracles.numeric.backend import Backend, Executor, StepFailedError, find_toolchain
from reducer.oracles.numeric.comparison import Comparison, ComparisonResult
from reducer.oracles.numeric.framework import Framework, FrameworkError, UnsupportedOpError
from reducer.oracles.numeric.options import MODE_USAGE, NumericOptions
from reducer.oracles.numeric.oracle import (
    NumericOracle,
    NumericProblem,
    get_result_types,
    map_argument_uids_to_tensors,
)
from reducer.passes import constants
from reducer.search import Call, Case, Problem
from reducer.session import Session, SessionRunner, timeouts

# beside the file, as out.inputs is beside out.mlir
INPUTS_DIRECTORY = f"{TMPDIR_PLACEHOLDER}/../input.inputs"
_FRAMEWORKS = {"onnx": extras.ONNXRUNTIME, "pt2": extras.PYTORCH}


def build_comparison(
    numeric_options: NumericOptions, spec: TestSpec, source: Source, session: Session
) -> Comparison:
    """Builds the comparison, and adds its commands to `spec`.

    `load_numeric_problem` adds the golden results.
    """
    compiler = spec.from_argv(parse_test.split_command_line(numeric_options.compile))
    runner = (
        None
        if numeric_options.run is None
        else spec.from_argv(parse_test.split_command_line(numeric_options.run))
    )
    spec.references.add_argv(numeric_options.run_flags, spec.cwd)
    tested = Backend.from_command("--compile", compiler, runner, numeric_options.run_flags, session)
    spec.references.words.add(tested.runner[0])  # so that a worker looks for its own
    reference = script = None
    default = (
        _FRAMEWORKS[source.model[0]]
        if source.model and not numeric_options.has_comparison_mode
        else None
    )
    if (name := numeric_options.reference or default) in extras.PACKAGES:
        toolchain = find_toolchain(compiler, session)
        if (framework := Framework.find(name, toolchain)) is None:
            raise UsageError(
                extras.describe_unavailable_framework(name, "the reference", toolchain)
            )
        if tested.prints_results:
            raise UsageError(f"{name} gives tensors, and --run only prints. Drop one of them.")
        return Comparison(
            tested, Tolerance(numeric_options.atol, numeric_options.rtol), framework=framework
        )
    if numeric_options.reference is not None:
        command = spec.from_argv(parse_test.split_command_line(numeric_options.reference))
        reference = _create_reference_backend(command, runner, numeric_options, session)
    if numeric_options.script is not None:
        script = spec.from_test(numeric_options.script, (), False)
        script = replace(
            script.with_flags(INPUTS_DIRECTORY), typed_argv=(*script.typed_argv, INPUTS_DIRECTORY)
        )
    return Comparison(
        tested, Tolerance(numeric_options.atol, numeric_options.rtol), reference, None, script
    )


def load_numeric_problem(
    runner: SessionRunner,
    source: Source,
    comparison: Comparison,
    spec: TestSpec,
    numeric_options: NumericOptions,
) -> NumericProblem:
    """Returns the program with its inputs, and an oracle that does not yet know what is wrong."""
    session, tested = runner.session, comparison.tested
    tools = Toolchain.from_test(spec, session, tested.compiler).candidate_opt_tools
    if source.log and not program_extraction.list_program_files(source, tools, ()):
        raise UsageError("a log of IR dumps cannot be run. Give the model itself.")
    file = load.list_input_files(source, spec, session, session.create_directory())[0]
    source.report_preprocessing_note(session)
    parsed = opt_reader.parse_with_first_working_tool(file, tools)
    if not parsed.program or not parsed.opt or not parsed.opt.is_verifier_enabled:
        reason = parsed.error or "it does not verify"
        raise UsageError(
            parsed.paste_error or f"the input is not valid MLIR: {reason}. Repair it first."
        )
    if filled := parsed.program_with_filled_weights:
        if numeric_options.expected:
            raise UsageError("--expected needs the weights, which were elided. Give them too.")
        session.note("input", "its elided weights were filled with ones")
    program = filled or parsed.program
    if edits := list(constants.inline_non_constant_op_resources(program)):
        program = repair.apply_edits(program, edits) or program
    entry = _select_entry_function(
        program, numeric_options.function, tested.runner if tested.prints_results else ()
    )
    types = [argument.type for argument in entry.regions[0][0].arguments]
    if numeric_options.inputs:
        inputs = arguments.read_and_validate_tensors(
            numeric_options.inputs, types, "--input", "argument"
        )
    elif numeric_options.expected and types:
        raise UsageError("--expected fits only the inputs that gave it. Add them with --input.")
    else:
        inputs = tensors.generate_random_tensors(types, numeric_options.seed)
        if inputs:
            session.note("inputs", f"random, from --seed {numeric_options.seed}")
    if numeric_options.expected:
        golden = arguments.read_and_validate_tensors(
            numeric_options.expected, get_result_types(entry), "--expected", "result"
        )
        comparison = replace(comparison, golden=tuple(golden))
    known_values = map_argument_uids_to_tensors(entry, inputs)
    name = entry.symbol or ""
    executor = Executor(runner)
    oracle = NumericOracle(
        session, executor, runner.local, comparison, parsed.opt, name, known_values
    )
    if (case := oracle.prepare_case_for_test(Case.from_program(program))) is None:
        raise UsageError(
            f"the results of @{entry.symbol} are no tensors that mreduce can read. Use a script: "
            "mreduce FILE --test SCRIPT --keep-signature."
        )
    if comparison.is_nan_mode and not all(tensor.is_finite for tensor in inputs):
        raise UsageError(
            "--nan requires finite inputs, but one holds a NaN or an infinity. Replace it."
        )
    if tested.prints_results:
        oracle = replace(oracle, signature=(case.call.argument_types, case.call.result_types))
    if inputs and not numeric_options.inputs:
        oracle, case = input_generation.choose_in_domain_inputs(
            oracle, case, entry, numeric_options.seed
        )
    oracle, case = randomness.replace_random_ops_with_arguments(oracle, case)
    return Problem(case, case, case.text, oracle)


def _create_reference_backend(
    command: Command, runner: Command | None, numeric_options: NumericOptions, session: Session
) -> Backend:
    return Backend.from_command(
        "--reference",
        command,
        runner,
        iree_runner.without_device_flag(numeric_options.run_flags),
        session,
    )


def _select_entry_function(program: Program, name: str | None, runner: tuple[str, ...]) -> Op:
    functions = (
        function
        for function in program.functions
        if queries.is_public_symbol(function) and function.symbol
    )
    public = {Call(function.symbol or "").name: function for function in functions}
    name = name or next((argument for argument in runner if argument in public), None)
    name = name or ("main" if len(public) != 1 else next(iter(public)))
    if (entry := public.get(name.removeprefix("@"))) is None:
        names = ", ".join(public) or "there is none"
        raise UsageError(
            f"no public function is called {name!r}. Name one with --function: {names}."
        )
    return entry


def record_expected_mismatch(
    problem: NumericProblem, numeric_options: NumericOptions
) -> NumericProblem:
    """Runs the input, and makes the oracle keep what is wrong with it."""
    oracle, case, session = problem.oracle, problem.start, problem.oracle.session
    comparison, limits = (
        oracle.comparison,
        session.create_limits(timeouts.get_first_run_timeout(session.options)),
    )
    session.report_progress("waiting for the first run")
    start = time.monotonic()
    if comparison.script:
        observation = session.call(oracle.run_script, case, limits)
        if not observation.is_accepted:
            raise NotReproducedError(
                f"the test {observation.run.describe_exit()}. It gets the file and the directory "
                "of its inputs, and "
                "must exit with 0 when the result is wrong.\nIts output:\n"
                + format_output_excerpt(observation.run.output)
            )
        return replace(problem, oracle=replace(oracle, seconds=observation.run.seconds))
    try:
        outcome = session.call(oracle.run_and_compare, case, limits)
    except UnsupportedOpError as error:
        raise UsageError(f"{error}. Use another compiler as --reference, or --expected.") from None
    except StepFailedError as error:
        fix = (
            "Check that the inputs fit the model, and give real ones with --input."
            if isinstance(error, FrameworkError)
            else "Each command must compile and run cleanly and repeatably. To reduce a failure of "
            "the compiler, use `mreduce FILE -- COMMAND`; for a slow run, raise --timeout."
        )
        raise NotReproducedError(f"{error}\n{fix}") from None
    if framework := comparison.framework:
        session.note("reference", f"{framework.describe(case)}, in {framework.python.prefix}")
        comparison = replace(comparison, framework=framework.with_frozen_substitutable_ops())
        oracle = replace(oracle, comparison=comparison)
    if outcome.crash:
        if iree_runner.is_module_load_error(outcome.crash.output):
            raise UsageError(
                f"{outcome.crash}\n{comparison.tested.runner[0]} cannot load the module. "
                f"Put the {iree_runner.NAME} of the compiler's release beside the compiler."
            )
        if iree_runner.is_invocation_error(outcome.crash.output):
            raise UsageError(f"{outcome.crash}\nCheck --input, --parameters and --run-flag.")
        comparison = replace(comparison, crash=outcome.crash.signature, golden=None)
        seconds = time.monotonic() - start
        oracle = replace(oracle, comparison=comparison, seconds=seconds)
        return replace(problem, oracle=_guard_against_new_crashes(oracle, case, numeric_options))
    if comparison.is_nan_mode and not numeric_options.nan:
        raise UsageError(f"the module runs cleanly, so {MODE_USAGE}")
    if not outcome.differences:
        raise NotReproducedError(_describe_no_mismatch(outcome))
    oracle = replace(
        oracle, expected_difference=outcome.differences[0], seconds=time.monotonic() - start
    )
    _raise_if_only_rounding_error(oracle, case, outcome)
    if comparison.golden is not None:
        oracle = _find_reference_matching_golden(oracle, case, outcome, numeric_options)
    if outcome.differences[0].kind is DifferenceKind.NAN and not numeric.has_nan(
        outcome.expected or ()
    ):
        oracle = replace(oracle, comparison=replace(oracle.comparison, needs_nan=True))
    return replace(problem, oracle=oracle)


def _raise_if_only_rounding_error(
    oracle: NumericOracle, case: Case, outcome: ComparisonResult
) -> None:
    """A user who gives tolerances has said how much rounding is acceptable."""
    actual, expected = outcome.actual, outcome.expected
    if not expected or oracle.comparison.tolerance != Tolerance():
        return
    if not false_positives.may_be_rounding_error(actual, expected):
        return
    oracle.session.report_progress("running the program in higher precision")
    exact = oracle.session.call(precision.compute_high_precision_results, oracle, case)
    if exact and false_positives.is_rounding_error(actual, expected, exact):
        compiler_error, reference_error = (
            numeric.compute_max_absolute_error(results, exact) for results in (actual, expected)
        )
        raise NotReproducedError(
            f"no mismatch but rounding: against a run in higher precision, the compiler is off by "
            f"{compiler_error:.3g} and the reference by {reference_error:.3g}. To reduce that all "
            "the same, give "
            "--atol and --rtol."
        )


def _guard_against_new_crashes(
    oracle: NumericOracle, case: Case, numeric_options: NumericOptions
) -> NumericOracle:
    """Any edit is safe if the ops cannot crash, or if the module of a plain command must not."""
    session, comparison = oracle.session, oracle.comparison
    if comparison.has_reference or comparison.tested.prints_results:
        return oracle
    ops = filter(queries.is_compute_op, case.program.ops) if case.program else ()
    are_total = (
        queries.get_dialect(op).is_total or Trait.CALL in queries.get_traits(op) for op in ops
    )
    if all(are_total) and comparison.crash and "SIGFPE" not in comparison.crash:
        return replace(oracle, has_only_total_ops=True)
    session.report_progress("looking for a command whose module runs")
    for command in drivers.IREE.iter_reference_commands(comparison.tested.compiler):
        backend = _create_reference_backend(command, None, numeric_options, session)
        probe = replace(oracle, comparison=replace(comparison, tested=backend))
        if (outcome := probe.try_run_and_compare(case)) and not outcome.crash:
            session.note("reference", f"{command.to_shell_text()} (its module runs)")
            return replace(oracle, comparison=replace(comparison, reference=backend))
    return oracle


def _describe_no_mismatch(outcome: ComparisonResult) -> str:
    if outcome.expected is None:
        ranges = "; ".join(tensor.format_range() for tensor in outcome.actual[:4])
        return f"no NaN or infinity in the results ({ranges}). Try other inputs."
    error = numeric.compute_max_absolute_error(outcome.actual, outcome.expected)
    is_exact = error == 0
    fix = "Try other inputs." if is_exact else "If that is the bug, set --atol and --rtol below it."
    return f"no mismatch: the largest error is {error:.3g}. {fix}"


def _find_reference_matching_golden(
    oracle: NumericOracle, case: Case, outcome: ComparisonResult, numeric_options: NumericOptions
) -> NumericOracle:
    """Looks for a framework or a compiler command that gives the golden results.

    The golden results fit only the whole program, so its parts need such a reference.
    """
    session, comparison = oracle.session, oracle.comparison
    name = extras.detect_framework(case.program) if case.program else None
    framework = Framework.find(name, oracle.toolchain)
    if framework and not comparison.tested.prints_results:
        with contextlib.suppress(StepFailedError):
            if not comparison.find_differences(
                session.call(framework.compute_results, case), outcome.expected
            ):
                framework = framework.with_frozen_substitutable_ops()
                session.note(
                    "reference", f"{framework.describe(case)} (it gives the expected results)"
                )
                return replace(
                    oracle, comparison=replace(comparison, framework=framework, golden=None)
                )
    tested = comparison.tested
    for command in (
        () if tested.prints_results else drivers.IREE.iter_reference_commands(tested.compiler)
    ):
        backend = _create_reference_backend(command, None, numeric_options, session)
        probe = replace(oracle, comparison=replace(comparison, tested=backend))
        if (
            (result := probe.try_run_and_compare(case))
            and not result.differences
            and not result.crash
        ):
            session.note("reference", f"{command.to_shell_text()} (it gives the expected results)")
            comparison = replace(comparison, reference=backend, golden=None)
            return replace(oracle, comparison=comparison)
    session.note(
        "reference",
        "no plain configuration gives the expected results, so there is no reference for a part of "
        "the program; only what leaves the results unchanged is removed",
    )
    if name and not framework:
        advice = extras.describe_unavailable_framework(name, "a better reference", oracle.toolchain)
        session.note("reference", advice)
    return replace(oracle, kept_results=tuple(outcome.actual))
