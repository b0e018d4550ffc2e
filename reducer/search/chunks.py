"""The order in which the edits of one pass are tried."""

from collections.abc import Iterator
from dataclasses import dataclass

from reducer.passes.base import Strategy

# With at most this many edits left, they are tried one by one and not in runs.
MIN_EDITS_FOR_DOUBLING = 8
# Each pair is (rejections in a row, chunk size). After that many rejections, a sweep skips the
# chunk sizes up to that size, and goes straight to single edits.
SKIPPED_CHUNK_SIZES = ((3, 2), (7, 4))


@dataclass(frozen=True)
class ChunkCursor:
    """How far a sweep has come. It continues from here after an edit is accepted."""

    chunk: int
    position: int
    streak: int = 0  # how many subsets in a row were accepted right before this one


def iter_chunks(
    edit_count: int, strategy: Strategy, resume: ChunkCursor | None = None
) -> Iterator[tuple[slice, ChunkCursor]]:
    """Yields subsets of `edit_count` edits, each with the cursor to resume from if it is accepted.

    The list is walked once for each chunk size, and the size is then halved. There are no restarts:
    classic ddmin needs three to four times as many tests when several ops matter. The walk runs
    backwards, so that users are removed before the ops that they use, and so that an accepted chunk
    does not shift the edits still to be tried. `ONE_BY_ONE` and `DOUBLING` walk forwards.
    """
    if strategy in (Strategy.ONE_BY_ONE, Strategy.DOUBLING):
        start = resume.position if resume else 0
        run = (
            2 * resume.chunk
            if resume
            and strategy is Strategy.DOUBLING
            and edit_count - start > MIN_EDITS_FOR_DOUBLING
            else 1
        )
        while run > 1:
            yield slice(start, start + run), ChunkCursor(run, start)
            run //= 2
        for position in range(start, edit_count):
            yield slice(position, position + 1), ChunkCursor(1, position)
        return
    chunk, end = (
        (resume.chunk, min(resume.position, edit_count)) if resume else (edit_count, edit_count)
    )
    longest = edit_count if strategy is Strategy.SUBSETS or edit_count == 1 else edit_count - 1
    streak = resume.streak + 1 if resume else 0
    for subset, cursor in _iter_doubled_chunks(chunk, end, streak):
        if subset.stop - subset.start <= longest:
            yield subset, cursor
            streak = 0
    rejection_count = 0
    while edit_count:
        for stop in range(end, 0, -chunk):
            start = max(0, stop - chunk)
            if stop - start <= longest:
                yield slice(start, stop), ChunkCursor(chunk, start, streak)
            rejection_count, streak = rejection_count + 1, 0
        if chunk == 1:
            return
        chunk, end = (min(chunk, edit_count) + 1) // 2, edit_count
        # Where most edits matter, the sizes between would cost as many tests again.
        if any(
            rejection_count >= min_rejections and chunk <= max_chunk
            for min_rejections, max_chunk in SKIPPED_CHUNK_SIZES
        ):
            chunk = 1


def _iter_doubled_chunks(chunk: int, end: int, streak: int) -> Iterator[tuple[slice, ChunkCursor]]:
    """Yields the last 2 chunks after 2 hits in a row, 4 and then 2 after 3 hits, and so on.

    Without this, a sweep that has come down to single edits would spend a test on each of a long
    row of needless ones.
    """
    for doublings in range(streak - 1, 0, -1):
        length = chunk * 2**doublings
        if end > length // 2:  # Otherwise the next shorter run has the same edits.
            start = max(0, end - length)
            yield slice(start, end), ChunkCursor(chunk, start, streak=doublings + 1)
