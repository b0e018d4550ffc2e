"""`mreduce triage`, which turns failing files into a list of bugs.

`job.py` drives the steps. `classification.py` runs the command on each file. `blockers.py` finds
the bugs that block a failing file, with `triggers.py` to learn what each needs, and `dispatches.py`
to find many codegen failures at once. `grouping.py` decides which of them are the same bug, and
`bug.py` reduces one example of each.
"""
