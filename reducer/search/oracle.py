"""The interface through which the search tests cases, and the state of a reduction."""

from dataclasses import dataclass
from typing import Protocol, Self

from interestingness import Command, Limits, Verdict
from reducer.dialects.op_checker import OpChecker
from reducer.search.case import Case
from reducer.transforms.variants import Variant


class Oracle(Protocol):
    @property
    def identity(self) -> dict[str, object]:
        """Everything besides the case that a verdict depends on.

        It is part of the journal's key.
        """

    @property
    def command(self) -> Command:
        """The command as the user typed it."""

    @property
    def seconds(self) -> float:
        """How long the test took to fail on the starting case."""

    @property
    def is_ambiguous(self) -> bool:
        """Whether quite different causes could look like the failure."""

    @property
    def op_checker(self) -> OpChecker:
        """The checker that says whether a rewritten op is well formed."""

    @property
    def tests_text_verbatim(self) -> bool:
        """Whether `test` runs a case's text as it is, so that this text is known to fail."""

    @property
    def is_test_conclusive(self) -> bool:
        """Whether a text that has failed in `test` may be saved without a recheck.

        That is not so if luck or time decides, or if the user's script has yet to accept it.
        """

    def prepare_case_for_test(self, case: Case) -> Case | None:
        """Adds what the test needs, such as input tensors.

        Returns None if the case cannot be tested.
        """

    def get_tested_text(self, case: Case) -> str | None:
        """The text that `test` gives to the command."""

    def test(self, case: Case, limits: Limits) -> Verdict:
        """Runs the search's cheap test. It is called on a worker, and the verdict is journaled."""

    def recheck(self, case: Case, is_final: bool) -> str | None:
        """Rechecks the case, and returns the text to write, or None if a fresh run does not fail.

        The final recheck takes no fast path: it runs the commands as the user typed them.
        """

    def reparse_case(self, case: Case) -> Case | None:
        """Returns the case that a new reduction of the written file would start from, or None."""

    def create_stricter_oracle(self, case: Case) -> Self:
        """Returns an oracle that avoids the mistake by which `case` was wrongly accepted."""


@dataclass(frozen=True)
class Problem[AnyOracle: Oracle]:
    start: Case
    best: Case
    text: str  # `best` as it is written to the output; exactly this text has failed
    oracle: AnyOracle
    is_fixed_point: bool = False
    # This is the smallest case that cuts alone gave. It is None if that case is `best`.
    slice: Case | None = None
    passing_variants: tuple[Variant, ...] = ()  # These are its controls: each makes `best` pass.
    base: Case | None = None  # the earlier case that the first of them was found on
    rejected: tuple[Case, ...] = ()  # subgraphs of `start` that were tried before the search
