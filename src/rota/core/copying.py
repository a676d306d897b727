"""`dataclasses.replace` for the plain, frozen dataclasses of an action's state.

A run copies its action about a dozen times. The standard function passes each field through
`__init__`, which took a sixth of a run's time; type checkers still see that one.
"""

from typing import TYPE_CHECKING

__all__ = ["replace"]

if TYPE_CHECKING:
    from dataclasses import replace
else:

    def replace(original, /, **changes):
        copy = object.__new__(type(original))
        copy.__dict__.update(original.__dict__, **changes)
        return copy
