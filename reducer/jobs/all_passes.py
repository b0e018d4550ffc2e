"""Every pass that some job has, for `--passes`, `--skip-passes` and `mreduce passes`."""

from typing import Any

from interestingness import UsageError
from reducer.options import Options
from reducer.search import Pass, schedule


def list_all_passes() -> list[Pass[Any]]:
    from reducer.oracles.numeric import passes as numeric  # here, since it brings numpy

    program = schedule.list_program_passes(None, keep_signatures=False)
    text = [*schedule.list_statement_passes(), *schedule.list_text_passes()]
    constants = [
        numeric.create_scalar_fold_pass({}, False),
        numeric.create_replace_with_twos_pass(False),
    ]
    return [*program, *constants, numeric.DATA_PASS, *text]


def check_requested_pass_names(options: Options) -> None:
    requested = {*options.only_passes, *options.skipped_passes}
    if requested and (
        unknown := sorted(requested - {reduction_pass.name for reduction_pass in list_all_passes()})
    ):
        raise UsageError(f"there is no pass {unknown[0]!r}. See `mreduce passes` for the names.")
