"""DPDK's own drivers take the staged faults as they take real ones."""

import pytest

from support.target import Target

FAMILIES = ("cx3", "cx5")


@pytest.mark.parametrize("fault", ["rx-error", "rx-length-error", "tx-error"])
def test_net_mlx5_recovers_from_an_error_completion(model, fault):
    card = model("--wire", "gen", "--fault", f"{fault},after=1000")
    # Its vector receive does not come back from an error.
    with card.forwarding(devargs="rx_vec_en=0") as testpmd:
        testpmd.wait_for("TX-packets", 10_000)
        report = testpmd.quit()
    assert report["faults"] == {fault: 1}
    assert report["frames"]["sent"] > 5000
    resets = [shape for shape in report["shapes"] if shape.endswith(">reset")]
    assert resets == {"rx-error": ["mlx5 modify_wq state=ready>reset"], "rx-length-error": [],
                      "tx-error": ["mlx5 modify_qp state=rts>reset"]}[fault]


@pytest.mark.parametrize("card", FAMILIES)
def test_traffic_outlives_flaps_and_stalls(model, card):
    faults = ["--fault", "link-down,after=1000,every=2000,ms=5",
              "--fault", "tx-stall,after=500,every=2000,ms=5"]
    with model("--wire", "gen", *faults, card=card).forwarding() as testpmd:
        testpmd.wait_for("TX-packets", 20_000)
        report = testpmd.quit()
    assert min(report["faults"]["link-down"], report["faults"]["tx-stall"]) > 1


@pytest.mark.parametrize("card", FAMILIES)
@pytest.mark.parametrize("fault, event", [("link-down", "link state change event"),
                                          ("remove", "device removal event")])
def test_testpmd_hears_of_it(model, card, fault, event):
    with model("--wire", "gen", "--fault", f"{fault},after=2000", card=card).unattended() as run:
        run.expect(event)


@pytest.mark.parametrize("card, devargs", [("cx3", ""), ("cx5", "rxq_cqe_comp_en=0")])
def test_a_card_without_options_forwards(model, card, devargs):
    bare = model("--wire", "gen", "--fault", "no-capabilities", card=card)
    with bare.forwarding(devargs=devargs) as testpmd:
        offloads = testpmd.command("show port 0 tx_offload capabilities")
        testpmd.wait_for("TX-packets", 2000)
        testpmd.quit()
    assert "MULTI_SEGS" in offloads and "CKSUM" not in offloads and "TSO" not in offloads


@pytest.mark.parametrize("card, fault, message", [
    ("cx3", "no-steering", "code 93"),
    ("cx3", "no-net-raw", "Operation not permitted"),
    ("cx5", "memlock,bytes=1000000", "Fail to start port 0"),
    ("cx5", "fail-command,name=create_flow,times=100", "Fail to start port 0")])
def test_a_broken_set_up_stops_testpmd(model, card, fault, message):
    result = model("--fault", fault, card=card).run(
        ["dpdk-testpmd", *Target(card, "stock").eal_args(), "--", "--total-num-mbufs=4096"])
    assert message in result.stdout + result.stderr
