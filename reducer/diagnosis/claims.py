"""Turns runs into claims. Whatever a summary or a report says of a result is made here."""

from collections.abc import Sequence

from interestingness import Verdict
from reducer.diagnosis import variant_diff
from reducer.diagnosis.redaction import redact_paths
from reducer.diagnosis.variant_diff import Change
from reducer.finding import Claim, Finding, RunOutcome, RunRecord
from reducer.ir.syntax import BLOB
from reducer.search import Case
from reducer.search.oracle import Oracle
from reducer.session import Session

MAX_IR_LENGTH = 100_000  # characters


def add_and_report_claim(finding: Finding, session: Session, claim: Claim) -> None:
    """Adds the claim to the finding, and tells the user."""
    finding.claims.append(claim)
    session.note(claim.topic, claim.sentence)


def to_run_outcome(verdict: Verdict) -> RunOutcome:
    if verdict.is_interesting:
        return RunOutcome.FAILS
    return RunOutcome.PASSES if verdict.passes else RunOutcome.OTHER


def create_run_record_from_text(
    command: Sequence[str], text: str, outcome: RunOutcome
) -> RunRecord:
    """A program with weights in it is not kept, and neither is a very long one."""
    is_kept = len(text) <= MAX_IR_LENGTH and not BLOB.search(text)
    return RunRecord(tuple(command), outcome, ir=text if is_kept else None)


def create_run_record_from_case(oracle: Oracle, case: Case, verdict: Verdict) -> RunRecord:
    return create_run_record_from_text(
        get_user_facing_argv(oracle, case),
        oracle.get_tested_text(case) or "",
        to_run_outcome(verdict),
    )


def get_user_facing_argv(oracle: Oracle, case: Case) -> tuple[str, ...]:
    """The command that the case was run with, as the user would type it."""
    command = oracle.command
    typed_by_argument = dict(zip(command.argv, command.typed_argv, strict=False))
    return (
        tuple(typed_by_argument.get(argument, argument) for argument in case.argv)
        or command.typed_argv
    )


def list_variant_changes(oracle: Oracle, failing: Case, variant: Case) -> list[Change]:
    assert failing.program and variant.program
    commands = (get_user_facing_argv(oracle, case) for case in (failing, variant))
    return [
        *variant_diff.diff_programs(failing.program, variant.program),
        *variant_diff.diff_commands(*commands),
    ]


def describe_variant_changes(oracle: Oracle, failing: Case, variant: Case) -> str:
    arguments = (*get_user_facing_argv(oracle, failing), *variant.argv)
    return redact_paths(
        variant_diff.format_changes(list_variant_changes(oracle, failing, variant)), arguments
    )


def create_run_record_from_file(
    command: Sequence[str], file: str, outcome: RunOutcome = RunOutcome.FAILS
) -> RunRecord:
    return RunRecord(tuple(command), outcome, file=file)
