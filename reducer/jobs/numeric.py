"""`mreduce numeric`: reduces a program that compiles cleanly and computes the wrong numbers."""

from dataclasses import replace

from interestingness import NotReproducedError, TestSpec, UsageError
from interestingness.commands.command import to_positional_path
from reducer.compiler.argv import DISCARD_OUTPUT
from reducer.diagnosis import claims, evidence, miscompile, mismatch, validity
from reducer.diagnosis.evaluators import EvaluationContext
from reducer.diagnosis.patterns import PatternDiagnosis
from reducer.diagnosis.redaction import redact_paths
from reducer.diagnosis.workarounds import WorkaroundCheckResult, WorkaroundFinder
from reducer.emit import report, sidecar_files
from reducer.emit.sidecar_files import FIRST_BAD, LAST_GOOD
from reducer.finding import Claim, ComparisonSettings, EvaluatedIr, Finding, Origin, Topic
from reducer.inputs import source
from reducer.jobs import lifecycle
from reducer.jobs.output import Output
from reducer.oracles.numeric import cross_checks, expected_mismatch, tensors
from reducer.oracles.numeric.options import NumericOptions
from reducer.oracles.numeric.oracle import NumericProblem
from reducer.oracles.numeric.rounds import RoundSearch
from reducer.search import Tester
from reducer.session import Session


def reduce_numeric(numeric_options: NumericOptions, session: Session) -> Finding:
    output = Output(session, _write_ir_and_input_tensors)
    if output.is_stream:
        raise UsageError("the result has inputs beside it, so -o must name a file.")
    if session.options.lit and not session.options.isolate:
        raise UsageError("a lit test of wrong numbers is a test of one pass. Add --isolate.")
    input_source = source.load_source(session.options.input, session.blobs)
    spec = TestSpec(input_source.path, session.cwd)
    comparison = expected_mismatch.build_comparison(numeric_options, spec, input_source, session)
    output.check_and_lock_output_paths(
        spec,
        [sidecar_files.INPUTS, sidecar_files.EXPECTED, sidecar_files.SCRIPT],
        numeric_options.data_files,
    )
    problem = expected_mismatch.load_numeric_problem(
        lifecycle.create_test_runner(session, spec), input_source, comparison, spec, numeric_options
    )
    data = problem.start.call.arguments + (problem.oracle.comparison.golden or ())
    output.open_resume_state(
        spec, input_source.digest, numeric_options, *(tensor.digest for tensor in data)
    )
    output.unwritten.append(str(output.get_sidecar_path(sidecar_files.SCRIPT)))
    rounds = RoundSearch(session, output.save_problem)
    with lifecycle.write_result_on_exit(session, output.finish):
        with lifecycle.catch_interrupt_or_time_limit(session):
            for compiler in spec.list_compilers():
                session.note("compiler", str(compiler))
            problem = expected_mismatch.record_expected_mismatch(problem, numeric_options)
            session.note("failure", problem.oracle.failure.summary)
            rounds.run(problem)
            output.write_latest_result()
        lifecycle.end_search_unless_interrupted(session)
        if output.latest and not output.is_replaying_journal:
            if rounds.diagnosis:
                claims.add_and_report_claim(
                    output.finding, session, Claim(Topic.DIAGNOSIS, rounds.diagnosis)
                )
            output.finding.comparison_settings = ComparisonSettings(
                problem.start.call.name,
                numeric_options.atol,
                numeric_options.rtol,
                numeric_options.run_flags,
                bool(numeric_options.run or numeric_options.script),
            )
            _diagnose_and_write_outputs(
                output, problem, rounds.origin, spec, input_source.model is not None
            )
    return output.finding


def _write_ir_and_input_tensors(output: Output, problem: NumericProblem) -> None:
    inputs = tensors.serialize_tensors(
        problem.best.call.arguments, "arg", problem.oracle.type_substitutions
    )
    output.finding.inputs = str(output.get_sidecar_path(sidecar_files.INPUTS))
    sidecar_files.replace_tensor_files(output.get_sidecar_path(sidecar_files.INPUTS), inputs)
    output.write_ir(output.name, problem.text)


def _diagnose_and_write_outputs(
    output: Output, initial: NumericProblem, origin: list[Origin], spec: TestSpec, is_model: bool
) -> None:
    assert output.latest
    problem: NumericProblem = output.latest
    session, finding, oracle = output.session, output.finding, problem.oracle
    comparison, written = oracle.comparison, replace(problem.best, text=problem.text)
    validity.add_validity_claims(finding, replace(problem, slice=problem.start), session)
    finding.compile, finding.origin, finding.worst = oracle.command.typed_argv, origin, []
    for index, step in enumerate(origin):
        session.note("fed by" if index else "values", _describe_value_ranges(step))
    outcome = None if comparison.script else oracle.try_run_and_compare(written)
    if outcome is None and not comparison.script:
        raise NotReproducedError("the result no longer runs cleanly. Continue with --resume.")
    if outcome:
        finding.worst = mismatch.describe_largest_mismatches(oracle, outcome)
        finding.cross_check, finding.precision = session.call(
            cross_checks.run_cross_checks, comparison, written, outcome
        )
    for line in finding.worst:
        session.note("worst", f"in the reduced program, {line}")
    for sentence in filter(None, (finding.cross_check, finding.precision)):
        session.note("opinion", sentence)
    _write_ir_and_input_tensors(
        output, problem
    )  # A command with fewer flags may take its inputs in other types.
    if problem.best.program and (is_model or comparison.framework):
        expected_io = (
            (written.call.arguments, outcome.expected) if outcome and outcome.expected else None
        )
        output.write_framework_model(
            problem.best.program,
            (*oracle.command.typed_argv, *DISCARD_OUTPUT),
            oracle.toolchain,
            expected_io,
        )
    if outcome and outcome.expected:
        expected = tensors.serialize_tensors(outcome.expected, "result", {})
        sidecar_files.replace_tensor_files(
            output.get_sidecar_path(sidecar_files.EXPECTED), expected
        )
    script = mismatch.format_repro_script(oracle, problem.best, outcome, output.name, finding.model)
    sidecar_files.write_script(path := output.get_sidecar_path(sidecar_files.SCRIPT), script)
    output.unwritten.remove(str(path))
    finding.script, finding.command = str(path), ("sh", to_positional_path(str(path)))
    finding.compiler_version = oracle.toolchain.get_version()
    changes, pattern_diagnosis = "", None
    if session.options.isolate:
        finding.passes, finding.patterns = [], []
    if session.options.isolate and outcome:
        changes, pattern_diagnosis = _isolate_pass_and_pattern(
            output, EvaluationContext(oracle, problem.best, outcome.expected)
        )
    if session.options.workarounds:
        _add_workarounds(finding, initial, problem)
    if name := session.options.report:
        mismatch.add_mismatch_evidence(finding, problem, script, spec.list_compilers(), changes)
        evidence.add_pattern_and_workaround_evidence(finding, pattern_diagnosis)
        finding.report = output.write_and_report_file("report", name, report.format_report(finding))


def _describe_value_ranges(origin: Origin) -> str:
    phrases = [f"took values in {origin.operand_ranges}"] if origin.operands else []
    phrases += [f"gave values in [{origin.result}]"] if origin.result else []
    return f"{origin.name_with_location} {', and '.join(phrases)}".rstrip()


def _add_workarounds(finding: Finding, initial: NumericProblem, problem: NumericProblem) -> None:
    """Each test runs the module, so only flags that the user has, levels and backends are tried."""
    comparison = replace(initial.oracle.comparison, needs_nan=False)
    tester = Tester(
        problem.oracle.session, replace(problem.oracle, comparison=comparison, baseline=None)
    )
    review = WorkaroundCheckResult(["its module was run on your inputs, and nothing was wrong"])
    finder = WorkaroundFinder(tester, problem.best, initial.start, tries_switches=False)
    finder.find_and_add_workarounds(finding, lambda commands: [review] * len(commands))


def _isolate_pass_and_pattern(
    output: Output, context: EvaluationContext
) -> tuple[str, PatternDiagnosis | None]:
    """Finds the pass and the pattern, and writes the IR around the pass. Returns its diff."""
    session, finding, oracle = output.session, output.finding, context.oracle
    try:
        boundary = miscompile.find_miscompile_boundary(context)
    except miscompile.BadSourceError as cause:
        claims.add_and_report_claim(
            finding, session, Claim(Topic.ISOLATE, f"no pass is named, since {cause}")
        )
        _warn_lit_test_skipped(output)
        return "", None
    before = miscompile.to_readable_ir(oracle, boundary.last_good)
    after = (
        miscompile.to_readable_ir(oracle, boundary.later[-1]) if boundary.bad_evaluator else None
    )
    files = [output.write_sidecar_ir(*pair) for pair in ((LAST_GOOD, before), (FIRST_BAD, after))]
    finding.last_good = EvaluatedIr(files[0], redact_paths(boundary.good_evaluator))
    if boundary.bad_evaluator:
        finding.first_bad = EvaluatedIr(files[1], redact_paths(boundary.bad_evaluator.name))
        finding.may_be_later = boundary.is_evaluated_by_tested_build
    finding.pass_range = boundary.passes
    finding.passes = boundary.passes if boundary.is_narrowed_to_one_pass else []
    claims.add_and_report_claim(
        finding, session, Claim(Topic.ISOLATE, mismatch.describe_offending_pass_range(finding))
    )
    if files[0]:
        session.note("snapshots", " and ".join(filter(None, files)))
    passes = (
        miscompile.reproduce_with_single_pass(oracle, boundary)
        if boundary.is_narrowed_to_one_pass
        else None
    )
    pattern_diagnosis = (
        miscompile.diagnose_offending_pattern(oracle, boundary, passes) if passes else None
    )
    finding.patterns = pattern_diagnosis.names if pattern_diagnosis else []
    for claim in pattern_diagnosis.claims if pattern_diagnosis else ():
        claims.add_and_report_claim(finding, session, claim)
    if (path := session.options.lit) and passes:
        test = miscompile.build_miscompile_lit_test(
            oracle, boundary, passes, redact_paths(oracle.failure.summary)
        )
        remark = " (it fails for as long as the pass prints the IR that is wrong)"
        finding.lit = output.write_and_report_file("lit test", path, test, remark)
    else:
        _warn_lit_test_skipped(output)
    return miscompile.diff_good_and_bad_ir(before, after) if after else "", pattern_diagnosis


def _warn_lit_test_skipped(output: Output) -> None:
    if path := output.session.options.lit:
        output.unwritten.remove(path)
        output.session.note("warning", f"{path} was not written, since no pass is wrong by itself")
