"""The steps of every job whose input makes a command fail: load, start, search and explain."""

import contextlib
from dataclasses import dataclass

from interestingness import Command, TestSpec, UsageError
from interestingness.commands import parse_test
from reducer.compiler.toolchain import Toolchain
from reducer.diagnosis import claims, crash_site, evidence, lit, validity
from reducer.diagnosis.narrowing import Narrowing
from reducer.diagnosis.other_bugs import OtherBugCollector
from reducer.diagnosis.workarounds import WorkaroundFinder
from reducer.dialects import queries
from reducer.emit import report, sidecar_files
from reducer.finding import Claim, RunOutcome, Topic
from reducer.inputs import input_commands, opt_reader, source, weights
from reducer.inputs.input_commands import InputCommand
from reducer.inputs.source import InputFile, Source
from reducer.ir import Program, locations
from reducer.jobs import lifecycle
from reducer.jobs.output import Output
from reducer.options import Options
from reducer.oracles.failure import expected_failure, flakiness, script_compiler
from reducer.oracles.failure import search as failure_search
from reducer.oracles.failure.calibrate import calibrate
from reducer.oracles.failure.first_run import FirstRun
from reducer.oracles.failure.oracle import FailureProblem
from reducer.search import Case, Tester
from reducer.session import Session, SessionRunner

MAX_LISTED_SOURCES = 8


@dataclass
class Task:
    """An input with its test, ready for the first run."""

    session: Session
    source: Source
    spec: TestSpec
    input_commands: list[InputCommand]
    passing_command: Command | None  # that of --passes-with or --compared-to
    runner: SessionRunner
    output: Output
    # These two are set once the search has begun.
    initial: FailureProblem | None = None
    other_bugs: OtherBugCollector | None = None


def load_task(session: Session, preloaded: Source | None = None) -> Task:
    """Reads the input and the test, and refuses bad usage. `preloaded` replaces the input."""
    options, output = session.options, Output(session)
    input_source = preloaded or source.load_source(options.input, session.blobs)
    spec = TestSpec(
        input_source.path, session.cwd, needs_steps=bool(options.isolate or options.lit)
    )
    commands_to_try = input_commands.list_input_commands(input_source, spec, session)
    passing_text = options.compared_to if options.usage_factor else options.passes_with
    passing_command = (
        None
        if passing_text is None
        else spec.from_argv(parse_test.split_command_line(passing_text))
    )
    output.check_and_lock_output_paths(spec, [sidecar_files.SOURCE] if options.isolate else [])
    if (
        input_source.path.resolve().parent
        == output.get_sidecar_path(sidecar_files.OTHER_BUGS).resolve()
    ):
        raise UsageError("the input lies where this -o keeps other bugs. Give another -o.")
    _check_command_supports_options(commands_to_try[0].command, input_source, session)
    input_source.report_preprocessing_note(session)
    runner = lifecycle.create_test_runner(session, spec)
    output.open_resume_state(spec, input_source.digest)
    return Task(session, input_source, spec, commands_to_try, passing_command, runner, output)


def _check_command_supports_options(
    command: Command, input_source: Source, session: Session
) -> None:
    options = session.options
    if command.is_chain and options.usage_factor:
        raise UsageError("a blow-up is measured on one tool. Give the slow step and its input.")
    if options.usage_factor:
        _require_compiler_for_options(command, options)
    if not command.compiler:  # The failing step of a chain or a script is not known yet.
        return
    if options.expect_error and not (
        options.isolate or uses_reproducer_pipeline(input_source, session)
    ):
        lit.require_opt_tool(command.compiler or "")


def uses_reproducer_pipeline(input_source: Source, session: Session) -> bool:
    """Whether the input is a crash reproducer that is run with its own pipeline."""
    return input_source.is_reproducer and not (session.options.command or session.options.test)


def create_initial_problem(task: Task) -> FailureProblem:
    """Runs the input, records its failure, and finds the fastest test that still shows it."""
    session, options, command = task.session, task.session.options, task.input_commands[0].command
    is_hidden = not (
        command.compiler or command.is_chain or options.match is not None or options.hang
    )
    with contextlib.closing(FirstRun(task.runner, task.input_commands[0], is_hidden)) as first:
        failing_input = expected_failure.find_failing_input(task.runner, task.input_commands, first)
        inner = (
            script_compiler.record_script_compiler_failure(
                task.runner, failing_input, first, bool(task.spec.list_compilers())
            )
            if is_hidden
            else None
        )
    if inner:
        session.note("test", f"it runs {inner.check.command.to_shell_text()}")
        with contextlib.suppress(UsageError):  # That command may not work without the script.
            return _report_failure_and_calibrate(task, inner)
    _require_compiler_for_options(failing_input.check.command, options)
    return _report_failure_and_calibrate(task, failing_input)


def _report_failure_and_calibrate(
    task: Task, failing_input: expected_failure.FailingInput
) -> FailureProblem:
    report_expected_failure(task, failing_input)
    if task.session.options.expect_error:
        lit.require_diagnostic_failure(failing_input.check.failure)
    if task.passing_command:
        failing_input = expected_failure.with_validated_control(
            task.runner, failing_input, task.passing_command
        )
    task.output.record_failing_input(failing_input)
    return calibrate(task.runner, failing_input)


def _require_compiler_for_options(command: Command, options: Options) -> None:
    if (options.isolate or options.lit) and not command.compiler and not command.is_chain:
        flag = "--isolate" if options.isolate else "--lit"
        raise UsageError(
            f"{flag} must see the compiler's flags, and this test gives the input to no X-opt or "
            "X-compile that fails. Give what it runs after `--`, a chain as one quoted word: "
            "-- 'A {} | B -'."
        )


def report_expected_failure(task: Task, failing_input: expected_failure.FailingInput) -> None:
    check, opt, note = failing_input.check, failing_input.parsed.opt, task.session.note
    if compiler := Toolchain.from_test(task.spec, task.session, check.command).compiler:
        note("compiler", str(compiler))
    if opt:
        invalid = (
            "" if opt.is_verifier_enabled else " (the input is invalid, so nothing is verified)"
        )
        note("reader", f"{opt.program}{invalid}")
    has_steps = check.step and (check.step > 1 or not check.command.is_script)
    step = f" (in step {check.step} of the chain)" if has_steps else ""
    note("failure", f"{check.failure.kind}: {check.failure.summary}{step}")
    if check.command.has_script_or_pipe_verdict and not check.failure.is_user_defined:
        if check.needs_acceptance:
            note("test", "only this failure counts, although the test may accept others too")
        else:
            note("test", "the test says no, but the compiler crashes, so that crash is reduced")


def run_search(task: Task, initial: FailureProblem) -> FailureProblem:
    """Shrinks the problem, and keeps the best version so far on disk."""
    session, save = task.session, task.output.save_problem
    save(initial)
    task.initial, task.other_bugs = initial, OtherBugCollector(initial)
    reduced = failure_search.reduce_failure(initial, save, task.other_bugs.collect_bug_from_verdict)
    if reduced.best.program:
        for label in weights.find_ops_using_generated_constants(
            reduced.best.program, initial.oracle.failing_input.generated_types
        ):
            warning = (
                f"{label} reads a constant that was elided. Put its real value in, and recheck"
            )
            session.note("warning", warning)
    return reduced


def _query_compiler_version_for_json(problem: FailureProblem) -> str | None:
    """Asking takes about as long as a test, and only JSON shows the answer."""
    session, command = problem.oracle.session, problem.oracle.command
    is_shown = session.options.json or session.options.returns_json
    return Toolchain.from_command(command, session).get_version() if is_shown else None


def diagnose_result(
    task: Task, narrowing: Narrowing | None, whole_file: InputFile | None = None
) -> Narrowing | None:
    """Says how the result was checked, and writes what goes with it, but for the lit test.

    `narrowing` is None if the search was stopped. It returns None if there is no result to explain.
    """
    session, output, options = task.session, task.output, task.session.options
    lifecycle.end_search_unless_interrupted(session)
    if output.latest is None or output.is_replaying_journal:
        return None
    narrowing = narrowing or Narrowing(output.latest, output.latest)
    finding, problem, narrowest = output.finding, narrowing.source, narrowing.narrowest_problem
    if (
        narrowest.oracle.failing_input.script and not narrowing.isolated
    ):  # The user's script is still the test.
        finding.compile, finding.command = (
            finding.command,
            narrowest.oracle.failing_input.script.check.command.typed_argv,
        )
    finding.input = options.input if options.input != source.STDIN else None
    finding.compiler_version = _query_compiler_version_for_json(problem)
    toolchain = Toolchain.from_test(task.spec, session, problem.oracle.command)
    finding.passes = narrowing.passes
    if narrowing.passes is not None:
        finding.patterns = narrowing.pattern_diagnosis.names if narrowing.pattern_diagnosis else []
    narrowing.crash_site = crash_site.describe_crash_site(narrowest)
    if narrowing.crash_site:
        finding.failure.summary += narrowing.crash_site
        session.note("failure", f"{finding.failure.kind}: {finding.failure.summary}")
    for claim in narrowing.claims:
        claims.add_and_report_claim(finding, session, claim)
    name = "the result" if narrowest is problem else "the source-level result"
    is_unvalidated = validity.add_validity_claims(finding, problem, session, name)
    if narrowing.isolated and (
        control := validity.run_control_and_create_claim(narrowing.isolated, "the isolated result")
    ):
        claims.add_and_report_claim(finding, session, control[0])
    if not output.is_stream:
        _write_sidecar_files(task, problem, is_unvalidated)
    if problem.best.program and (task.source.model or options.report):
        _report_op_source_locations(problem.best.program, session)
        output.write_framework_model(
            problem.best.program, problem.oracle.command.typed_argv, toolchain
        )
    if narrowest.oracle.attempt_count > 1 and narrowest.is_fixed_point:
        rate = narrowest.oracle.measure_failure_rate(
            narrowest.text, narrowest.oracle.original_check
        )
        finding.failure_rate = rate
        session.note("flaky", f"the result fails in {rate:.0%} of {flakiness.RATE_RUNS} runs")
    if options.workarounds:
        _add_workarounds(task, problem, whole_file)
    if options.report:
        evidence.add_failure_evidence(
            finding, narrowest, problem, toolchain.compilers, narrowing.crash_site
        )
        evidence.add_pattern_and_workaround_evidence(finding, narrowing.pattern_diagnosis)
        finding.report = output.write_and_report_file(
            "report", options.report, report.format_report(finding)
        )
    return narrowing


def _add_workarounds(task: Task, problem: FailureProblem, whole_file: InputFile | None) -> None:
    """Isolation may have dropped flags, but a workaround starts from the user's own command."""
    from reducer.diagnosis import workaround_checks  # here, since it brings numpy

    assert task.initial
    session, oracle, input = task.session, task.initial.oracle, task.initial.start
    if whole_file and oracle.opt:
        parsed = opt_reader.parse_with_first_working_tool(whole_file, [oracle.opt])
        input = (
            Case.from_program(parsed.program_with_filled_weights or parsed.program)
            if parsed.program
            else input
        )
    is_quick = oracle.failing_input.seconds < workaround_checks.QUICK_SECONDS
    ran = (input, "the input") if is_quick else (problem.best, "the result")
    toolchain = Toolchain.from_command(oracle.command, session)
    tester = Tester(session, oracle.with_whole_compile_timeout())
    WorkaroundFinder(tester, problem.best, input).find_and_add_workarounds(
        task.output.finding,
        workaround_checks.WorkaroundChecker(task.runner, toolchain, *ran).check_workaround_commands,
    )


def write_lit_test(task: Task, narrowing: Narrowing, path: str) -> None:
    expects_error, finding = task.session.options.expect_error, task.output.finding
    # A test of a pass that only carries out an earlier decision would still fail after the fix.
    is_fixable = narrowing.starts_at_root_cause or expects_error
    problem = narrowing.narrowest_problem if is_fixable else narrowing.one_tool
    test = lit.generate_verified_lit_test(problem, expects_error, narrowing.crash_site)
    finding.lit = task.output.write_and_report_file(
        "lit test", path, test.text, f" ({test.outcome})"
    )
    finding.claims.append(Claim(Topic.LIT, test.outcome, test.runs))
    finding.lit_passes_on_control = test.passes_on_variant


def _write_sidecar_files(task: Task, problem: FailureProblem, is_unvalidated: bool) -> None:
    session, output, finding = task.session, task.output, task.output.finding
    subgraph = validity.recheck_anonymized_slice(problem, session) if is_unvalidated else None
    finding.slice = output.write_sidecar_ir(sidecar_files.SLICE, subgraph)
    if finding.slice:
        advice = "Attach it if you doubt that the result shows your bug"
        sentence = f"{finding.slice} is a larger piece of the input that also fails. {advice}"
        run = claims.create_run_record_from_file(problem.oracle.command.typed_argv, finding.slice)
        claims.add_and_report_claim(finding, session, Claim(Topic.SLICE, sentence, [run]))
    if problem.oracle.opt and task.other_bugs:
        output.write_other_bugs(task.other_bugs.recheck_anonymized_bugs())
        for bug in finding.other_bugs or ():
            run = claims.create_run_record_from_file(
                task.other_bugs.command.typed_argv, bug.file, RunOutcome.OTHER
            )
            sentence = f"{bug.file}, a piece of the input, fails in another way: {bug.summary}"
            claims.add_and_report_claim(finding, session, Claim(Topic.OTHER_BUG, sentence, [run]))
    elif problem.oracle.opt:
        output.write_other_bugs({})


def _report_op_source_locations(program: Program, session: Session) -> None:
    for op in list(filter(queries.is_compute_op, program.ops))[:MAX_LISTED_SOURCES]:
        if location := locations.get_source_location(op, program, session.options.input):
            session.note("from", f"{queries.get_label(op)} at {location}")
