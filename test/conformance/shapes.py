"""The shapes of WQEs and commands that are known to work on a card."""

import functools
from pathlib import Path


def listed_in(name):
    lines = Path(__file__).with_name(name).read_text().splitlines()
    return {line for line in lines if line and not line.startswith("#")}


def witnessed():
    return listed_in("witnessed_shapes.txt")


@functools.cache
def known():
    return witnessed() | listed_in("sourced_shapes.txt")
