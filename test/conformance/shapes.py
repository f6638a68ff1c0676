"""The shapes of descriptors and commands that are known to work on a card."""

import functools
from pathlib import Path

from conformance import features


def witnessed():
    lines = Path(__file__).with_name("witnessed_shapes.txt").read_text().splitlines()
    return {line for line in lines if not line.startswith("#")}


def documented():
    return {shape for row in features.rows("testing.md", "Shape")
            for shape in row["Shape"].split("`")[1::2]}


@functools.cache
def known():
    return witnessed() | documented()
