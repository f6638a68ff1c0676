"""Runs clang-tidy on C++ sources, many to a translation unit: tidy.py BUILD SOURCE...

Nearly all of clang-tidy's time goes into the libraries' headers, so sources that are compiled with
the same flags are included into one file and linted together. Those that cannot share a file,
because their private names clash, are split off and linted in another. MLXQ_MORE_TIDY names checks
to add to those of .clang-tidy.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

CONFIGURATION = Path(__file__).resolve().parents[1] / ".clang-tidy"


@dataclass(frozen=True)
class Unit:
    build: Path
    flags: tuple[str, ...]
    sources: tuple[Path, ...]

    def tidy(self, *options: str) -> "subprocess.CompletedProcess[str]":
        with tempfile.NamedTemporaryFile("w", suffix=".cpp") as unit:
            unit.writelines(f'#include "{source}"  // NOLINT(bugprone-suspicious-include)\n'
                            for source in self.sources)
            unit.flush()
            # Warnings are the compiler's to give.
            return subprocess.run(
                ["clang-tidy", "--quiet", f"--config-file={CONFIGURATION}", *options, unit.name,
                 "--", *self.flags, "-w", "-ferror-limit=0"],
                cwd=self.build, capture_output=True, text=True, errors="replace")

    def named_in(self, diagnostics: str, kind: str) -> tuple[Path, ...]:
        return tuple(source for source in self.sources if re.search(
            rf"^{re.escape(str(source))}:\d+:\d+: {kind}:", diagnostics, re.M))

    def clashing(self) -> tuple[Path, ...]:
        """The sources to split off, which are never all."""
        # With one cheap check, this is little more than a parse.
        errors = self.tidy("--checks=-*,bugprone-suspicious-include").stdout
        blamed = self.named_in(errors, "error") or self.named_in(errors, "note")
        return blamed if blamed != self.sources else blamed[len(blamed) // 2:]


def lint(unit: Unit) -> str:
    """Returns what clang-tidy found."""
    if len(unit.sources) > 1 and (apart := unit.clashing()):
        rest = tuple(source for source in unit.sources if source not in apart)
        return lint(replace(unit, sources=rest)) + lint(replace(unit, sources=apart))
    result = unit.tidy(f"--checks={os.environ.get('MLXQ_MORE_TIDY', '')}")
    return (result.stdout or result.stderr) if result.returncode != 0 else ""


def flags_of(command: str) -> tuple[str, ...]:
    """What decides how a source is parsed, without the target's private directory."""
    words = shlex.split(command)
    return tuple(word for before, word in zip(words, words[1:])
                 if (word.startswith(("-I", "-isystem", "-D", "-U", "-std", "-m", "-include"))
                     or before in ("-include", "-isystem")) and not word.endswith(".p"))


def compiled_by(file: Path) -> set[Path]:
    """Meson's unity files stand for the sources that they include."""
    if re.search(r"-unity\d+\.cpp$", file.name):
        return {Path(name).resolve() for name in re.findall("<(.*)>", file.read_text())}
    return {file.resolve()}


def units(build: Path, sources: set[Path]) -> list[Unit]:
    groups: dict[tuple[str, ...], set[Path]] = defaultdict(set)
    for entry in json.loads((build / "compile_commands.json").read_bytes()):
        if wanted := compiled_by(build / entry["file"]) & sources:
            groups[flags_of(entry["command"])] |= wanted
    if unbuilt := sources.difference(*groups.values()):
        sys.exit(f"tidy: {build} does not compile {' '.join(map(str, sorted(unbuilt)))}")
    return sorted((Unit(build, flags, tuple(sorted(group))) for flags, group in groups.items()),
                  key=lambda unit: -len(unit.sources))


def main(build: Path, *sources: Path) -> int:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        findings = "".join(pool.map(lint, units(build, set(sources))))
    print(findings, end="")
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main(*(Path(argument).resolve() for argument in sys.argv[1:])))
