#!/usr/bin/env python3
"""Prints docs/speed.svg: the first table of docs/performance.md, as bars on a logarithmic scale."""

import math
import re
from html import escape
from pathlib import Path

PAGE = Path(__file__).resolve().parent.parent / "docs/performance.md"
WIDTH, ROW, TOP = 720, 24, 34
ONE, DECADE = 300, 150  # where a ratio of 1 is, and the pixels for a factor of ten


def x_of(ratio: float) -> float:
    return round(ONE + DECADE * math.log10(ratio), 1)


def text(x: float, y: float, words: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def main() -> None:
    section = PAGE.read_text().split("## Against the fastest peer")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `([^`]+)`.*\| ([0-9.]+)x \|$", section, re.MULTILINE)
    bottom = TOP + ROW * len(rows)
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 26}"'
        ' font-family="sans-serif" font-size="13">'
    )
    print('<rect width="100%" height="100%" fill="white"/>')
    print(text(WIDTH / 2, 20, "Times as fast as the fastest peer", "middle"))
    for ratio in (1, 10, 100):
        print(f'<path d="M{x_of(ratio)} {TOP}V{bottom}" stroke="#bbb"/>')
        print(text(x_of(ratio), bottom + 18, f"{ratio}x", "middle"))
    for index, (name, figure) in enumerate(rows):
        y, end = TOP + ROW * index, x_of(float(figure))
        colour = "#2a6fb0" if end >= ONE else "#c8552d"
        print(text(180, y + 17, name, "end"))
        print(f'<path d="M{ONE} {y + 12}H{end}" stroke="{colour}" stroke-width="16"/>')
        print(text(max(end, ONE) + 6, y + 17, f"{figure}x", "start"))
    print("</svg>")


if __name__ == "__main__":
    main()
