"""Suricata 7 raises the same alerts through mlxq as from the capture file."""

import collections
import json
import os
import sysconfig

import pytest
from scapy.layers.dns import DNS, DNSQR
from scapy.layers.inet import ICMP, IP, TCP, UDP, fragment
from scapy.layers.inet6 import ICMPv6ND_NS, IPv6

from model.harness import write_capture
from support import telemetry
from support.build import BUILD, plugin, skip_if_sanitized
from support.console import Console, wait_until
from support.ethdev.frames import OWN, STRANGER, ether, ip, padded, udp, vxlan
from support.network import output_of
from support.sim import Sim, pci_address
from support.target import Target

UNPACKED = BUILD / "suricata"
SURICATA = UNPACKED / "usr/bin/suricata"
ENVIRONMENT = {"LD_LIBRARY_PATH": str(UNPACKED / "usr/lib" / sysconfig.get_config_var("MULTIARCH"))}
CPUS = sorted(os.sched_getaffinity(0))
pytestmark = [
    pytest.mark.skipif(not SURICATA.exists(), reason="run buildtools/fetch-suricata"),
    pytest.mark.skipif(len(CPUS) < 2, reason="Suricata's workers need processors of their own")]

SESSIONS = 24
# Each rule, and how many alerts the traffic holds for it.
RULES = {
    'http any any -> any any (http.uri; content:"/secret/plans";': SESSIONS,
    'http any any -> any any (flow:to_client; file.data; content:"end of the plans";': SESSIONS,
    'dns any any -> any any (dns.query; content:"bad.example";': 2,
    'udp any any -> any any (content:"only in the whole datagram";': 1,
    'udp any any -> any 20000 (content:"inside a tunnel";': 1,
    'udp any any -> any any (udpv4-csum:invalid; content:"spoiled";': 1,
    'ip any any -> any any (ipv4-csum:invalid;': 1,
    'icmp any any -> any any (itype:135;': 1,
    'icmp any any -> any any (itype:8; dsize:1472;': 1,
}


def http_session(number):
    """Both directions, with the words that the rules seek cut between segments."""
    version, vlan = 4 + number % 2 * 2, 7 if number % 3 == 0 else None
    there = ip(version, number)
    networks = [there, type(there)(src=there.dst, dst=there.src)]
    ports, sequence = [30000 + number, 80], [1000, 9000]
    body = b"." * 3000 + b"end of the plans"
    reply = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body) + body
    turns = [(0, "S", b""), (1, "SA", b""), (0, "A", b""), (0, "PA", b"GET /secret/"),
             (0, "PA", b"plans HTTP/1.1\r\nHost: example\r\n\r\n"), (1, "A", reply[:1400]),
             (1, "A", reply[1400:2800]), (1, "A", reply[2800:-6]), (1, "PA", reply[-6:]),
             (0, "A", b""), (0, "FA", b""), (1, "FA", b""), (0, "A", b"")]
    for side, flags, data in turns:
        yield ether((OWN, STRANGER)[side], vlan) / networks[side] / TCP(
            sport=ports[side], dport=ports[1 - side], flags=flags, seq=sequence[side],
            ack=sequence[1 - side] * (flags != "S"), window=65535) / data
        sequence[side] += len(data) + (flags[0] in "SF")


def traffic():
    query = UDP(sport=5000, dport=53) / DNS(qd=DNSQR(qname="bad.example"))
    datagram = ip(4, 50) / udp() / (b"." * 1460 + b"only in the whole datagram")
    others = [
        ether() / ip(4, 40) / query, ether(vlan=9) / ip(6, 41) / query,
        *[ether() / piece for piece in fragment(datagram, 1480)],
        vxlan() / ether() / ip(4, 51) / udp() / b"inside a tunnel",
        ether() / ip(4, 52) / udp(chksum=1) / b"spoiled", ether() / ip(4, 53) / udp() / b"spoiled",
        ether() / ip(4, 54, chksum=1) / udp(),
        ether("33:33:ff:00:00:01") / IPv6(src="fe80::2", dst="ff02::1:ff00:1") / ICMPv6ND_NS(),
        ether() / IP(src="10.0.0.1", dst="10.0.0.2") / ICMP() / bytes(1472)]
    sessions = zip(*map(http_session, range(SESSIONS)))
    interleaved = [each for turn in sessions for each in turn]
    return [padded(bytes(each)) for each in interleaved + others]


def suricata(directory, target):
    """Its command line. JSON is YAML too."""
    directory.mkdir()
    (directory / "rules").write_text("".join(f'alert {text} sid:{number};)\n'
                                             for number, text in enumerate(RULES, 1)))
    (directory / "settings").write_text("%YAML 1.1\n---\n" + json.dumps({
        "outputs": [{"eve-log": {"enabled": "yes", "filename": "eve", "types": ["alert"]}}],
        "app-layer": {"protocols": {"http": {"enabled": "yes"}}},
        "decoder": {"vxlan": {"enabled": "true", "ports": "4789"}},
        "classification-file": "/dev/null", "reference-config-file": "/dev/null",
        "threshold-file": "/dev/null", "unix-command": {"enabled": "no"},
        "threading": {"set-cpu-affinity": "yes", "cpu-affinity": [
            {"management-cpu-set": {"cpu": CPUS[:1]}},
            {"worker-cpu-set": {"cpu": CPUS[1:5], "mode": "exclusive"}}]},
        "dpdk": {
            "eal-params": {"d": plugin(), "a": target.device(), "m": 512, "no-huge": "",
                           "no-shconf": ""},
            "interfaces": [{
                "interface": pci_address(), "threads": "auto", "promisc": "true",
                "multicast": "true", "checksum-checks": "true", "checksum-checks-offload": "true",
                "mtu": 1500, "mempool-size": 8191, "mempool-cache-size": 64,
                "rx-descriptors": 1024, "tx-descriptors": 1024, "copy-mode": "none",
                "copy-iface": "none"}]}}))
    return [SURICATA, "-c", directory / "settings", "-S", directory / "rules", "-l", directory]


def alerts(directory):
    log = directory / "eve"
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    fields = ("src_ip", "src_port", "dest_ip", "dest_port", "proto", "vlan")
    return collections.Counter(
        (event["alert"]["signature_id"], *(str(event.get(name)) for name in fields))
        for event in map(json.loads, lines))


@pytest.mark.parametrize("target", [Target("cx3", "direct"), Target("cx5", "direct"),
                                    Target("cx5", "verbs")], ids=str)
def test_suricata_raises_the_same_alerts_as_from_the_file(target, tmp_path, short_path):
    skip_if_sanitized("Suricata exits without freeing what it has")
    capture = write_capture(tmp_path / "in.pcap", traffic())
    output_of([*suricata(tmp_path / "file", target), "-r", capture, "-k", "all"],
              env={**os.environ, **ENVIRONMENT})
    expected = alerts(tmp_path / "file")
    assert collections.Counter(number for number, *_ in expected.elements()) == dict(
        enumerate(RULES.values(), 1))

    with Console(Sim(target.card, wire=f"pcap:{capture},{tmp_path / 'out.pcap'}"),
                 [*suricata(tmp_path / "port", target), "--dpdk"],
                 {**ENVIRONMENT, "RUNTIME_DIRECTORY": str(short_path)}) as running:
        running.expect("Engine started")
        assert telemetry.ask(short_path, "/mlxq/port,0")["path"] == target.path
        wait_until(lambda: alerts(tmp_path / "port").total() >= expected.total(), "the alerts")
        running.interrupt()
        running.finish()
    assert alerts(tmp_path / "port") == expected
