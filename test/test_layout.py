# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""The shape of the source tree, as docs/dev/design.md describes it."""

import re
from collections import Counter
from graphlib import TopologicalSorter

from helpers import OBJ, ROOT, run

SOURCES = sorted(path for path in (ROOT / "src").rglob("*.[ch]"))
PLUGIN = ROOT / "src/uct/ze"

# Each folder may use those before it. Those of one level share nothing.
LEVELS = [
    "status",
    "base",
    "handle",
    "engine record",
    "tl",
    "ipc/wire",
    "ipc/export ipc/import",
    "ipc/relay",
    "ipc copy mpi",
]


def includes_of(path):
    for name in re.findall(r'(?m)^#include [<"](.+)[>"]', path.read_text()):
        yield from filter(
            SOURCES.__contains__, [path.parent / name, ROOT / "src" / name]
        )


def symbols_of(path, *options):
    built = OBJ / path.relative_to(ROOT).parent
    objects = [*built.glob(f"{path.stem}.o"), *built.glob(f".libs/{path.stem}.o")]
    listing = run("nm", "-j", *options, *objects).stdout if objects else ""
    return set(listing.split())


def uses():
    """Maps each module, a source with its header, to those it includes or calls."""
    code = [path for path in SOURCES if path.suffix == ".c"]
    defined = {path: symbols_of(path, "--defined-only", "-g") for path in code}
    assert sum(map(bool, defined.values())) > 60

    graph = {path.with_suffix(""): set() for path in SOURCES}
    for path in SOURCES:
        wanted = symbols_of(path, "-u") if path in code else set()
        called = [other for other in code if defined[other] & wanted]
        used = {other.with_suffix("") for other in [*includes_of(path), *called]}
        graph[path.with_suffix("")] |= used - {path.with_suffix("")}
    return graph


def place_of(module):
    folder = re.sub("/(check|kernel|pin)$", "", str(module.parent.relative_to(PLUGIN)))
    return next(
        (i, folder) for i, level in enumerate(LEVELS) if folder in level.split()
    )


def test_modules_use_each_other_in_one_direction():
    graph = uses()

    TopologicalSorter(graph).prepare()  # names the circle, if there is one
    placed = {module for module in graph if PLUGIN in module.parent.parents}
    for module in placed:
        for used in graph[module] & placed:
            user, other = place_of(module), place_of(used)
            assert other == user or other[0] < user[0], (module, used)


def test_no_folder_of_the_plugin_has_more_than_ten_sources():
    counts = Counter(path.parent for path in PLUGIN.rglob("*.c"))

    assert 0 < max(counts.values()) <= 10
