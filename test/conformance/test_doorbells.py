"""The model traps each write to the doorbell register: a missing or early one is a violation."""

import pytest

from support.build import is_arm64
from support.ethdev.constants import TxOffload
from support.ethdev.frames import numbered
from support.ethdev.port import packet, split

pytestmark = pytest.mark.skipif(is_arm64(), reason="the trap needs x86-64")


def test_every_burst_rings_once_after_its_descriptors_are_whole(rig, target):
    rig.launch(check_doorbells=True)
    inlining = [] if target.family == "mlx4" else ["txqs_min_inline=0", "txq_mpw_en=0"]
    for devargs in ("", *inlining):
        port = rig.open(devargs).start(tx=TxOffload.MULTI_SEGS, tx_size=256)
        for count in (1, 2, 33, 1, 64, 7) * 5:
            frames = numbered(count, (60, 200, 1514))
            before = rig.report()["doorbells"]
            assert port.tx_burst([packet(*split(data, 30)) if index % 5 == 4 else data
                                  for index, data in enumerate(frames)]) == count
            assert port.sent() == frames
            assert rig.report()["doorbells"] == before + 1
        rig.close_all()


@pytest.mark.on(driver="mlxq")
def test_doorbells_are_right_around_full_rings_cleanup_and_errors(rig):
    port = rig.open(check_doorbells=True).start(tx_size=32)
    rig.fault("tx-error,after=300")
    assert port.stream(numbered(3, (60, 1000)), 1000, (100, 3), (64, 1)) > 800
    assert port.send(numbered(3)) == numbered(3)
    port.take_back_sent_mbufs()
    assert port.tx_burst([]) == 0 and port.sent() == []
