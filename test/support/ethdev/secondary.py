"""A secondary process beside a rig's shell."""

import contextlib

from .port import Port
from .shell import PROGRAM


@contextlib.contextmanager
def secondary(session, primary):
    """The primary's port, as another process sees it."""
    target = primary.rig.target
    function = 0 if target.card == "cx3" else primary.wire
    shell = primary.rig.spawn([PROGRAM, *session.secondary_eal_args(), *target.driver_args(),
                               "-a", target.device(function=function)], session.secondary_env())
    try:
        assert primary.id in shell.ports(), shell.log()
        port = Port(primary.rig, shell, primary.id, primary.wire)
        port.rx_queues = primary.rx_queues
        yield port
        primary.rig.free_pools_of(shell)
    except BaseException:
        print(shell.log())
        shell.kill()
        raise
    shell.finish()
