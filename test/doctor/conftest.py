import os
import shutil
import tempfile
from pathlib import Path

import pytest

from support.build import BUILD


def copy_build(root):
    root.chmod(0o755)
    for file in ("mlxq", "lib/sim/libmlxq-sim.so",
                 *(path.relative_to(BUILD) for path in BUILD.glob("drivers/net/mlxq/*.so"))):
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(BUILD / file, root / file)
    return str(root / "mlxq")


@pytest.fixture
def trusted_directory():
    """EAL takes a plugin from it, any user can reach it, and its name needs quoting."""
    base = "/var/cache" if os.geteuid() == 0 else Path.home()
    with tempfile.TemporaryDirectory(prefix="mlxq 'a' \"$b\" ", dir=base) as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture
def trusted_mlxq(trusted_directory):
    return copy_build(trusted_directory)


@pytest.fixture
def untrusted_mlxq():
    """Beneath a world-writable directory."""
    with tempfile.TemporaryDirectory(prefix="mlxq 'a' \"$b\" ", dir="/tmp") as name:
        yield copy_build(Path(name))
