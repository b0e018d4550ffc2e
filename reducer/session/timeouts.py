"""How long each kind of run may take. Where a function takes the options, `--timeout` overrides."""

from collections.abc import Sequence

from reducer.options import Options

FIRST_RUN_TIMEOUT = 3600.0  # nothing is known yet, and a large model compiles for most of an hour
BATCH_RUN_TIMEOUT = (
    600.0  # for one file of many, or one small test: a hang must not hold up the rest
)
MEASURED_RUN_TIMEOUT = 120.0  # of CPU time, for a blow-up that may never end
OP_CHECK_TIMEOUT = 30.0  # for a framework to judge one op on small dummy data
IMPORT_TIMEOUT = 120.0  # for a framework to load, perhaps from a cold network disk
INDEX_TIMEOUT = 60.0  # for the package index to list the releases
TOTAL_RETRY_TIMEOUT = (
    30.0  # the total for retrying an input that passed, which most likely just passes
)
HANG_FACTOR = 8  # A test counts as hanging after this many times the seconds of one that ended.


def get_first_run_timeout(options: Options, default: float = FIRST_RUN_TIMEOUT) -> float:
    return options.hang or options.timeout or default


def get_test_timeout(options: Options, recent: float) -> float:
    """Limits a test. A smaller case that fails does so about as soon as the `recent` ones did."""
    return options.timeout or 2 + 4 * recent


def get_hang_timeout(limit: float, ended: Sequence[float]) -> float:
    """Limits a test under `--hang` to far longer than the recent tests that `ended` took.

    Each recheck takes the whole `limit`, and notices if this was too short.
    """
    return min(limit, 0.2 + HANG_FACTOR * max(ended[-8:])) if ended else limit


def get_compiled_module_timeout(earlier: Sequence[float]) -> float | None:
    """Limits a run of a compiled candidate. Edits make endless loops, but seldom slow ones."""
    return 0.4 + 5 * max(earlier[-8:]) if earlier else None


def get_retry_timeout(first_timeout: float) -> float:
    """Limits the retry of a test that timed out, perhaps only because the machine was busy."""
    return max(4 * first_timeout, first_timeout + 10)


def get_search_and_job_deadlines(options: Options) -> tuple[float, float]:
    """Returns the seconds of `--time-limit` after which the search, and then the job, must end.

    The last recheck takes a few tests, and a lit test or a report some more.
    """
    limit = options.time_limit or float("inf")
    return limit * (0.75 if options.lit or options.report or options.workarounds else 0.9), limit


def get_recheck_timeout(options: Options, measured_seconds: float) -> float:
    """Limits a run that is made once and is costly to lose, such as a recheck or a trace.

    It may symbolize, print IR after each pass or compile to the end, unlike the measured run.
    """
    return options.hang or max(options.timeout or 0, 60 + 10 * measured_seconds)


def get_script_compiler_timeout(measured_seconds: float) -> float:
    """Limits the compiler of a script, which may have ended it for a hang."""
    return 3 + 2 * measured_seconds


def estimate_variant_seconds(measured_seconds: float) -> float:
    """Estimates the time of a variant that may pass, and so run longer than the measured run."""
    return measured_seconds + 10


def get_input_read_timeout(options: Options) -> float:
    """Limits the opt tool on the input. With `--hang`, it may be the parser that hangs."""
    return 10 + 2 * options.hang if options.hang else FIRST_RUN_TIMEOUT


def get_candidate_read_timeout(input_seconds: float) -> float:
    """Limits the opt tool on a candidate.

    `input_seconds` is the time it took on the larger input.
    """
    return 60 + 20 * input_seconds


def get_cleanup_pass_timeout(op_count: int) -> float:
    """Limits a pass such as `--canonicalize`, which can hang. It does about 5,000 ops a second."""
    return 2 + op_count / 5000
