"""Unmodified dpdk-testpmd at its prompt.

    with Testpmd(Sim("cx5", wire="gen"), Target("cx5", "direct").eal_args()) as testpmd:
        testpmd.command("start")
        testpmd.wait_for("TX-packets", 1000)
        report = testpmd.quit()
"""

import re

from .console import Console, wait_until

# testpmd writes it a character at a time, so a line from another thread may land inside it.
PROMPT = r"(?:(?:mlxq sim|net_mlxq|net_mlx4|mlx5_net): [^\n]*\n)*".join("testpmd> ")


class Testpmd(Console):
    __test__ = False

    def __init__(self, sim, eal_args, options=(), env=None, wrap=list):
        program = ["dpdk-testpmd", *eal_args, "--", "--interactive", "--no-flush-rx",
                   "--total-num-mbufs=16384", "--no-mlockall", "--mask-event=all", *options]
        super().__init__(sim, wrap(program), env)

    def __enter__(self):
        try:
            self.expect(PROMPT)
        except BaseException:
            self.__exit__()
            raise
        return self

    def command(self, line):
        """Runs one command and returns what it printed."""
        self.send(line)
        printed = self.expect(PROMPT)
        assert not re.search("Bad arguments|Command not found", printed), printed
        return printed

    def stats(self, port=0):
        """The port's counters by testpmd's names, such as RX-packets."""
        printed = self.command(f"show port stats {port}")
        return {name: int(value) for name, value in re.findall(r"([RT]X-\w+): +(\d+)", printed)}

    def wait_for(self, counter, at_least, port=0):
        wait_until(lambda: self.stats(port)[counter] >= at_least, f"{counter} >= {at_least}")

    def quit(self):
        """Closes the ports, requires a clean exit and returns the model's report."""
        self.send("quit")
        return self.finish()
