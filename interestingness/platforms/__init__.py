"""Everything that only Linux has, behind one interface.

`portable.py` defines `Platform` with POSIX alone. `linux.py` overrides it, with the sandbox of
`landlock.py` and the tracer of `ptrace.py`. `MREDUCE_PLATFORM=portable` selects the first on Linux.
"""

import os
import sys

from interestingness.platforms.portable import Platform

VARIABLE = "MREDUCE_PLATFORM"


def get_platform() -> Platform:
    if sys.platform != "linux" or os.environ.get(VARIABLE) == "portable":
        return Platform()
    from interestingness.platforms.linux import LinuxPlatform

    return LinuxPlatform()
