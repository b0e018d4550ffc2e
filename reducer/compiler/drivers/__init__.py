"""All that mreduce knows of particular compilers. No other module spells their flags or phases.

`driver.py` has the defaults for any MLIR tool, `iree.py` overrides them for IREE, and
`iree_runner.py` knows `iree-run-module`. `get_driver` picks the driver for a command.
"""

import os

from interestingness import Command
from reducer.compiler.drivers.driver import Driver
from reducer.compiler.drivers.iree import Iree

IREE, _DEFAULT = Iree(), Driver()


def get_driver_for_tool(program: str) -> Driver:
    return IREE if os.path.basename(program).startswith("iree-") else _DEFAULT


def get_driver(command: Command) -> Driver:
    return get_driver_for_tool(command.compiler or "")
