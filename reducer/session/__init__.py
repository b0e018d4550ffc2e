"""What the steps of one job share: scratch space, workers, the journal and the clock.

`session.py` holds it all. `journal.py` stores the outcome of each test for `--resume`, and
`state_v1.py` reads its older format. `runner.py` makes the runs outside the search, `blobs.py`
keeps weights on disk, and `timeouts.py` says how long each run may take. `cluster.py` sends tests
to Dask, and `framework_client.py` runs PyTorch and ONNX in a child process.
"""

from reducer.session.blobs import BlobStore
from reducer.session.runner import SessionRunner
from reducer.session.session import Session

__all__ = ["BlobStore", "Session", "SessionRunner"]
