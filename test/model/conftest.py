"""The model's tests run as an ordinary user, from a copy whose path needs quoting."""

import functools
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from model.harness import Model
from support.build import BUILD


@pytest.fixture(scope="session")
def installed():
    with tempfile.TemporaryDirectory(prefix="mlxq 'a':$b ") as name:
        root = Path(name)
        root.chmod(0o755)
        (root / "lib/sim").mkdir(parents=True)
        for file in ("mlxq", "lib/sim/libmlxq-sim.so"):
            shutil.copy(BUILD / file, root / file)
        yield root / "mlxq"


@pytest.fixture
def home():
    """The working directory of the runs."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o777)
        yield Path(name)


@pytest.fixture
def model(installed, home):
    """Makes a Model from the options of `mlxq sim`."""
    demote = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
    launcher = [*(demote if os.geteuid() == 0 else []),
                "env", "--chdir", home, f"XDG_RUNTIME_DIR={home}", f"TMPDIR={home}", installed]
    return functools.partial(Model, launcher)
