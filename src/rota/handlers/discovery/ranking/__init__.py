"""Scores without a model. This package is slow to import, so only a run that ranks does."""

import os

# OpenBLAS reserves some 40 MB for each core as it loads, which on a large machine is all that a
# handler may have. The variable is removed again, or the process would be unfit for another run.
if "OPENBLAS_NUM_THREADS" not in os.environ:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    try:
        import numpy  # noqa: F401
    finally:
        del os.environ["OPENBLAS_NUM_THREADS"]
