"""Reads the op that a diagnostic prints, which takes knowing some IR."""

import re
from dataclasses import replace

from interestingness import Check, Command, Failure, Observation, Run
from interestingness import check as checks
from interestingness.failures import classification
from interestingness.failures.crash import Crash
from interestingness.failures.diagnostic import Diagnostic
from interestingness.failures.failure import (
    ExcessiveUsage,
    ExitStatus,
    Hang,
    NumericFailure,
    OutputMatch,
    ScriptVerdict,
)
from interestingness.failures.sanitizer import SanitizerReport
from interestingness.serialization import deserialize
from reducer.dialects import queries
from reducer.finding import Finding
from reducer.ir import Op
from reducer.options import Options

# This matches an op in generic form, or in a source line that the diagnostic quotes.
_HEAD = re.compile(r'(?:^|[ =])"?([\w$]+\.[\w$.-]+)(?:"\(.*?\bname = | )("[\w.]+")')
_SCALAR = re.compile(r'constant"\(\) <?\{value = (-?\d[\w.+-]*) :')
_TYPE_WORD = re.compile(r"(?:(?<=x)|\b)(?:[su]?i\d+|bf16|f\d+\w*|index|complex)\b|!torch\.none")
_KINDS: dict[str, type[Failure]] = {
    "crash": Crash, "sanitizer": SanitizerReport, "hang": Hang, "blow-up": ExcessiveUsage,
    "match": OutputMatch, "exit": ExitStatus, "script": ScriptVerdict,
    "mismatch": NumericFailure, "nan": NumericFailure, "runtime": NumericFailure,
}  # fmt: skip


def parse_diagnostic_op_features(printed: str) -> tuple[str, ...]:
    """Returns what may be the reason that an op was refused, besides its name.

    That is the op that it wraps, as `torch.operator` wraps `onnx.Add`, the value of a scalar
    constant, and its element types.
    """
    head = _HEAD.search(printed)
    label = queries.get_label(Op(head[1], properties={"name": head[2]})) if head else None
    carried = [label] if head and label and label != head[1] else []
    signature = printed.rpartition(" : (")[2] if " : (" in printed else ""
    # Any constant can be refused, even one folded from filler constants, so its value counts.
    carried += _SCALAR.findall(printed.partition(" : (")[0])
    return (*carried, *sorted(set(_TYPE_WORD.findall(signature))))


def classify_run(run: Run) -> Failure | None:
    return classification.classify_run(run, parse_diagnostic_op_features)


def deserialize_failure(finding: Finding) -> Failure | None:
    """Rebuilds a finding's failure.

    Returns None if an earlier release stored too little for that.
    """
    if finding.signature is None:
        return None
    failure = deserialize(finding.signature, _KINDS.get(finding.failure.kind, Diagnostic))
    if isinstance(failure, Crash) and failure.error:
        return replace(
            failure, error=replace(failure.error, subject_parser=parse_diagnostic_op_features)
        )
    return (
        replace(failure, subject_parser=parse_diagnostic_op_features)
        if isinstance(failure, Diagnostic)
        else failure
    )


def create_check_from_observation(
    command: Command, observation: Observation, options: Options
) -> Check:
    """Returns the check for the failure in `observation`.

    Raises `NotReproducedError` if there is none.
    """
    return checks.record_failure(
        command, observation, parse_diagnostic_op_features, options.match, options.hang
    )
