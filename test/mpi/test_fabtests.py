"""libfabric's own tests of reliable endpoints. Most exchange names over TCP, by -E."""

from pathlib import Path

import pytest

from mpi.harness import NETWORKS, OpenRun, environment, free_port, is_listening, suite
from support.build import TIMEOUT
from support.console import wait_until

PROGRAMS = suite("fabtests")

PAIRS = [
    "fi_av_xfer -e rdm", "fi_cq_data -e rdm", "fi_rdm", "fi_rdm -U", "fi_rdm_tagged_peek",
    "fi_multi_ep -e rdm -v", "fi_recv_cancel -e rdm -V", "fi_unexpected_msg -e rdm -I 10",
    "fi_msg_inject -A inject -v", "fi_msg_inject -N -A inject -v",
    "fi_msg_inject -A inj_complete -v", "fi_msg_inject -N -A inj_complete -v",
    "fi_bw -e rdm -v -T 1", "fi_bw -e rdm -v -T 1 -U",
    "fi_rdm_multi_client -C 10 -I 5", "fi_rdm_multi_client -C 10 -I 5 -U",
    "fi_rma_bw -e rdm -o write -I 5", "fi_rma_bw -e rdm -o read -I 5",
    "fi_rma_bw -e rdm -o writedata -I 5", "fi_rma_bw -e rdm -o writedata -I 5 -U",
    "fi_rdm_atomic -I 5 -o all", "fi_rdm_atomic -I 5 -o all -U",
    "fi_rdm_cntr_pingpong -I 5", "fi_multi_recv -e rdm -I 5 -v",
    "fi_rdm_pingpong -I 5 -v", "fi_rdm_pingpong -I 5 -v -U",
    "fi_rdm_tagged_pingpong -I 5 -v", "fi_rdm_tagged_pingpong -I 5 -v -U",
    "fi_rdm_tagged_bw -I 5 -v", "fi_rdm_tagged_bw -I 5 -v -U",
]
BY_ADDRESS = ["fi_poll -t queue", "fi_poll -t counter", "fi_rdm",
              "fi_rdm_tagged_bw -I 5 -v -F fi_sockaddr_in"]
SINGLES = ["fi_getinfo_test -s 198.18.0.1 198.18.0.1", "fi_dom_test -n 2", "fi_eq_test",
           "fi_cq_test", "fi_mr_test", "fi_cntr_test",
           "fi_av_test -g 198.18.0.1 -n 1 -s 198.18.0.1 -e rdm"]


def command(line):
    program, *options = line.split()
    return [str(PROGRAMS / program), "-p", "mlxq", *options]


@pytest.mark.parametrize("line", PAIRS)
def test_client_and_server(line):
    port = free_port()
    words = [*command(line), f"-E={port}"]
    with OpenRun(NETWORKS["cx5-lossy"]) as run:
        server = run.start(words, environment())
        wait_until(lambda: is_listening(port), "the server to listen")
        client = run.start([*words, "127.0.0.1"], environment())
        outputs = [each.communicate(timeout=5 * TIMEOUT)[0] for each in (client, server)]

        assert (client.returncode, server.returncode) == (0, 0), outputs
        assert run.finish()["switch"]["forwarded"] > 0


@pytest.mark.parametrize("line", BY_ADDRESS)
def test_a_client_finds_its_server_with_no_help_from_tcp(line):
    port = free_port()
    with OpenRun(NETWORKS["cx5-lossy"]) as run:
        server = run.start([*command(line), "-B", str(port)], environment())
        wait_until(lambda: f":{port:04X} " in Path("/proc/net/udp").read_text(), "the server")
        client = run.start([*command(line), "-P", str(port), "198.18.0.1"], environment())
        outputs = [each.communicate(timeout=TIMEOUT)[0] for each in (client, server)]

        assert (client.returncode, server.returncode) == (0, 0), outputs


@pytest.mark.parametrize("line", SINGLES)
def test_alone(line):
    result = NETWORKS["cx5"].run(command(line), env=environment())

    assert result.status == 0, result.stdout
    # Asynchronous insertion, which libfabric 2 has dropped, is not offered.
    skips = line.startswith("fi_av_test")
    assert ("skipped because" in result.stdout) == skips, result.stdout
