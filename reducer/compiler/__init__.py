"""The user's tools: their opt tool, their command lines, logs and diagnostics.

`opt.py` parses, verifies and prints IR with the user's opt tool. `argv.py` takes compiler commands
apart and builds them. `logs.py` reads the IR dumps in a log, and `diagnostics.py` reads the op in
an error. What is true of only one compiler is in `drivers/`.
"""
