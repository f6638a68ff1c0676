"""How the plugin gets the driver into a program, and when it refuses."""

import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.xdist_group("install")

BY_MLXQ = "forwarded by net_mlxq"


@pytest.fixture(scope="module")
def other_release(installation):
    """An environment in which each program seems to run DPDK 21.11."""
    source = Path(__file__).with_name("other_release.cpp")
    installation.run("c++", "-shared", "-fPIC", source, "-o", "other-release.so")
    return {"LD_PRELOAD": "./other-release.so"}


@pytest.fixture
def copy(installation, request):
    """The plugin, in a copy of its folder that a test may damage."""
    folder = installation.scratch / request.node.name
    folder.mkdir(0o755)
    for library in installation.plugin.parent.glob("librte_net_mlxq*.so"):
        shutil.copy(library, folder)
    return folder / installation.plugin.name


def test_the_plugin_brings_no_dpdk_of_its_own(installation):
    needed = [line for line in installation.run("readelf", "-d", installation.plugin).splitlines()
              if "NEEDED" in line]
    assert needed and not any("librte_" in line for line in needed)


def test_another_release_is_refused_by_name(installation, build_program, other_release):
    release = installation.run("pkg-config", "--modversion", "libdpdk")[:5]
    printed = installation.on_card(build_program("mlxq"), "-d", installation.plugin,
                                   env=other_release, status=1)
    assert f"built for DPDK {release}, but forward_mlxq runs DPDK 21.11" in printed


def test_the_command_says_whether_the_plugin_fits(installation, other_release):
    ask = (installation.mlxq, "plugin", "--for")
    assert installation.run(*ask, "dpdk-testpmd") == f"{installation.plugin}\n"
    assert "runs DPDK 21.11" in installation.run(*ask, "dpdk-testpmd", env=other_release, status=1)
    assert "shows no DPDK" in installation.run(*ask, "true", status=1)
    assert "cannot run no such" in installation.run(*ask, "no such", status=1)


def test_a_static_program_can_load_the_plugin(installation, build_program):
    program = build_program("--static", "libdpdk")
    assert BY_MLXQ in installation.on_card(program, "-d", installation.plugin)


def test_a_program_that_has_the_driver_keeps_its_own(installation, build_program):
    program = build_program("--static", "mlxq")
    assert BY_MLXQ in installation.on_card(program, "-d", installation.plugin)


def test_preloading_passes_through_other_programs(installation, build_program):
    (installation.scratch / "librte_net_mlxq.so").symlink_to(installation.plugin)
    wrapper = installation.scratch / "wrapper"
    wrapper.write_text(f'#!/bin/sh\nexec ./{build_program("mlxq").name} "$@"\n')
    wrapper.chmod(0o755)
    assert BY_MLXQ in installation.on_card(wrapper, env={"LD_PRELOAD": "./librte_net_mlxq.so"})


@pytest.mark.parametrize("damage, complaint", [
    (Path.unlink, "is missing; copy librte_net_mlxq*.so together"),
    (lambda path: path.chmod(0o666), "is world-writable"),
    (lambda path: path.write_text("not a library"), "file too short"),
], ids=["missing", "writable", "truncated"])
def test_a_damaged_driver_is_named(installation, build_program, copy, damage, complaint):
    driver = copy.with_name("librte_net_mlxq-shared.so")
    damage(driver)
    printed = installation.on_card(build_program("mlxq"), "-d", copy, status=1)
    assert str(driver) in printed and complaint in printed


@pytest.mark.parametrize("setting, driver", [("", "net_mlxq"), ("0", "mlx5_pci")])
def test_autoload_precedes_a_stock_driver_that_loaded_first(installation, build_program, setting,
                                                            driver):
    directory = installation.scratch / f"plugins{setting}"
    directory.mkdir(0o755)
    name = "librte_net_mlxq_autoload.so"
    (directory / name).symlink_to(installation.plugin.with_name(name))
    printed = installation.on_card(build_program("mlxq"), "-d", "librte_net_mlx5.so",
                                   "-d", directory, env={"MLXQ_AUTOLOAD": setting})
    assert f"forwarded by {driver}" in printed
