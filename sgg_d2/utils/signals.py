"""Lets the program choose the moment at which Ctrl-C or SIGTERM stops it."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

_STOPS = (signal.SIGINT, signal.SIGTERM)


class Terminated(KeyboardInterrupt):
    """Stands for SIGTERM, so that it runs the same clean-up as Ctrl-C."""


def interruption(number: int) -> KeyboardInterrupt:
    """Returns the exception that stands for the signal with this number."""
    return Terminated() if number == signal.SIGTERM else KeyboardInterrupt()


@contextmanager
def handling_stops(handler: Callable[[int], None]) -> Iterator[None]:
    """Calls `handler` with the signal's number on Ctrl-C or SIGTERM, within the block."""
    if threading.current_thread() is not threading.main_thread():  # Which gets no signals.
        yield
        return
    before = [signal.signal(stop, lambda number, _: handler(number)) for stop in _STOPS]
    try:
        yield
    finally:
        for stop, earlier in zip(_STOPS, before, strict=True):
            signal.signal(stop, signal.SIG_DFL if earlier is None else earlier)


def stopping_at_once() -> AbstractContextManager[None]:
    """Makes Ctrl-C and SIGTERM raise their `interruption` within the block."""

    def stop(number: int) -> None:
        raise interruption(number)

    return handling_stops(stop)


class StopRequest:
    """Holds a signal back until the work can be saved. A second Ctrl-C does not wait.

    Attributes:
        number: that of the signal that has come, or 0.
    """

    def __init__(self) -> None:
        self.number = 0

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Only notes a signal within the block, and raises its exception at the end."""
        with handling_stops(self._note):
            yield
        self._raise_if_open()

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """Suspends `deferred` for long work that can be dropped."""
        with stopping_at_once():
            self._raise_if_open()
            yield

    def _note(self, number: int) -> None:
        if number == self.number == signal.SIGINT:
            raise KeyboardInterrupt
        self.number = self.number or number

    def _raise_if_open(self) -> None:
        if self.number:
            raise interruption(self.number)


def leave_stops_to_parent() -> None:
    """Makes a loader's worker ignore Ctrl-C, and any SIGTERM that is not its parent's.

    Schedulers signal every process, but the parent needs its workers to finish the step.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if not hasattr(signal, "sigwaitinfo"):
        return

    def wait_for_parent() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=wait_for_parent, daemon=True).start()
