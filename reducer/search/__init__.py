"""The search, which shrinks a case for as long as it still fails.

The search keeps the smallest case known to fail. It asks each pass for edits, and accepts the first
smaller case that still fails. The order of candidates depends only on earlier verdicts. Spare
workers may test ahead, but must not change anything that this order reads.

Start at `reduce_case` in `checkpoints.py`. docs/search.md describes the order, the invariants and
what each file does.
"""

from reducer.search.case import Call, Case
from reducer.search.checkpoints import reduce_case
from reducer.search.oracle import Problem
from reducer.search.schedule import Pass
from reducer.search.tester import Tester

__all__ = ["Call", "Case", "Pass", "Problem", "Tester", "reduce_case"]
