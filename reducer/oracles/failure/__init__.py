"""The oracle for a command that crashes, hangs or reports an error.

`expected_failure.py` runs the input and learns its failure, and `first_cut.py` lists subgraphs of
it to try. `calibrate.py` then finds the fastest test that still shows the failure, and builds the
oracle of `oracle.py`. `hang.py` and `resource_usage.py` specialise that oracle, `flakiness.py`
handles failures that come and go, and `search.py` starts the search with the right passes and
controls.
"""
