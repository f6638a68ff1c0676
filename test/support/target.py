"""A card and what drives it, and the EAL arguments that make it so."""

import dataclasses
import os

from .build import plugin
from .sim import CARDS, pci_address


@dataclasses.dataclass(frozen=True)
class Target:
    card: str
    path: str  # "direct", "verbs", or "stock" for DPDK's own driver
    kernel: str = "preload"

    def __str__(self):
        return f"{self.card}-{self.path}" + ("-linux" if self.kernel == "linux" else "")

    @property
    def is_stock(self):
        return self.path == "stock"

    @property
    def driver(self):
        return "stock" if self.is_stock else "mlxq"

    @property
    def family(self):
        return "mlx4" if self.card == "cx3" else "mlx5"

    def devargs(self, extra=""):
        if self.is_stock:
            # The imitation has no DevX, without which only net/mlx5's verbs flow engine counts.
            own = "dv_flow_en=0" if self.family == "mlx5" and self.kernel == "preload" else ""
        else:
            own = f"path={self.path}"
        return ",".join(filter(None, (own, extra)))

    def device(self, devargs="", function=0):
        """The device as EAL's -a takes it."""
        return ",".join(filter(None, (pci_address(function), self.devargs(devargs))))

    def driver_args(self):
        return [] if self.is_stock else ["-d", plugin()]

    def eal_args(self, devargs="", ports=1, lcores=2, megabytes=256):
        """All that a DPDK program needs to find `ports` ports of this target."""
        functions = (ports + 1) // 2 if self.card == "cx3" else ports
        words = unprivileged_eal_args(lcores, megabytes) + ["--no-telemetry"] + self.driver_args()
        for function in range(functions):
            words += ["-a", self.device(devargs, function)]
        return words


MLXQ_TARGETS = tuple(Target(card, path) for card in CARDS for path in ("direct", "verbs"))
WITNESSES = tuple(Target(card, "stock") for card in CARDS)
TARGETS = MLXQ_TARGETS + WITNESSES
LINUX_TARGETS = tuple(Target("cx5", path, "linux") for path in ("direct", "verbs"))


def floating_lcores(first, count):
    """Each may run on any processor, so that parallel tests do not collide."""
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))))
    return ["--lcores", f"({first}-{first + count - 1})@({cpus})"]


def unprivileged_eal_args(lcores=2, megabytes=256):
    """No root, hugepages or shared files."""
    return ["--no-huge", "-m", str(megabytes), "--no-shconf", *floating_lcores(0, lcores)]
