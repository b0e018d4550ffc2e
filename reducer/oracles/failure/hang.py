"""The oracle for `--hang`, which would be very slow if every test had to wait the whole time."""

from dataclasses import dataclass, field, replace
from typing import override

from interestingness import Check, Limits, Verdict
from interestingness.failures.failure import Hang
from reducer.oracles.failure.oracle import FailureOracle
from reducer.search import Case
from reducer.session import timeouts


@dataclass(frozen=True)
class HangOracle(FailureOracle):
    """A case counts as hanging once it runs far longer than the recent ones that ended.

    Each recheck waits the whole time. If that shows a wrong guess, the oracle stops guessing.
    """

    _passing_seconds: list[float] = field(default_factory=list)

    @property
    @override
    def tests_text_verbatim(self) -> bool:
        return self.is_strict and super().tests_text_verbatim

    @override
    def test(self, case: Case, limits: Limits) -> Verdict:
        verdict = super().test(case, limits)
        if verdict.passes:
            self._passing_seconds.append(verdict.seconds)
        return verdict

    @override
    def create_stricter_oracle(self, case: Case) -> FailureOracle:
        return (
            super().create_stricter_oracle(case)
            if self.is_strict
            else self._create_strict_mode_oracle()
        )

    @override
    def _get_check(self, case: Case) -> Check:
        check = super()._get_check(case)
        if self.is_strict or not isinstance(check.failure, Hang):
            return check
        return replace(
            check,
            failure=Hang(timeouts.get_hang_timeout(check.failure.seconds, self._passing_seconds)),
        )

    @override
    def _list_recheck_texts(self, case: Case) -> list[str]:
        """Rechecks only the first form.

        If that does not hang, the short wait is the likely cause.
        """
        forms = super()._list_recheck_texts(case)
        return forms if self.is_strict else forms[:1]
