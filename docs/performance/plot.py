# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""Draws bandwidth against block size: plot.py < BENCHMARK.json > PLOT.svg

The input is what `ucx_ze_bench --json` prints. Only verified gets are drawn.
"""

import json
import math
import sys
from html import escape
from typing import Any

WIDTH, HEIGHT = 760, 420
LEFT, RIGHT, TOP, BOTTOM = 64, 640, 56, 368

PATHS = {
    "bare": ("bare copy", "#777777"),
    "ze_ipc": ("ze_ipc", "#0072b2"),
    "no_gather": ("gather off", "#009e73"),
    "cuda_ipc": ("cuda_ipc", "#d55e00"),
    "relayed": ("relayed", "#e69f00"),
    "staging": ("staging", "#cc79a7"),
}

Curve = list[tuple[int, float]]


def read_curves(report: dict[str, Any]) -> dict[str, Curve]:
    """The bare copy moves a row's bytes in one block, so ze_ipc names the size."""
    gets = [
        result
        for result in report["results"]
        if (result["op"], result["work"]) == ("get", "scattered") and result["verified"]
    ]
    sizes = {get["row"]: get["block_size"] for get in gets if get["path"] == "ze_ipc"}
    curves: dict[str, Curve] = {}
    for get in gets:
        if get["path"] in PATHS and get["row"] in sizes:
            point = (sizes[get["row"]], get["gb_per_s"])
            curves.setdefault(get["path"], []).append(point)
    return {path: sorted(curve) for path, curve in curves.items()}


def scale(value: float, low: float, high: float, start: int, end: int) -> float:
    return round(start + (end - start) * math.log(value / low, high / low), 1)


def text(x: float, y: float, words: str, anchor: str, color: str = "black") -> str:
    style = f'text-anchor="{anchor}" fill="{color}"'
    return f'<text x="{x}" y="{y:.1f}" {style}>{escape(words)}</text>'


def draw(curves: dict[str, Curve], titles: list[str]) -> list[str]:
    sizes = sorted({size for curve in curves.values() for size, _ in curve})
    powers = [math.log10(rate) for curve in curves.values() for _, rate in curve]
    low, high = math.floor(min(powers)), math.floor(max(powers)) + 1

    def x(size: int) -> float:
        return scale(size, sizes[0], sizes[-1], LEFT, RIGHT)

    def y(rate: float) -> float:
        return scale(rate, 10**low, 10**high, BOTTOM, TOP)

    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>']
    parts += [text(LEFT, 20 + 18 * i, title, "start") for i, title in enumerate(titles)]
    for rate in (10**power for power in range(low, high + 1)):
        parts.append(f'<path d="M{LEFT} {y(rate)}H{RIGHT}" stroke="#dddddd"/>')
        parts.append(text(LEFT - 8, y(rate) + 4, f"{rate:,}", "end"))
    parts += [
        text(x(size), BOTTOM + 20, f"{size / 1024:g}", "middle") for size in sizes
    ]
    parts.append(text((LEFT + RIGHT) / 2, BOTTOM + 42, "Block size, KiB", "middle"))

    free = 0.0  # the first height at which a label covers no other
    for path, curve in sorted(curves.items(), key=lambda item: -item[1][-1][1]):
        label, color = PATHS[path]
        points = " ".join(f"{x(size)},{y(rate)}" for size, rate in curve)
        style = f'fill="none" stroke="{color}" stroke-width="2"'
        height = max(y(curve[-1][1]) + 2, free)
        free = height + 15
        parts.append(f'<polyline points="{points}" {style}/>')
        parts.append(text(RIGHT + 10, height, label, "start", color))
    return parts


def main() -> None:
    try:
        report = json.load(sys.stdin)
        curves = read_curves(report)
    except (ValueError, KeyError, TypeError):
        sys.exit("plot.py: the input is not the output of ucx_ze_bench --json")
    if len({size for size, _ in curves.get("ze_ipc", [])}) < 2:
        sys.exit("plot.py: it takes gets over ze_ipc of two sizes or more")

    hardware = f"{report['gpus'][0]['name']}, {report['driver']} driver"
    if report["simulated"]:
        hardware += ": not the figures of an Intel GPU"
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}"'
        f' width="{WIDTH}" font-family="sans-serif" font-size="13">',
        *draw(curves, ["Gets of scattered blocks, GB/s", hardware]),
        "</svg>",
        sep="\n",
    )


if __name__ == "__main__":
    main()
