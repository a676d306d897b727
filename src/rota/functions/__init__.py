"""The Lambda entry points."""

import gc

# A cold start makes half a million objects and next to no garbage, yet would spend a seventh of its
# time looking for some. `invocation.has_loaded` sets this back.
USUAL_THRESHOLDS = gc.get_threshold()
gc.set_threshold(1_000_000)
