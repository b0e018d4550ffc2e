"""What `mreduce verify` and `mreduce bisect` have found, as data and as text."""

from dataclasses import dataclass, field
from typing import Any

from interestingness.serialization import serializable, serialize
from reducer.finding import FailureRecord

JSON_VERSION = 1
FIXED, FAILS = "fixed", "fails"
_OUTCOME_LABELS = {
    FIXED: "passes",
    FAILS: "fails alike",
    "fails-differently": "fails differently",
    "unreadable": "cannot read it",
}


@serializable("name outcome detail command")
@dataclass
class BuildResult:
    """One bug on one build."""

    name: str  # of the bug for `verify`, and of the build for `bisect`
    outcome: str
    detail: str
    command: tuple[str, ...]


@serializable("name outcome detail command failure file")
@dataclass
class VerifiedBug(BuildResult):
    failure: FailureRecord
    file: str | None


@serializable("bugs substitutes")
@dataclass
class VerifyResult:
    bugs: list[VerifiedBug]
    substitutes: list[str] = field(default_factory=list)  # used in place of the user's tools

    def to_json(self) -> dict[str, Any]:
        return {"version": JSON_VERSION, **serialize(self)}


@serializable("failure releases first_broken first_fixed sentences")
@dataclass
class BisectResult:
    failure: FailureRecord
    releases: list[BuildResult] = field(default_factory=list)  # those that were run, oldest first
    first_broken: str | None = None
    first_fixed: str | None = None
    sentences: list[str] = field(default_factory=list)  # for the issue

    def to_json(self) -> dict[str, Any]:
        return {"version": JSON_VERSION, **serialize(self)}

    def format_release_rows(self) -> list[str]:
        width = max((len(row.name) for row in self.releases), default=0)
        return [
            f"{row.name:<{width}}  {format_outcome(row):.150}".rstrip() for row in self.releases
        ]


def format_outcome(row: BuildResult) -> str:
    has_detail = row.detail and row.outcome != FAILS
    return (
        f"{_OUTCOME_LABELS[row.outcome]} ({row.detail})"
        if has_detail
        else _OUTCOME_LABELS[row.outcome]
    )
