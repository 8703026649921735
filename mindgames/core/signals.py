"""Turning a signal into `KeyboardInterrupt`."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def as_interrupt(number: signal.Signals) -> Iterator[None]:
    """Inside the block the signal raises at once. Only the main thread takes signals; in others this is inert."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(number, before)
