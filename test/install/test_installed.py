"""What `meson install` and the packages give a user who has no checkout."""

import json
import re
import shutil
from pathlib import Path

import pytest

from support.build import ROOT
from support.sim import Sim
from support.target import unprivileged_eal_args
from support.testpmd import Testpmd

pytestmark = pytest.mark.xdist_group("install")


def test_testpmd_forwards_with_the_installed_plugin(installation):
    assert installation.run(installation.mlxq, "plugin") == f"{installation.plugin}\n"

    class InstalledSim(Sim):
        def command(self, program, report=None):
            return [str(installation.mlxq), *super().command(program, report)[1:]]

    eal = [*unprivileged_eal_args(), "--no-telemetry", "-d", installation.plugin, "-a", "3b:00.0"]
    with Testpmd(InstalledSim(wire="gen"), eal) as testpmd:
        assert "Driver name: net_mlxq" in testpmd.command("show port info 0")
        testpmd.command("start")
        testpmd.wait_for("TX-packets", 1000)
        assert testpmd.quit()["frames"]["sent"] >= 1000


def test_bench_finds_its_worker(installation):
    printed = installation.run(
        "sh", "-c", '"$0" bench cx3/direct/base --no-cycles --json 2>/dev/null', installation.mlxq)
    [cell] = json.loads(printed)["cells"]
    assert cell["mlxq"]["driver"] == "net_mlxq" and cell["mlxq"]["instructions"]["total"] > 0


def test_doctor_is_content_with_the_installation(installation):
    printed = installation.run(installation.mlxq, "sim", "--", installation.mlxq, "doctor")
    assert "dpdk-testpmd" in printed.splitlines()[-1]


def test_selftest_finds_its_worker(installation):
    installation.run(installation.mlxq, "sim", "--wire", "pair", "--", installation.mlxq,
                     "selftest", "sim0", "sim1", "--driver", "direct", "--case", "chains",
                     "--report", "selftest.txt")
    assert "chains" in (installation.scratch / "selftest.txt").read_text()


def test_libfabric_finds_the_provider_and_others_do_without_it(installation):
    search = {"FI_PROVIDER_PATH": str(installation.libdir / "libfabric")}
    env = {} if installation.prefix == Path("/usr") else search
    offered = installation.run(installation.mlxq, "sim", "--", "fi_info", "-p", "mlxq", env=env)
    assert "domain: sim0" in offered
    unasked = installation.run(installation.mlxq, "sim", "--", "fi_info", env=env)
    assert "EAL" not in unasked and not unasked.startswith("provider: mlxq")


def test_the_examples_build_and_pass_from_a_copy(installation):
    copy = installation.scratch / "examples"
    shutil.copytree(installation.prefix / "share/doc/mlxq/examples", copy)
    installation.run("make", "-C", copy, "check", "greet", "CXXFLAGS=-O0",
                     f"MLXQ={installation.mlxq}")


@pytest.mark.parametrize("card", ["cx3", "cx5"])
def test_a_program_that_links_the_archive_needs_no_plugin(installation, build_program, card):
    program = build_program("--static", "mlxq")
    assert "librte_" not in installation.run("readelf", "--dynamic", program)
    assert "forwarded by net_mlxq" in installation.on_card(program, card=card)


def test_pkg_config_names_the_plugin(installation, build_program):
    [plugin] = installation.pkg_config("--variable=plugin", "mlxq")
    assert "forwarded by net_mlxq" in installation.on_card(build_program("mlxq"), "-d", plugin)


def test_installing_leaves_the_card_to_the_stock_driver(installation, build_program):
    assert "forwarded by mlx5_pci" in installation.on_card(build_program("mlxq"))
    assert not list(installation.libdir.glob("dpdk/*/*mlxq*"))


def test_the_man_page_has_all_of_each_help(installation):
    [page] = installation.prefix.glob("share/man/man1/mlxq.1*")
    source = installation.run("gzip", "--decompress", "--force", "--stdout", page)
    shown = installation.run("groff", "-man", "-Tascii", "-P-cbou", "-rLL=500n", "-ww",
                             stdin=source)
    assert "warning" not in shown.split("MLXQ(1)")[0]

    overview = installation.run(installation.mlxq, "--help")
    commands = re.findall(r"^  (\w+)", re.split("(?i)subcommands:", overview)[1].split("\n\n")[0],
                          re.MULTILINE)
    sections = dict(re.findall(r"^   (\w+)\n((?:(?:    .*)?\n)+)", shown, re.MULTILINE))
    assert list(sections) == commands and "sim" in commands
    for command in commands:
        text = installation.run(installation.mlxq, command, "--help")
        for option in set(re.findall(r"--[a-z][-a-z]+", text)) - {"--help"}:
            assert option in sections[command]
        assert text.split()[-8:] == sections[command].split()[-8:]


def test_the_manual_is_installed_with_working_links(installation):
    manual = installation.prefix / "share/doc/mlxq"
    pages = [manual / "README.md", *manual.glob("doc/*.md")]
    assert len(pages) == 1 + len(list(ROOT.glob("doc/*.md")))
    broken = [(page.name, target) for page in pages
              for target in re.findall(r"\]\(([\w/-]+\.(?:md|svg))", page.read_text())
              if not (page.parent / target).exists()]
    assert not broken


def test_the_packages_have_the_version_of_the_command(installation):
    version = re.match(r"mlxq \((.*)\)", (ROOT / "debian/changelog").read_text())[1]
    assert installation.run(installation.mlxq, "--version") == f"mlxq {version}\n"
