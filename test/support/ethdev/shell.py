"""A running ethdev-shell. Its commands are methods: shell.rte_eth_dev_start(0)."""

import contextlib
import errno
import functools
import json
import os
import select
import subprocess
from pathlib import Path

from ..build import BUILD, TIMEOUT
from ..sim import kill_session, scratch_directory

PROGRAM = BUILD / "test/programs/ethdev-shell"


class Refused(Exception):
    """A call returned a negative number. `log` is what DPDK logged during it."""

    def __init__(self, call, code, log):
        super().__init__(f"{call}: {errno.errorcode.get(code, code)}\n{log}")
        self.errno = code
        self.log = log


class Shell:
    def __init__(self, command, env=None):
        self._scratch = scratch_directory()
        self.directory = Path(self._scratch.name)
        self._log = (self.directory / "log").open("a+b", buffering=0)
        directories = dict.fromkeys(("RUNTIME_DIRECTORY", "TMPDIR"), str(self.directory))
        self._process = subprocess.Popen(
            command, env={**os.environ, **directories, **(env or {})},
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, start_new_session=True)

    def __getattr__(self, name):
        return functools.partial(self.call, name)

    def call(self, name, *arguments):
        """Returns what the command wrote through a pointer or, failing that, its result."""
        __tracebackhide__ = True
        start = self.log_size()
        line = self._exchange(json.dumps([name, *arguments], default=bytes.hex))
        assert line, f"{name}: the shell hangs or has ended\n{self.log(start)}"
        reply = json.loads(line)
        assert isinstance(reply, list), f"{name}: {reply}\n{self.log(start)}"
        if isinstance(reply[0], int) and reply[0] < 0:
            raise Refused(name, -reply[0], self.log(start))
        return reply[-1]

    def _exchange(self, request):
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(request.encode() + b"\n")
            self._process.stdin.flush()
        answered = select.select([self._process.stdout], [], [], TIMEOUT)[0]
        return answered and self._process.stdout.readline()

    def log_size(self):
        return os.fstat(self._log.fileno()).st_size

    def log(self, start=0):
        text = os.pread(self._log.fileno(), self.log_size() - start, start)
        return text.decode(errors="replace")

    def finish(self):
        """Requires a clean exit, which is when sanitizers report leaks."""
        try:
            self._process.stdin.close()
            assert self._process.wait(TIMEOUT) == 0, self.log()[-4000:]
        finally:
            self.kill()

    def kill(self):
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()
        # A shell that is only waiting ends by itself, and the model then removes its files.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        if self._process.poll() is None:
            kill_session(self._process.pid)
            self._process.wait()
        self._process.stdout.close()
        self._log.close()
        self._scratch.cleanup()
