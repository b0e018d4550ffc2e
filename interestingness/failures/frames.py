"""Reads the stack traces of LLVM's signal handler and of the sanitizers."""

import collections
import functools
import itertools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

from interestingness.serialization import serializable

EXPECTED_FRAME_COUNT = 4
SEARCHED_FRAME_COUNT = 24
RECURSION_REPEATS = 20  # Only runaway recursion repeats a function this often in one trace.
# A frame more than this many bytes past a symbol is in another function.
MAX_FUNCTION_BYTES = 1 << 16
_SYMBOLIZED = re.compile(r"#(\d+) +(?:0x([0-9a-f]+) +)?(?:in )?(.*)")
_RAW = re.compile(r"^\s*(\d+) +(\S+) +0x([0-9a-f]+) ?(.*?)(?: \+ (\d+))?$")
_MARKUP = re.compile(r"\{\{\{bt:(\d+):0x([0-9a-f]+)")
_MODULE = re.compile(r" ?\(([^()]*?)\+0x[0-9a-f]+\)( \(BuildId: \w+\))?$")
_SOURCE = re.compile(r" (\S+:\d+(:\d+)?|\S+\.(c|cc|cpp|h|inc))$")
_SYSTEM = re.compile(
    r"lib(c|pthread|stdc\+\+|c\+\+\w*|gcc_s|system\w*)[.-]|sysdeps/|nptl/|/csu/|/glibc|/libsanitizer/"
    r"|^\./(assert|intl|libio|malloc|misc|signal|stdio-common|stdlib|string)/"
)
_HANDLER = re.compile(r"PrintStackTrace|RunSignalHandlers|SignalHandler|__restore_rt|_sigtramp")
# Any bug can end in containers, allocators or builders, at frames that vary.
_SUPPORT_FUNCTION = re.compile(
    r"(std|__gnu_cxx)::|llvm::(SmallVector|DenseMap|SmallPtrSet|ArrayRef|detail::|cast|dyn_cast|isa"
    r"|Cast(Info|IsPossible)|llvm_unreachable|report_fatal|report_bad_alloc)"
    r"|mlir::(Operation::create|OpBuilder::|(Type|Attribute|Value)::(dyn_)?cast$)"
    r"|_*(GI_|libc_|pthread_|assert_|mem(cpy|move|set)|int_(malloc|free)|cxa_)"
    r"|(abort|raise|gsignal|malloc|free|realloc|operator (new|delete))\b"
)
_DRIVER = re.compile(r"OpToOpPassAdaptor|PassManager::run|MlirOptMain|^main$")


@serializable("function module offset text")
@dataclass(frozen=True)
class Frame:
    function: str  # without arguments; "" if unknown
    module: str
    offset: str  # the address within its page, which address randomisation leaves alone
    text: str

    @property
    def function_or_address(self) -> str:
        return self.function or f"{self.module}+0x{self.offset}"

    @property
    def is_in_system_library(self) -> bool:
        return bool(_SYSTEM.search(self.module))


def take_leading_function_names(labels: Iterable[str]) -> list[str]:
    """The labels of the top frames, up to the first of which only the address is known."""
    return list(itertools.takewhile(lambda label: "+0x" not in label, labels))


def has_offsets_in_order(trace: list[Frame], expected_offsets: Iterable[str]) -> bool:
    """Whether the top of the trace has frames with these offsets, in this order."""
    offsets = iter(frame.offset for frame in trace[:SEARCHED_FRAME_COUNT])
    return all(offset and offset in offsets for offset in expected_offsets)


def has_symbolizer_markup(output: str) -> bool:
    """Whether the output has a trace in LLVM's symbolizer markup, which holds only addresses."""
    return _MARKUP.search(output) is not None


@functools.lru_cache(maxsize=4)  # One verdict asks about the same output several times.
def parse_first_trace(output: str) -> list[Frame]:
    frames: list[Frame] = []
    for line in output.splitlines():
        if raw := _RAW.match(line):
            number, module, address, text, distance = raw.groups("0")
            # macOS names the nearest exported symbol, however far away that is.
            if int(distance[:18]) > MAX_FUNCTION_BYTES:
                text = f"{_parse_function_name(text)}+{distance}"
        elif markup := _MARKUP.match(line):
            number, address, module, text = *markup.groups(), "", ""
        elif symbolized := _SYMBOLIZED.search(line, 0, 4096) if "#" in line[:12] else None:
            number, address, text = symbolized.groups("")
            location = _MODULE.search(text) or _SOURCE.search(text)
            module = location.group(1) if location else ""
            text = text[: location.start()] if location else text
            text = _SOURCE.sub("", text)
        else:
            continue
        if int(number) == 0 and frames:
            break
        if frames or int(number) == 0:
            module = module if _SYSTEM.search(module) else os.path.basename(module)
            frames.append(Frame(_parse_function_name(text), module, address[-3:], text))
    return frames


@functools.lru_cache(maxsize=1024)  # The tests of one reduction print the same frames.
def _parse_function_name(text: str) -> str:
    """Shortens `void a::f<T>(int) const` to `a::f`. A callback is named after its creator."""
    text = text.replace("(anonymous namespace)::", "").replace("[abi:cxx11]", "")
    text = text.removeprefix("decltype(auto) ")
    text = text.rpartition("::callback_fn<")[2]
    if text.startswith("(<"):  # (<unknown module>): code from a JIT
        return ""
    while (stripped := re.sub(r"<[^<>]*>", "", text)) != text:
        text = stripped
    head = text.partition("(")[0].split()
    return head[-1] if head else ""


def drop_signal_handler_frames(frames: list[Frame]) -> list[Frame]:
    """Drops the signal handler's frames. libc's trampoline separates them from the program's."""
    is_handled = any(_HANDLER.search(frame.text) for frame in frames[:8])
    if not frames or not (is_handled or not frames[0].function):
        return frames
    for index, frame in enumerate(frames[:8]):
        if frame.is_in_system_library:
            return frames[index + 1 :]
    return [frame for frame in frames if not _HANDLER.search(frame.text)]


def select_identifying_frames(frames: list[Frame]) -> list[Frame]:
    """Returns the top frames, which tell one bug from another. Lower ones vary with the input."""
    resolved = (frame for frame in frames if frame.module + frame.function)
    program_frames = [
        frame
        for frame in resolved
        if not frame.is_in_system_library and not _SUPPORT_FUNCTION.match(frame.function)
    ]
    counts = collections.Counter(
        frame.function_or_address
        for frame in program_frames
        if not _DRIVER.search(frame.function_or_address)
    )
    if cycle := {
        f.function_or_address: f
        for f in program_frames
        if counts[f.function_or_address] >= RECURSION_REPEATS
    }:
        # A stack overflows anywhere in the cycle, so its order means nothing.
        return [cycle[label] for label in sorted(cycle)[:EXPECTED_FRAME_COUNT]]
    top: dict[str, Frame] = {}
    for frame in program_frames:
        if len(top) == EXPECTED_FRAME_COUNT or (top and _DRIVER.search(frame.function)):
            break
        top.setdefault(frame.function_or_address, frame)
    return list(top.values())
