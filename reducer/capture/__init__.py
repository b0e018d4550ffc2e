"""Runs any program once, and keeps the input and the command of each compile in it that fails.

Each compile is recorded before it starts, and the record is deleted once it succeeds. So whatever
is left has failed or crashed. `program.py` records the compilers that are started as processes, and
`hook/sitecustomize.py` those that run inside Python. `records.py` collects what is left.
"""
