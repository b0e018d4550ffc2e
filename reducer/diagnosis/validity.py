"""Says how a result was checked to be well formed, and to fail for the reason of the input."""

import os
from dataclasses import replace
from typing import Any

from interestingness import FILE_PLACEHOLDER
from interestingness.commands import programs
from interestingness.commands.python_environment import get_current_environment
from reducer import installation
from reducer.diagnosis import claims
from reducer.dialects import queries
from reducer.dialects.upstream import VERIFIER
from reducer.finding import (
    ONLY_CUTS,
    PASSING_VARIANT,
    Claim,
    Finding,
    IllFormedOp,
    RunOutcome,
    Topic,
)
from reducer.ir import Program, shapes
from reducer.oracles.failure.oracle import FailureOracle, FailureProblem
from reducer.passes import constants
from reducer.search import Case, Problem, Tester, schedule, variant_search
from reducer.session import Session
from reducer.transforms.anonymization import anonymize_program

MAX_LISTED_OPS = 5


def add_validity_claims(
    finding: Finding, problem: Problem[Any], session: Session, name: str = "the result"
) -> bool:
    """Fills in the fields about checks, and tells the user. `name` is what to call the result.

    Returns whether the result may fail for another reason than the input.
    """
    program, checker = problem.best.program, problem.oracle.op_checker
    violations = checker.list_violations(program) if program else []
    finding.ill_formed = [IllFormedOp(queries.get_label(op), reason) for op, reason in violations]
    faulty = [entry.op for entry in finding.ill_formed]
    ops = [op for op in program.ops if queries.is_compute_op(op)] if program else []
    labels_by_checker = checker.group_labels_by_checker(
        op for op in ops if queries.get_label(op) not in faulty
    )
    unchecked = labels_by_checker.pop("", []) if program else ["IR that it reduced as text"]
    opt = problem.oracle.opt
    if VERIFIER in labels_by_checker and not (
        opt and opt.is_verifier_enabled and opt.is_valid_ir(problem.text)
    ):
        unchecked += labels_by_checker.pop(VERIFIER)
    finding.validated_by, finding.unvalidated = list(labels_by_checker), []
    new_claims = [_create_ill_formed_claim(problem, entry, name) for entry in finding.ill_formed]
    new_claims += [_create_checker_claim(problem, *pair) for pair in labels_by_checker.items()]
    is_unvalidated = False
    if program and problem.slice is None:
        new_claims.append(_create_only_cuts_claim(finding, problem, name))
    elif control := _validate_with_control(finding, problem, name):
        new_claims.append(control)
    else:
        finding.unvalidated = list(dict.fromkeys([*unchecked, *faulty]))
        # A reference has run each step of a numeric reduction, which is more than a verifier does.
        only_verifies = VERIFIER in labels_by_checker and isinstance(problem.oracle, FailureOracle)
        is_unvalidated = bool(finding.unvalidated) or only_verifies
        new_claims += [_create_unvalidated_claim(name, unchecked, faulty)] if is_unvalidated else []
    for claim in new_claims:
        claims.add_and_report_claim(finding, session, claim)
    if program:
        _report_missing_checker_packages(program, session)
    return is_unvalidated


def _create_ill_formed_claim(problem: Problem[Any], faulty: IllFormedOp, name: str) -> Claim:
    """Blames the input only if an op of this kind was ill formed before any rewrite."""
    program = (problem.slice or problem.best).program
    same_label_ops = (
        op for op in (program.ops if program else ()) if queries.get_label(op) == faulty.op
    )
    is_inherited = any(map(problem.oracle.op_checker.describe_op_violation, same_label_ops))
    subject = "the input itself" if is_inherited else f"{name}, but perhaps not the input,"
    return Claim(Topic.DIAGNOSIS, f"{subject} is ill formed here: {faulty.op}: {faulty.reason}")


def _create_checker_claim(problem: Problem[Any], checker: str, labels: list[str]) -> Claim:
    verb = "is" if len(labels) == 1 else "are"
    when = ", before any pass runs" if checker == VERIFIER else ""
    sentence = f"{_format_labels(labels)} {verb} well formed according to {checker}{when}"
    claim = Claim(Topic.CHECKED, sentence)
    opt = problem.oracle.opt
    if checker == VERIFIER and opt.can_run_passes:
        tool = programs.get_invocation_name(opt.program)
        command = (tool, FILE_PLACEHOLDER, *opt.flags, "-o", os.devnull)
        claim.runs.append(
            claims.create_run_record_from_text(command, problem.text, RunOutcome.PASSES)
        )
    return claim


def _format_labels(labels: list[str]) -> str:
    more = len(labels[MAX_LISTED_OPS:])
    return ", ".join(labels[:MAX_LISTED_OPS]) + (f" and {more} more" if more else "")


def _create_only_cuts_claim(finding: Finding, problem: Problem[Any], name: str) -> Claim:
    before, after = (_collect_splat_attributes(case) for case in (problem.start, problem.best))
    if after - before:
        return Claim(Topic.CHECKED, "the input was only cut, and its weights were filled with ones")
    finding.validated_by = [*(finding.validated_by or ()), ONLY_CUTS]
    return Claim(Topic.CHECKED, f"the input was only cut, so {name} has only ops that it had")


def _collect_splat_attributes(case: Case) -> set[tuple[str, str]]:
    attributes = constants.iter_dense_attributes(case.program) if case.program else ()
    return {(data, type) for _, _, data, type in attributes if constants.is_splat(data)}


def _validate_with_control(finding: Finding, problem: Problem[Any], name: str) -> Claim | None:
    if not isinstance(problem.oracle, FailureOracle):
        return None
    if claim_and_trigger := run_control_and_create_claim(problem, name):
        finding.passes_without = claim_and_trigger[1]
    elif passing_command := problem.oracle.original_check.control:
        run = claims.create_run_record_from_text(
            passing_command.typed_argv, problem.text, RunOutcome.PASSES
        )
        sentence = f"{name} passes with the command of --passes-with, as the input does"
        claim_and_trigger = Claim(Topic.CHECKED, sentence, [run]), ""
    else:
        return None
    finding.validated_by = [*(finding.validated_by or ()), PASSING_VARIANT]
    return claim_and_trigger[0]


def run_control_and_create_claim(problem: FailureProblem, name: str) -> tuple[Claim, str] | None:
    """The claim that the result passes under its control, and what the passing variant lacks."""
    oracle = problem.oracle.without_early_stop()
    tester, controls = Tester(oracle.session, oracle), problem.passing_variants[:1]
    if (
        first_passing := variant_search.find_first_passing_variant(tester, problem.best, controls)
    ) is None:
        return None
    variant = first_passing[1]
    sentence = f"{name} passes {claims.describe_variant_changes(oracle, problem.best, variant)}"
    runs = [claims.create_run_record_from_case(oracle, variant, tester.test_case(variant))]
    # The result is not compared with itself, and the earlier case's names must not be kept.
    earlier = next(
        (
            ancestor
            for ancestor in (problem.slice, problem.base)
            if ancestor and ancestor is not problem.best
        ),
        None,
    )
    for _, case in (
        variant_search.apply_variants(earlier, controls, oracle) if problem.base and earlier else ()
    ):
        verdict = (
            tester.test_case(case) if earlier is problem.base else tester.get_cached_verdict(case)
        )
        if earlier and verdict and (verdict.passes or verdict.other_summary):
            effect = "pass" if verdict.passes else "lose this failure"
            which = "a piece of the input" if earlier is problem.slice else "an earlier version"
            sentence += f". The same change made {which} ({earlier.op_count:,} ops) {effect}"
            runs.append(replace(claims.create_run_record_from_case(oracle, case, verdict), ir=None))
    removed_features = (
        change.old for change in claims.list_variant_changes(oracle, problem.best, variant)
    )
    return Claim(Topic.CHECKED, sentence, runs), " and ".join(filter(None, removed_features))


def _create_unvalidated_claim(name: str, unchecked: list[str], faulty: list[str]) -> Claim:
    reasons = ["it found no small change that cures both"]
    if unchecked:
        reasons.append(f"it cannot check {_format_labels(unchecked)}")
    if faulty:
        reasons.append("an op that was ill formed already could hide a new fault")
    caveat = f"mreduce cannot rule out that {name} fails for another reason than the input"
    return Claim(Topic.CHECKED, f"{caveat}: {', and '.join(reasons)}")


def _anonymize_slice(problem: Problem[Any]) -> Case | None:
    program = problem.slice and problem.slice.program
    subgraph = anonymize_program(program, problem.best.program) if program else None
    return Case.from_program(subgraph) if subgraph else None


def recheck_anonymized_slice(problem: Problem[Any], session: Session) -> str | None:
    """What was left of the input before any rewrite, without its weights and names."""
    if not problem.slice or not problem.slice.program:
        return None
    subgraph = _anonymize_slice(problem)
    text: str | None = problem.oracle.recheck(subgraph, is_final=False) if subgraph else None
    if text is None:
        session.note("slice", "none was written, since it needs weights or names of the input")
    return text


def _report_missing_checker_packages(program: Program, session: Session) -> None:
    if session.options.keep_signature or not schedule.is_pass_selected("sizes", session.options):
        return
    labels_by_package: dict[str, list[str]] = {}
    for op in program.ops:
        dialect = queries.get_dialect(op)
        sizes = (size for value in op.operands for size in shapes.parse_dimension_sizes(value.type))
        if (
            dialect.missing_package
            and dialect.uses_type_inference(op)
            and any(size != 1 for size in sizes)
        ):
            labels_by_package.setdefault(dialect.missing_package, []).append(queries.get_label(op))
    for package, labels in labels_by_package.items():
        command = installation.format_install_command(package, get_current_environment())
        session.note(
            "sizes",
            f"those of {', '.join(dict.fromkeys(labels))} were left alone wherever nothing here "
            f"can check a change. Run `{command}` to shrink them",
        )
