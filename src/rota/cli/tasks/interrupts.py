"""Ctrl-C and SIGTERM, while handlers may be running."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def on_signals(first: Callable[[], None], later: Callable[[], None]) -> Iterator[None]:
    """Both run between two bytecodes of the main thread, so they should take no lock."""
    reactions = iter([first])

    def react(number: int, frame: object) -> None:
        next(reactions, later)()

    before = [signal.signal(number, react) for number in _SIGNALS]
    try:
        yield
    finally:
        for number, handler in zip(_SIGNALS, before, strict=True):
            signal.signal(number, handler)
