"""Failures that come and go, and crashes whose frames vary."""

import math
from dataclasses import replace

from interestingness import Check, Observation
from interestingness.failures.crash import Crash

STEADY_RUNS = 5
RATE_RUNS = 16
FALSE_NEGATIVE_RATE = 0.02  # the accepted risk of rejecting a case that fails as often as the input
MAX_ATTEMPTS = 40


def get_attempt_count(rate: float) -> int:
    """Returns how many tries a case gets to show a failure that comes at this rate."""
    if rate >= 1:
        return 1
    cautious = 0.8 * max(rate, 1 / RATE_RUNS)  # it was measured on few runs
    return min(MAX_ATTEMPTS, math.ceil(math.log(FALSE_NEGATIVE_RATE) / math.log(1 - cautious)))


def describe_failure_rate(rate: float) -> str:
    return f"it shows in {rate:.0%} of runs, so each test gets {get_attempt_count(rate)} tries"


def drop_varying_frames(check: Check, observation: Observation) -> Check:
    """Drops from the check the frames that `observation` lacks.

    After memory corruption, frames vary.
    """
    if isinstance(check.failure, Crash) and not check.matches_observation(observation):
        return replace(
            check, failure=check.failure.with_shared_frames(observation.run) or check.failure
        )
    return check
