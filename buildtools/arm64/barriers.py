"""Checks the barriers in the disassembly of the arm64 bursts: barriers.py OBJECT...

Emulation on x86 has x86's ordering, so no test there can find a missing barrier. This finds each
access that must follow one by the function that it was inlined from, and searches every path that
leads to it. The objects need line tables (-g1).
"""

import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

STORE = re.compile(r"st(?!.*\[(sp|x29)\b)")
LOAD = re.compile(r"ld(?!.*\[(sp|x29)\b)")
BRANCH = re.compile(r"(?:b|b\.\w+|cbn?z|tbn?z)\s.*?\b([0-9a-f]+) <")


@dataclass
class Instruction:
    address: int
    text: str
    origin: str  # The function that it belongs to, and those that this was inlined into.
    before: list["Instruction"] = field(default_factory=list)  # What can run just before it.

    def does(self, access: re.Pattern[str], function: str) -> bool:
        return bool(access.match(self.text) and re.search(function, self.origin))


@dataclass
class Rule:
    name: str
    barrier: str
    is_first: Callable[[Instruction], bool]
    is_second: Callable[[Instruction], bool]


def writes_for_card(each: Instruction) -> bool:
    """A call or a function's entry may follow such a store, too."""
    return not each.before or each.text.startswith("bl") or each.does(
        STORE, "store_(data_|two_)?segment|store_address|point_at_rx|_segment\\b|request_cqe"
        "|Control::write|copy_short|close_session")


def reads_owner(each: Instruction) -> bool:
    return each.text.startswith("ldrb") and each.does(LOAD, r"^[^\n]*(Cq::status|is_ready)")


def reads_cqe(each: Instruction) -> bool:
    return each.does(LOAD, r"RxCqe<\w+>::type|MbufWriter<\w+>::write")


RULES = (
    Rule("a CQE's owner bit before its fields", "oshld", reads_owner, reads_cqe),
    Rule("reading CQEs before releasing them", "oshld", reads_cqe,
         lambda each: each.does(STORE, "Cq::release")),
    Rule("WQEs and CQEs before a doorbell record", "oshst", writes_for_card,
         lambda each: each.does(STORE, "write_doorbell_record")),
    Rule("an mlx4 WQE before its owner bit", "oshst", writes_for_card,
         lambda each: each.does(STORE, "write_first_word") and "reclaim" not in each.origin),
    Rule("the handover before the doorbell register", "oshst",
         lambda each: each.does(STORE, "write_doorbell_record|write_first_word"),
         lambda each: each.does(STORE, r"write_doorbell<")),
)


def disassemble(path: str) -> Iterator[tuple[str, list[Instruction]]]:
    """Each function, with its instructions."""
    listing = subprocess.check_output(
        ["aarch64-linux-gnu-objdump", "--disassemble", "--line-numbers", "--inlines",
         "--no-show-raw-insn", path], text=True)
    listing = subprocess.check_output(["c++filt"], input=listing, text=True)
    for name, body in re.findall(r"^[0-9a-f]+ <(.*)>:\n((?:.+\n)+)", listing, re.M):
        instructions = []
        function = name
        callers: list[str] = []
        for line in body.splitlines():
            if found := re.match(r" *([0-9a-f]+):\t(.*)", line):
                origin = "\n".join([function, *callers])
                instructions.append(Instruction(int(found[1], 16), found[2], origin))
                callers = []
            elif line.startswith("inlined by"):
                callers.append(line)
            elif line.endswith(":"):
                function = line
        link(instructions)
        yield name, instructions


def link(instructions: list[Instruction]) -> None:
    by_address = {each.address: each for each in instructions}
    for each in instructions:
        following = [] if re.match(r"(b|br|ret)\b(?!\.)", each.text) else [each.address + 4]
        if (branch := BRANCH.match(each.text)) and "+0x" in each.text:
            following.append(int(branch[1], 16))
        for address in following:
            if address in by_address:
                by_address[address].before.append(each)


def is_unordered(second: Instruction, rule: Rule, barrier: str) -> bool:
    """Whether some path leads from a first access to this one, and passes no such barrier."""
    seen = set()
    pending = list(second.before)
    while pending:
        each = pending.pop()
        if each.address in seen or each.text.split() == ["dmb", barrier]:
            continue
        if rule.is_first(each):
            return True
        seen.add(each.address)
        pending += each.before
    return False


def check(rule: Rule, functions: list[tuple[str, list[Instruction]]]) -> bool:
    accesses = [(name, each) for name, body in functions for each in body if rule.is_second(each)]
    faults = [(name, each) for name, each in accesses if is_unordered(each, rule, rule.barrier)]
    for name, each in faults:
        print(f"no dmb {rule.barrier} orders {rule.name}: {each.address:#x} in {name}")
    # A rule that a renamed function has emptied would pass whatever the barriers.
    if not any(is_unordered(each, rule, "ignored") for _, each in accesses):
        print(f"nothing shows {rule.name}; update the functions' names in {__file__}")
        return False
    if not faults:
        print(f"dmb {rule.barrier} orders {rule.name}, at all {len(accesses)} places")
    return not faults


def main(paths: list[str]) -> int:
    functions = [function for path in paths for function in disassemble(path)]
    return 0 if all([check(rule, functions) for rule in RULES]) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
