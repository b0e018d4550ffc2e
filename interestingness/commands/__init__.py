"""Reads tests as people write them, and finds the compilers that they name. It runs no test.

`parse_test.py` turns an argument list, a shell line or a script into the `Command` of `command.py`.
It uses `shell.py` to parse shell text, `paths.py` to find the files that a test names, and
`programs.py` with `python_environment.py` to find compilers. `fast_paths.py` makes cheaper versions
of a command, and `budget.py` limits its CPU time or memory.
"""
