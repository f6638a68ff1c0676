"""Prints how many test cases passed and failed, from the testlog.json of `meson test`.

Meson sees one test for each GoogleTest program and one for all of pytest. Skipped cases and known
differences count as neither.
"""

import json
import re
import sys
from pathlib import Path


def count(output: str, succeeded: bool) -> tuple[int, int]:
    pytest_summary = "".join(re.findall(r"^=* ?\d+ \w.* in [\d.]+s.*$", output, re.M)[-1:])

    def cases(gtest_mark: str, pytest_outcome: str) -> int:
        return (len(re.findall(rf"\[ +{gtest_mark} +\] .* \(\d+ ms\)$", output, re.M))
                + sum(map(int, re.findall(rf"(\d+) (?:{pytest_outcome})", pytest_summary))))

    # A program that crashes reports no failing case.
    return cases("OK", "passed"), max(cases("FAILED", "failed|error"), int(not succeeded))


def main() -> None:
    tests = [json.loads(line) for line in Path(sys.argv[1]).read_bytes().splitlines()]
    counts = [count(test["stdout"] or "", test["result"] in ("OK", "SKIP")) for test in tests]
    print(sum(passed for passed, _ in counts), sum(failed for _, failed in counts))


if __name__ == "__main__":
    main()
