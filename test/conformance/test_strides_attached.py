"""Frames that a striding queue has attached to mbufs, while the program holds or sends them."""

import pytest

from conformance.checks import assert_carries_traffic, assert_recovers
from conformance.test_strides import (BOTH, OURS, SIZES, SMALL, STRIDES, attached, has_strides,
                                      open_striding)
from support.ethdev.constants import TxOffload
from support.ethdev.frames import numbered
from support.ethdev.port import contents
from support.ethdev.secondary import secondary


def hold(port, frames, batch=32):
    """Receives the frames, and keeps their mbufs."""
    for first in range(0, len(frames), batch):
        port.offer(frames[first:first + batch])
        assert port.shell.rx_hold(port.id, 0) == len(frames[first:first + batch])


def free_held(shell):
    return [bytes.fromhex(data) for data in shell.free_held()]


@BOTH
@pytest.mark.parametrize("devargs", ["", SMALL])
def test_held_frames_stay_whole_and_never_stall_the_queue(rig, devargs):
    port = open_striding(rig, devargs).start(rx_size=512)
    frames = numbered(1400, SIZES)
    hold(port, frames)
    rig.shell.scribble_round_held()
    assert_carries_traffic(port)
    assert free_held(rig.shell) == frames


@OURS
def test_frames_are_copied_while_the_spares_are_held_and_attached_once_they_return(rig):
    port = open_striding(rig).start(rx_size=128)
    hold(port, numbered(64 * 4, (1000,)))
    assert not any(attached(port.receive(numbered(64, (1000,)))))
    rig.shell.free_held()
    port.receive(numbered(64))
    assert all(attached(port.receive(numbered(64, (1000,)))))


@OURS
@pytest.mark.parametrize("end", ["queue", "port", "error", "close"])
def test_held_frames_outlive_their_queue(rig, end):
    open_striding(rig).start()
    rig.close_all()
    before = rig.resources()
    port = open_striding(rig).start()
    frames = numbered(100, SIZES)
    hold(port, frames)
    if end == "queue":
        port.dev_rx_queue_stop(0)
        port.dev_rx_queue_start(0)
    elif end == "port":
        port.dev_stop()
        port.dev_start()
    elif end == "error":
        rig.fault("rx-error")
        assert port.receive(numbered(1)) == []
        assert_recovers(port)
    else:
        rig.close_all()
        port = open_striding(rig).start()
    assert port.stream(numbered(9, SIZES, 500), 1000) == 1000
    assert free_held(rig.shell) == frames
    rig.close_all()
    assert rig.resources() == before


@OURS
@pytest.mark.parametrize("devargs", ["", "path=verbs"])
def test_another_port_sends_attached_frames_even_after_theirs_has_closed(rig, devargs):
    port, = rig.launch(ports=2).probe(STRIDES)
    other, = rig.probe_device(f"0000:3b:00.1,{devargs}".rstrip(","))
    other.start()
    frames = numbered(100, SIZES)
    hold(port.start(), frames)
    port.dev_stop()
    port.dev_close()
    assert rig.shell.send_held(other.id, 0) == 100
    assert other.sent() == frames


@OURS
def test_a_port_that_starts_later_with_fast_free_detaches_what_was_lent_before(rig):
    """Mbufs that went back still attached would keep the striding buffers for good."""
    rig.launch(ports=2)
    left = []
    for offloads in (0, TxOffload.MBUF_FAST_FREE):
        port, other = rig.probe_all(STRIDES)
        frames = numbered(100, [1000])
        hold(port.start(), frames)
        other.start(tx=offloads)
        assert rig.shell.send_held(other.id, 0) == 100
        assert other.sent() == frames
        rig.close_all()
        left.append(rig.resources())
    assert left[0] == left[1]


@OURS
@pytest.mark.parametrize("asker", ["port", "queue", "earlier port", "later port"])
def test_with_fast_free_anywhere_every_frame_is_copied(rig, asker):
    port, other = rig.launch(ports=2).probe_all(STRIDES)
    fast_free = TxOffload.MBUF_FAST_FREE
    if asker == "earlier port":
        other.start(tx=fast_free)
    port.prepare(tx=fast_free * (asker == "port"))
    port.setup_tx(offloads=fast_free * (asker == "queue"))
    port.dev_start()
    if asker == "later port":
        other.start(tx=fast_free)
    frames = numbered(100, SIZES)
    mbufs = port.receive(frames)
    assert has_strides(port) and contents(mbufs) == frames and not any(attached(mbufs))
    assert port.stream(numbered(9, SIZES), 1000) == 1000


@OURS
@pytest.mark.xdist_group("hugepages")
def test_either_process_frees_the_frames_that_the_other_attached(rig, session):
    """A Tx ring holds its last mbufs, for whichever process sends next."""
    primary = open_striding(rig, session=session).start()
    frames = numbered(20, (1000,))
    with secondary(session, primary) as other:
        for port in (primary, other) * 30:
            hold(port, frames)
            assert port.shell.send_held(port.id, 0) == 20
            assert port.sent() == frames
        assert all(attached(other.receive(frames)))
    assert_carries_traffic(primary)
