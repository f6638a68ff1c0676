"""The conformance suite's rig, on the real kernel. What it cannot stage there skips the test."""

import dataclasses
import itertools

import pytest

from ..sim import Sim
from .rig import Rig
from .shell import Shell

# Objects that mlx5e makes and destroys by itself, in the background.
KERNELS_OWN = ("flow", "flow_group", "flow_table")


class GuestShell(Shell):
    """A shell in the guest. The calls that would reach the preloaded model go to the card."""

    def __init__(self, guest, command, env):
        self._guest = guest
        self._text = ""
        self._pid = guest.ask("spawn", [str(word) for word in command], env)

    def _exchange(self, request):
        line, logged = self._guest.ask("talk", self._pid, request)
        self._text += logged
        return line

    def log_size(self):
        return len(self._text)

    def log(self, start=0):
        return self._text[start:]

    def finish(self):
        status, logged = self._guest.ask("end", self._pid, False)
        assert status == 0, (self._text + logged)[-4000:]

    def kill(self):
        self._guest.ask("end", self._pid, True)

    def inject(self, _, frames):
        self._guest.ask("inject", frames)

    def capture(self, _):
        return self._guest.ask("capture")

    def step(self):
        self._guest.ask("step")

    def fault(self, fault):
        # The others belong to the imitated kernel, or hold only from the guest's boot.
        if not fault.startswith(("rx-", "tx-", "link-down", "corrupt", "bad-")):
            pytest.skip(f"a running guest cannot have the fault {fault}")
        self._change("--fault", fault)

    def clear(self, fault):
        self._change("--clear", fault)

    def set_link(self, _, up):
        self._change("--clear" if up else "--fault", "link-down")
        self._guest.ask("await_link", up)

    def _change(self, option, fault):
        self.step()
        self._guest.attach(option, fault if "port=" in fault else f"{fault},port=0")
        self.step()

    def report(self):
        report = self._guest.report()
        made = {kind: count - self._guest.objects_at_start.get(kind, 0)
                for kind, count in report["objects_left"].items() if kind not in KERNELS_OWN}
        return {**report, **report["ports"][0], "shapes": [],
                "objects_left": {kind: count for kind, count in made.items() if count}}

    @property
    def directory(self):
        pytest.skip("the shell's files are out of reach in the guest")

    def getpid(self):
        pytest.skip("the process is out of reach in the guest")

    def stream(self, *_):
        pytest.skip("the guest's card cannot be stepped")


class GuestSession:
    """As hugepages.Session, on the guest's hugepages."""

    numbers = itertools.count()

    def __init__(self):
        self._prefix = f"--file-prefix=session{next(self.numbers)}"

    def eal_args(self):
        return [self._prefix, "--iova-mode=va", "--lcores=0@(0,1)"]

    def primary(self, program):
        return program

    def secondary_eal_args(self):
        return [self._prefix, "--proc-type=secondary", "--no-telemetry", "--lcores=8@(0,1)"]

    def secondary_env(self):
        return {}


class GuestRig(Rig):
    def __init__(self, target, shells, guest):
        super().__init__(target, shells)
        self.guest = guest
        self._left_changed = False

    def launch(self, *arguments, launcher=(), **options):
        super().launch(*arguments, launcher=launcher, **options)
        self.reusable &= not launcher  # It may lack the right to restore the interface.
        return self

    def _memory_args(self, eal):
        return ["--no-shconf" if "--no-huge" in eal else "--in-memory", "--iova-mode=va",
                "--lcores=0@(0,1)"]

    def _on_card(self, program):
        if dataclasses.replace(self.sim, compress=self.sim.compress or None) != Sim(stepped=True):
            pytest.skip("the guest has one kind of card")
        return program

    def switch(self, **changes):
        if changes.get("card", "cx5") != "cx5":
            pytest.skip("the guest has one kind of card")
        super().switch(**changes)

    def abandon(self):
        """The kernel outlives the shell, and with it whatever a test left on the interface."""
        if self._shell is not None or not self.reusable or self._left_changed:
            super().abandon()
            self.guest.attach(*(f"--clear={fault}" for fault in (*self._faults, "link-down")))
            self.guest.script("rm -f /dev/hugepages/*; ip link set sim0 address 02:00:00:00:00:01 "
                              "mtu 1500 promisc off allmulticast off up")
            self.guest.ask("await_link", True)
            self.guest.ask("capture")

    def _restore_interfaces(self):
        self._left_changed = not super()._restore_interfaces()
        return not self._left_changed
