"""What every test directory shares."""

import os
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support", "conformance")

from support.build import BUILD, MLXQ  # noqa: E402
from support.guest import Guest, assert_clean  # noqa: E402


def pytest_sessionstart():
    os.environ.pop("MLXQ_DEVARGS", None)
    if not MLXQ.exists():
        raise pytest.UsageError(
            f"{BUILD} holds no mlxq: run ninja there, or name another build in MLXQ_BUILD")


@pytest.fixture
def short_path():
    """As tmp_path, but short enough to hold DPDK's sockets."""
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


@pytest.fixture(scope="session")
def guest():
    """Its tests are in one xdist group, so that it boots once."""
    with Guest() as made:
        yield made
        assert made.take_complaints() == []
        assert_clean(made.finish())
