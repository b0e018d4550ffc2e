"""Explains a numeric result: its worst elements, its script, and the evidence for its report."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from interestingness.commands import programs
from interestingness.commands.command import substitute_file_placeholder
from interestingness.failures.numeric import Tensor
from reducer.compiler.drivers import iree_runner
from reducer.diagnosis import evidence
from reducer.diagnosis.redaction import redact_paths
from reducer.emit import repro_script, sidecar_files
from reducer.emit.repro_script import WORK_DIRECTORY, ComparedResult, ScriptSpec
from reducer.finding import Evidence, Finding
from reducer.ir.syntax import BLOB
from reducer.oracles.numeric import tensors
from reducer.oracles.numeric.comparison import ComparisonResult
from reducer.oracles.numeric.oracle import (
    NumericOracle,
    NumericProblem,
    find_function_by_name,
    map_argument_uids_to_tensors,
)
from reducer.search import Case, Tester

MAX_PRINTED_ELEMENTS = 32


def describe_largest_mismatches(oracle: NumericOracle, outcome: ComparisonResult) -> list[str]:
    if (difference := oracle.find_expected_difference(outcome)) is None:
        return []
    index, actual, lines = (
        difference.result_index,
        outcome.actual[difference.result_index].array,
        [],
    )
    for position in difference.worst_indices:
        expected = (
            f", expected {outcome.expected[index].array[position]:.8g}" if outcome.expected else ""
        )
        lines.append(f"result {index}{list(position)} is {actual[position]:.8g}{expected}")
    return lines


def format_repro_script(
    oracle: NumericOracle,
    case: Case,
    outcome: ComparisonResult | None,
    output: str,
    model: str | None,
) -> str:
    """The text of `OUT.repro.sh`.

    There is no `outcome` where the user's script gives the verdict.
    """
    comparison, tested, call = oracle.comparison, oracle.comparison.tested, case.call
    file = repro_script.to_path_in_script(output)
    inputs = repro_script.to_path_in_script(
        str(sidecar_files.get_sidecar_path(output, sidecar_files.INPUTS))
    )
    if outcome is None:
        assert comparison.script
        test = [
            substitute_file_placeholder(argument, file)
            for argument in comparison.script.typed_argv[:-1]
        ]
        return repro_script.format_user_test_wrapper(test, file, inputs)
    run = tested.build_run_argv(f"{WORK_DIRECTORY}/module", call, inputs, oracle.type_substitutions)
    recipe = ScriptSpec(output, tested.compiler.typed_argv, run, tested.prints_results)
    if comparison.reference:
        recipe.reference = comparison.reference.compiler.typed_argv
    has_narrow_inputs = any(tensor.element_type in tensors.NARROW for tensor in call.arguments)
    framework = comparison.framework
    if framework and not has_narrow_inputs and not framework.list_substituted_ops(case):
        recipe.model, recipe.framework_python = (
            model,
            programs.get_invocation_name(framework.python.executable),
        )
    recipe.python = (programs.find_python_on_path() or Path()).name or sys.executable
    for index, actual in enumerate(outcome.actual):
        kind = (
            "txt"
            if tested.prints_results
            else actual.element_type
            if actual.element_type in tensors.NARROW
            else "npy"
        )
        path, expected = (
            f"{WORK_DIRECTORY}/{index}.{kind}",
            outcome.expected[index] if outcome.expected else None,
        )
        tolerances = comparison.tolerance.get_atol_and_rtol(actual, expected or actual)
        recipe.results.append(ComparedResult(path, expected is not None, *tolerances))
        if not tested.prints_results:
            recipe.run.append(iree_runner.format_output_flag(path))
    return (
        repro_script.format_runtime_failure_script(recipe, inputs)
        if outcome.crash
        else repro_script.format_comparison_script(recipe, inputs)
    )


def describe_offending_pass_range(finding: Finding) -> str:
    """Says where the numbers go wrong, and who judged the IR on each side."""
    good, bad, passes = finding.last_good, finding.first_bad, finding.pass_range or []
    assert good
    if not passes:
        return (
            f"the IR after the last pass is right according to {good.evaluator}, so the cause is "
            "later"
        )
    evaluation = f"The IR before is right according to {good.evaluator}"
    if bad and bad.evaluator == good.evaluator:
        evaluation = (
            f"According to {good.evaluator}, the IR before is right, and the IR after is wrong"
        )
    elif bad:
        evaluation += f", and the IR after is wrong according to {bad.evaluator}"
    if finding.may_be_later:
        evaluation += ". That judge is the same build, so the bug itself may be in a later pass"
    if finding.passes:
        effect = "leads to the wrong numbers" if finding.may_be_later else "makes the numbers wrong"
        return f"{passes[0]} {effect}. {evaluation}"
    end = passes[-1] if bad else f"{passes[-1]}, or in the backend or runtime after them"
    span = f"one of the {len(passes)} passes from {passes[0]} to {end}"
    location = (
        f"{span} leads to the wrong numbers" if finding.may_be_later else f"the cause is in {span}"
    )
    return f"{location}. Nothing here can run the IR between them. {evaluation}"


def add_mismatch_evidence(
    finding: Finding,
    problem: NumericProblem,
    script: str,
    compilers: Sequence[Path],
    pass_diff: str,
) -> None:
    oracle, program, call = problem.oracle, problem.best.program, problem.best.call
    entry = find_function_by_name(program, oracle.function) if program else None
    assert entry
    backends = filter(None, (oracle.comparison.tested, oracle.comparison.reference))
    arguments = [
        argument
        for backend in backends
        for argument in (*backend.compiler.typed_argv, *backend.runner)
    ]
    command = [redact_paths(argument, arguments) for argument in oracle.command.typed_argv]
    finding.evidence = collected = Evidence(
        redact_paths(oracle.failure.summary, arguments),
        [evidence.create_reproducer(command, problem.text)],
        evidence.query_tool_and_host_versions(compilers, oracle.session),
        evidence.build_op_graph(program),
        pass_diff=BLOB.sub('"0x...', pass_diff)[: evidence.MAX_IR_LENGTH // 2],
        script=redact_paths(repro_script.strip_comparison_code(script), arguments),
    )
    for index, (type, tensor) in enumerate(zip(call.argument_types, call.arguments, strict=True)):
        collected.inputs.append(f"arg{index}: {type} = {_format_tensor_values_or_range(tensor)}")
    known_values = oracle.known_values | map_argument_uids_to_tensors(entry, call.arguments)
    tester = Tester(oracle.session, replace(oracle, known_values=known_values, origin=None))
    evidence.find_and_add_triggers(
        finding, tester, problem.best, oracle.comparison.reducible_argv, oracle.opt
    )


def _format_tensor_values_or_range(tensor: Tensor) -> str:
    is_small = tensor.array.size <= MAX_PRINTED_ELEMENTS
    return str(tensor.array.tolist()) if is_small else tensor.format_range()
