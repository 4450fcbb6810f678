"""Runs `sgg-d2` in real processes, forked from a server so that each starts at once."""

import multiprocessing
import os
import signal
import sys
import time
from contextlib import suppress

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["sgg_d2.engine", "sgg_d2.batch.run", "torch._dynamo", __name__])


class Command:
    """Has a process group of its own, as under a shell. `prepare` is called in it first."""

    def __init__(self, arguments, log, prepare=None):
        self.log = log
        self.process = _CONTEXT.Process(target=_run, args=(list(map(str, arguments)), log, prepare))
        self.process.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.signal(signal.SIGKILL)
        self.process.join()

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def wait_until(self, condition, timeout=240):
        end = time.monotonic() + timeout
        while not condition():
            assert self.process.is_alive() or condition(), self.log.read_text()
            assert time.monotonic() < end, self.log.read_text()
            time.sleep(0.005)

    def finish(self, timeout=240):
        """The exit status and all that it printed."""
        self.process.join(timeout)
        text = self.log.read_text()
        assert self.process.exitcode is not None, f"it hangs:\n{text}"
        assert "Traceback" not in text, text
        return self.process.exitcode, text


def run(arguments, log, prepare=None):
    with Command(arguments, log, prepare) as command:
        return command.finish()


def _run(arguments, log, prepare):
    from sgg_d2.cli import main

    os.setsid()
    multiprocessing.set_start_method("fork", force=True)
    with open(log, "w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    if prepare:
        prepare()
    sys.exit(main(arguments))
