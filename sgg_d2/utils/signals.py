"""Ctrl-C and SIGTERM, at moments of the program's choosing."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

_STOPS = (signal.SIGINT, signal.SIGTERM)


class Terminated(KeyboardInterrupt):
    """SIGTERM, as an exception that runs the same clean-up as Ctrl-C."""


def interruption(number: int) -> KeyboardInterrupt:
    return Terminated() if number == signal.SIGTERM else KeyboardInterrupt()


@contextmanager
def handling_stops(handler: Callable[[int], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # Which gets no signals.
        yield
        return
    before = [signal.signal(each, lambda number, _: handler(number)) for each in _STOPS]
    try:
        yield
    finally:
        for each, earlier in zip(_STOPS, before, strict=True):
            signal.signal(each, signal.SIG_DFL if earlier is None else earlier)


def stopping_at_once() -> AbstractContextManager[None]:
    def stop(number: int) -> None:
        raise interruption(number)

    return handling_stops(stop)


class StopRequest:
    """Holds a signal back until the work can be saved. A second Ctrl-C does not wait."""

    def __init__(self) -> None:
        self.number = 0

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """A request that is still open at the end of the block is raised there."""
        with handling_stops(self._note):
            yield
        self._raise_if_open()

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """For long work, within `deferred`, that can be dropped."""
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
    """For a loader's worker. Schedulers signal every process, and a step needs its workers."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if not hasattr(signal, "sigwaitinfo"):
        return

    def wait_for_parent() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=wait_for_parent, daemon=True).start()
