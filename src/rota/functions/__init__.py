"""The Lambda entry points."""

import gc

# A cold start makes a few hundred thousand objects and next to no garbage, and by default spends a
# seventh of its time looking for some.
gc.set_threshold(50_000)
