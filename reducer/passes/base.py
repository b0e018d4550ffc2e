"""Defines a pass, and what it tells the search about its edits."""

import enum
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from reducer.edits.draft import Edit
from reducer.ir import Program


class Strategy(enum.Enum):
    """How the search should try a pass's edits."""

    SUBSETS = enum.auto()  # Try all edits together, then halves, down to single edits.
    HALVES = enum.auto()  # Like SUBSETS, but start with halves: all edits would leave nothing.
    ONE_BY_ONE = enum.auto()  # The edits are alternatives. Try one at a time, the best first.
    # Like ONE_BY_ONE, but after each success try twice as many edits together.
    DOUBLING = enum.auto()


@dataclass(frozen=True)
class ParametricEdit:
    """One edit with a number to choose, such as shrinking 64 to 2, 4, 8, 16 or 32.

    `values` are in ascending order, and `create_edit` makes the edit for one of them. The search
    bisects for the smallest value that is interesting.
    """

    values: Sequence[int]
    create_edit: Callable[[int], Edit]


class Tag(enum.Flag):
    NONE = 0
    # The pass writes code that the user never had, which may fail with the same message for a new
    # reason.
    REWRITE = enum.auto()
    # The pass leaves a subgraph of the user's program, so the op checker need not check it.
    CUT = enum.auto()
    # The pass drops operands or makes a `?` static. A lowering may refuse that form for a new
    # reason.
    FORM = enum.auto()
    # The pass only removes ops, so any other error that appears is also in the user's program.
    SLICE = enum.auto()
    FAITHFUL = enum.auto()  # Every remaining op gets the operands that it had in the model.
    # The pass makes tensors smaller, and the remaining elements keep their values.
    CROP = enum.auto()
    LATE = enum.auto()  # The pass changes signatures. On a large program it runs after the others.
    MINOR = enum.auto()  # The pass gains little per test. On a large program it also runs late.
    RARE = enum.auto()  # The pass seldom succeeds, so it waits until the others have no edit left.
    # Whether an edit is well formed does not depend on the others, so bad ones can be left out.
    INDEPENDENT = enum.auto()
    TOOL = enum.auto()  # The pass runs the opt tool, so even finding no edit costs a run.
    # The pass is unfit for a program that is run: it may remove or rename the entry function, or
    # replace the weights or an input.
    COMPILE_ONLY = enum.auto()


@dataclass(frozen=True)
class ProgramPass:
    name: str
    list_edits: Callable[[Program], Iterable[Edit | ParametricEdit]]
    strategy: Strategy = Strategy.SUBSETS
    tags: Tag = Tag.NONE
    # The pass skips larger programs, where it would cost more tests than cutting does.
    max_ops: int | None = None
