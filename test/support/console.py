"""Talks to a long-running program on the model through a terminal."""

import os
import tempfile
import time
from pathlib import Path

import pexpect

from .build import TIMEOUT
from .sim import kill_session, read_report


def wait_until(condition, what):
    """Polls `condition` until it returns something true, and returns that."""
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return result


class Console:
    """A context manager. `output` is all that the program has printed so far."""

    def __init__(self, sim, program, env=None):
        self._scratch = tempfile.TemporaryDirectory()
        self._report = Path(self._scratch.name, "report.json")
        executable, *arguments = sim.command(program, self._report)
        self._child = pexpect.spawn(executable, arguments, env={**os.environ, **(env or {})},
                                    timeout=TIMEOUT, encoding="utf-8", codec_errors="replace",
                                    maxread=65536)
        self._child.delaybeforesend = None
        self._child.ptyproc.delayafterclose = 0
        self.output = ""

    @property
    def pid(self):
        return self._child.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._child.isalive():
            kill_session(self._child.pid)
            self._child.wait()
        self._child.close()
        self._scratch.cleanup()

    def expect(self, pattern):
        """Waits for a regular expression, and returns what was printed before it."""
        endings = [end for end in (pexpect.EOF, pexpect.TIMEOUT) if end is not pattern]
        found = self._child.expect([pattern, *endings]) == 0
        before = self._child.before.replace("\r", "")
        self.output += before + (self._child.after if isinstance(self._child.after, str) else "")
        assert found, f"the program never printed {pattern!r}:\n{self.output[-6000:]}"
        return before

    def ends_within(self, seconds):
        """Whether the program ends by then, in whatever way."""
        ended = self._child.expect([pexpect.EOF, pexpect.TIMEOUT], timeout=seconds) == 0
        self.output += self._child.before.replace("\r", "") if ended else ""
        return ended

    def send(self, line):
        self._child.sendline(line)

    def interrupt(self):
        self._child.sendintr()

    def finish(self):
        """Waits for a clean exit, which rules out violations, and returns the model's report."""
        self.expect(pexpect.EOF)
        assert self._child.wait() == 0, self.output[-6000:]
        return read_report(self._report)
