"""Compares failures of different builds, whose addresses, callers and wording differ."""

import re

from interestingness.failures import frames
from interestingness.failures.diagnostic import normalize_message

_DIAGNOSTICS = ("legalization", "verifier", "error")
_SUBJECT = re.compile(r" \[([^\[\]]*)\]$")
_ILLEGAL_OP = re.compile(r"failed to legalize operation '[\w.]+'")
_FUNCTIONS = re.compile(r" in (?!the pass )(.*?)(?: after the error|$)")
_ASSERTION = re.compile(r"Assertion [`'].*?' failed")


def are_failures_similar(first: tuple[str, str], second: tuple[str, str]) -> bool:
    """Each failure is given as its kind and its summary, which every release has stored."""
    if first[0] in _DIAGNOSTICS and second[0] in _DIAGNOSTICS:
        return _are_messages_similar(first[1], second[1])
    if first[0] != second[0]:
        return False
    if first[0] in ("crash", "sanitizer"):
        return _are_crashes_similar(first[1], second[1])
    return normalize_message(first[1]) == normalize_message(second[1])


def _are_messages_similar(first: str, second: str) -> bool:
    """An op that is wrapped, as `onnx.Conv` is, counts only if both builds print it."""
    messages, ops = [], []
    for summary in (first, second):
        subject = _SUBJECT.search(summary)
        text = normalize_message(summary[: subject.start()] if subject else summary)
        illegal_op = _ILLEGAL_OP.search(text)
        messages.append(
            illegal_op.group() if illegal_op else re.sub(r"\b([su]?i|b?f)\d+\b", "_", text)
        )
        ops.append(set(re.findall(r"\b[a-z]\w*\.[\w.]+", subject[1] if subject else "")))
    return messages[0] == messages[1] and (ops[0] == ops[1] or not all(ops))


def _are_crashes_similar(first: str, second: str) -> bool:
    """Inlining differs between builds, so one top function in common is enough."""
    causes = [re.split(r" \(| in | without | after |,", summary)[0] for summary in (first, second)]
    assertions = [_ASSERTION.findall(summary) for summary in (first, second)]
    function_names = [
        set(frames.take_leading_function_names(match[1].split(" < "))[:2])
        if (match := _FUNCTIONS.search(summary))
        else set()
        for summary in (first, second)
    ]
    has_same_function = not all(function_names) or bool(function_names[0] & function_names[1])
    has_same_assertion = not all(assertions) or assertions[0] == assertions[1]
    return causes[0] == causes[1] and has_same_function and has_same_assertion
