"""The flags and messages of `iree-run-module`."""

import re
from collections.abc import Iterable, Sequence

from interestingness import FILE_PLACEHOLDER

NAME = "iree-run-module"
PRINT_ONLY_TYPES = "--output_max_element_count=1"
_DEVICE = "--device="
_DEVICES = {"rocm": "hip", **{name: name for name in ("hip", "amdgpu", "cuda", "vulkan", "metal")}}
_TARGET = re.compile(
    r"-iree-hal-target-(?:device|backends)[= ](?:\w+=)?(?:#hal.device.\w+<.)?([a-z]+)"
)
_OTHER_ELEMENT = re.compile(r"element type mismatch; expected (\w+) .*?but have (\w+)")
_STATUS = re.compile(r"(?m)(?:^|: )([A-Z][A-Z_]{4,}); ([^;\n]*)")
_PRINTED_TYPE = re.compile(r"^result\[(\d+)\]: hal.buffer_view\n((?:\d+x)*)(\w+)=", re.MULTILINE)
_INVOCATION_ERROR = re.compile(
    r"parsing (function )?input|buffer_view\.assert|creating (run|VM) context|creating device"
    r"|FLAGS ERROR|no parameter found|looking up function"
)


def build_run_module_argv(
    runner: str, compiler: Sequence[str], flags: Sequence[str]
) -> tuple[str, ...]:
    """Returns the command that runs the module FILE.

    Unless `flags` name a device, it uses the one that the compiler's flags target.
    """
    if not any(flag.startswith(_DEVICE) for flag in flags):
        target = _TARGET.search(" ".join(compiler))
        flags = [_DEVICE + _DEVICES.get(target[1] if target else "", "local-sync"), *flags]
    return (runner, f"--module={FILE_PLACEHOLDER}", *flags)


def without_device_flag(flags: Iterable[str]) -> list[str]:
    return [flag for flag in flags if not flag.startswith(_DEVICE)]


def is_read_only_flag(flag: str) -> bool:
    """Whether the flag is safe to take from a file: it loads no code, and writes nothing."""
    return flag.startswith((_DEVICE, format_parameters_flag("")))


def format_parameters_flag(archive: str) -> str:
    return f"--parameters={archive}"


def build_call_flags(function: str | None, inputs: Iterable[str]) -> list[str]:
    values = [f"--input={value}" for value in inputs]
    return values if function is None else [f"--function={function}", *values]


def format_output_flag(path: str) -> str:
    return f"--output=@{path}"


def parse_element_type_mismatch(output: str) -> tuple[str, str] | None:
    """Returns the element type of an input that was refused, and the expected type."""
    match = _OTHER_ELEMENT.search(output)
    return (match[2], match[1]) if match else None


def parse_error_status(output: str) -> str | None:
    match = _STATUS.search(output)
    return f"{match[1]}; {match[2]}" if match else None


def parse_printed_result_types(output: str) -> dict[int, tuple[list[int], str]]:
    """Returns the shape and the element type of each printed result, by its position."""
    return {
        int(index): ([int(size) for size in sizes.split("x")[:-1]], element)
        for index, sizes, element in _PRINTED_TYPE.findall(output)
    }


def is_module_load_error(output: str) -> bool:
    """Whether the runner rejects the module itself, as one of another release does."""
    return "loading bytecode module" in output


def is_invocation_error(output: str) -> bool:
    """Whether the runner failed before the module's own code ran."""
    return _INVOCATION_ERROR.search(output) is not None
