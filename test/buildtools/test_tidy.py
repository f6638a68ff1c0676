"""Linting many sources as one translation unit must hide no finding."""

import json
import shutil
import subprocess
import sys

import pytest

from support.build import ROOT, TIMEOUT

pytestmark = pytest.mark.skipif(not shutil.which("clang-tidy"), reason="needs clang-tidy")

CLEAN = "namespace { int* nothing() { return nullptr; } }\n"
FAULTY = "namespace { int* nothing() { return 0; } }\n"


def tidy(directory, sources, unbuilt=()):
    for name, text in sources.items():
        (directory / name).write_text(text)
    (directory / "compile_commands.json").write_text(json.dumps(
        [{"file": name, "command": f"c++ -std=c++20 -c {name}"}
         for name in sources if name not in unbuilt]))
    return subprocess.run([sys.executable, ROOT / "buildtools/tidy.py", ".", *sources],
                          cwd=directory, capture_output=True, text=True, timeout=TIMEOUT)


def test_sources_whose_private_names_clash_pass(tmp_path):
    result = tidy(tmp_path, {"a.cpp": CLEAN, "b.cpp": CLEAN, "c.cpp": CLEAN})

    assert (result.returncode, result.stdout) == (0, "")


@pytest.mark.parametrize("culprit", ["a.cpp", "b.cpp", "c.cpp"])
@pytest.mark.parametrize("text, finding", [(FAULTY, "modernize-use-nullptr"),
                                           ("int broken = ;\n", "expected expression")])
def test_a_finding_is_reported_wherever_it_lies(tmp_path, culprit, text, finding):
    result = tidy(tmp_path, {"a.cpp": CLEAN, "b.cpp": CLEAN, "c.cpp": "", culprit: text})

    assert result.returncode == 1
    assert f"{culprit}:1:" in result.stdout and finding in result.stdout


def test_a_source_that_the_build_leaves_out_is_an_error(tmp_path):
    result = tidy(tmp_path, {"a.cpp": CLEAN, "b.cpp": CLEAN}, unbuilt=["b.cpp"])

    assert result.returncode == 1
    assert "does not compile" in result.stderr and "b.cpp" in result.stderr
