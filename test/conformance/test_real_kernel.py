"""What only Linux itself can show: its IP stack, its privileges, and its drivers coming and going.
"""

import contextlib

import pytest
from scapy.layers.inet import ICMP, IP
from scapy.layers.l2 import Ether

from support.console import wait_until
from support.ethdev.flow import item, queue, rule
from support.ethdev.frames import PEER, build, ether, frame, mixed, numbered, udp
from support.ethdev.port import contents
from support.ethdev.shell import Refused

on = pytest.mark.on
pytestmark = [pytest.mark.linux, on(kernel="linux")]


def assert_forwards(port):
    frames = mixed(18) + numbered(20, (60, 1514))
    assert contents(port.receive(frames)) == frames
    assert port.send(frames) == frames


def as_nobody(*capabilities, memlock=8 << 20):
    """The checkout may lie where only root can read it."""
    kept = ",".join(f"+{name}" for name in ("dac_read_search", *capabilities))
    return ["prlimit", f"--memlock={memlock}", "setpriv", "--reuid=65534", "--regid=65534",
            "--clear-groups", f"--inh-caps={kept}", f"--ambient-caps={kept}"]


def test_an_isolated_port_shares_the_wire_with_the_kernels_ip_stack(port, guest):
    guest.script("ip address add 10.2.0.2/8 dev sim0")
    guest.script(f"ip neigh add 10.1.0.1 lladdr {PEER} dev sim0")
    try:
        port.flow_isolate(True)
        port.start().create(rule([item("ETH"), item("IPV4"), item("UDP", dport=20000)], queue(0)))
        ours = frame("udp4")
        others = [frame("icmp4"),
                  build(ether() / IP(src="10.1.0.1", dst="10.2.0.2") / udp(dport=9))]
        assert contents(port.receive([ours, *others])) == [ours]
        answers = []
        wait_until(lambda: answers.extend(port.sent()) or len(answers) >= 2, "the kernel's answers")
        echo_reply, unreachable = 0, 3
        assert sorted(Ether(each)[ICMP].type for each in answers) == [echo_reply, unreachable]
    finally:
        guest.script("ip address flush dev sim0; ip neigh flush nud all dev sim0")


@pytest.mark.parametrize("memory", [(), ("--no-huge", "-m", "64")], ids=["huge", "small"])
def test_a_fork_takes_no_memory_from_the_card(rig, memory):
    port = rig.open(eal=memory).start()
    rig.reusable = False
    assert_forwards(port)
    child = rig.shell.fork_idle_child()
    assert_forwards(port)
    port.dev_stop()
    port.dev_start()
    assert_forwards(port)
    # The child has the verbs context open too.
    rig.close_all()
    rig.guest.run("kill", "-KILL", child)
    wait_until(lambda: rig.report()["objects_left"] == {}, "the context's end")


def test_a_user_with_cap_net_raw_forwards_within_a_locked_memory_limit(rig):
    assert_forwards(rig.open(launcher=as_nobody("net_raw", memlock=32 << 20)).start())


@pytest.mark.parametrize("launcher, remedy", [
    (as_nobody(), "CAP_NET_RAW"), (as_nobody("net_raw", memlock=1 << 20), "ulimit -l")],
    ids=["no-net-raw", "memlock"])
def test_a_missing_privilege_is_named(rig, launcher, remedy):
    rig.launch(launcher=launcher)
    with pytest.raises(Refused):
        rig.probe()[0].start()
    assert remedy in rig.log()


def test_an_unbind_under_traffic_ends_in_an_event_and_the_port_returns(rig, guest):
    port = rig.open().start(interrupts=["rmv"])
    rig.reusable = False
    send = ["tx_burst", port.id, 0, [{"segments": [{"pool": "main", "data": frame()}]}], False]
    rig.shell.repeat([["rx_burst", port.id, 0, 32, 0], send])
    wait_until(lambda: rig.report()["frames"]["sent"] > 0, "traffic")
    guest.unbind()
    rig.shell.stop_repeating()
    assert wait_until(rig.events, "an event") == [(port.id, "removal")]
    rig.close_all()
    guest.bind()
    guest.ask("capture")
    assert_forwards(rig.open().start())


@on(path="direct")
def test_after_a_firmware_failure_linux_resets_the_card_and_the_port_returns(rig, guest):
    port = rig.open().start(interrupts=["rmv"])
    rig.reusable = False
    guest.attach("--fault", "fatal,port=0")
    assert wait_until(rig.events, "an event") == [(port.id, "removal")]
    rig.close_all()
    wait_until(lambda: "health recovery succeeded" in guest.run("dmesg"), "the recovery")
    assert any("Issuing FW Reset" in line for line in guest.take_complaints())
    guest.bring_up()
    assert_forwards(rig.open().start())


@contextlib.contextmanager
def card_with(rig, *faults):
    def reload(option, names):
        rig.guest.attach(*(f"{option}={name}" for name in names))
        rig.guest.unbind()
        rig.guest.bind()

    reload("--fault", faults)
    try:
        yield
        rig.finish()
    finally:
        reload("--clear", [fault.partition(",")[0] for fault in faults])


def has_devx(rig):
    return "context" in rig.report()["objects_left"]


def test_a_context_has_devx_where_the_card_offers_it(rig, port):
    assert has_devx(rig)


def test_a_context_without_devx_forwards(rig):
    with card_with(rig, "no-devx,port=0"):
        assert_forwards(rig.open().start())
        assert not has_devx(rig)


@pytest.mark.parametrize("mode", [1, 3])
def test_the_card_is_asked_how_much_to_inline(rig, mode):
    """Inlining too little is a violation."""
    with card_with(rig, f"min-inline,mode={mode}"):
        if mode > 1 and rig.target.path == "verbs":
            with pytest.raises(Refused, match="needs 78 bytes.*use path=direct"):
                rig.probe()
        else:
            assert_forwards(rig.open().start())
