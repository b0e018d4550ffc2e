"""What `mreduce numeric` takes beside the common options."""

from dataclasses import dataclass
from pathlib import Path

from interestingness import UsageError
from interestingness.serialization import serializable
from reducer.oracles.numeric import arguments

MODE_USAGE = "say what is wrong with one of --reference, --expected, --nan and --test."


@serializable("compile reference expected nan script inputs function run run_flags atol rtol seed")
@dataclass(frozen=True)
class NumericOptions:
    compile: str
    reference: str | None = None
    expected: tuple[str, ...] = ()
    nan: bool = False
    script: str | None = None
    inputs: tuple[str, ...] = ()
    function: str | None = None
    run: str | None = None
    run_flags: tuple[str, ...] = ()
    atol: float | None = None
    rtol: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        modes = (self.reference, self.expected or None, self.nan or None, self.script)
        if sum(mode is not None for mode in modes) > 1:
            raise UsageError(MODE_USAGE)
        for name in ("atol", "rtol", "seed"):
            if not 0 <= (getattr(self, name) or 0) < float("inf"):
                raise UsageError(f"--{name} is {getattr(self, name)}. Give 0 or more.")

    @property
    def has_comparison_mode(self) -> bool:
        return bool(self.reference or self.expected or self.nan or self.script)

    @property
    def data_files(self) -> list[Path]:
        return arguments.list_tensor_spec_paths([*self.inputs, *self.expected])
