"""The table of doc/features.md, which decides where a test that needs a feature runs."""

import functools

from support.build import ROOT

COLUMNS = {("mlx4", "direct"): "cx3 `direct`", ("mlx4", "verbs"): "cx3 `verbs`",
           ("mlx4", "stock"): "net/mlx4", ("mlx5", "direct"): "cx4+ `direct`",
           ("mlx5", "verbs"): "cx4+ `verbs`", ("mlx5", "stock"): "net/mlx5"}


def rows():
    """Each row, by heading, of the page's tables of features."""
    headings = None
    for line in (ROOT / "doc/features.md").read_text().splitlines():
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        if not line.startswith("|"):
            headings = None
        elif headings is None:
            headings = cells
        elif headings[0] == "Feature" and not line.startswith("|-"):
            yield dict(zip(headings, cells, strict=True))


@functools.cache
def table():
    return {row["Feature"]: row for row in rows()}


def cell(target, feature):
    return table()[feature][COLUMNS[target.family, target.path]]


def has(target, feature):
    meanings = {"yes": True, "software": True, "no": False, "not cx4": target.card != "cx4"}
    return meanings[cell(target, feature)]
