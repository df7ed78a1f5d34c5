#!/usr/bin/env python3
"""Draws one call of a trace's outermost program as SVG: draw-trace.py TRACE CALL >picture.svg."""

import json
import sys
from collections import defaultdict
from html import escape
from typing import Any

Event = dict[str, Any]

WIDTH, MARGIN, ROW, LEVELS, GAP, LETTER = 900, 124, 18, 3, 12, 6.2
COLOURS = {
    "program": "#d5dbe1",
    "op": "#9ecae1",
    "copy": "#c7b9e0",
    "collective": "#fdd08a",
    "wait": "#f29a93",
    "move": "#a1d99b",
}


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(words)}</text>'


def box(x: float, y: float, width: float, category: str) -> str:
    colour = COLOURS[category]
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{ROW - 2}" fill="{colour}"/>'


def end_of(event: Event) -> float:
    return float(event["ts"] + event["dur"])


def calls_by_replica(events: list[Event], call: int) -> dict[str, list[Event]]:
    """For each replica's track, the slice of that call and then those inside it."""
    slices = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            slices[event["tid"]].append(event)
    tracks = {}
    for event in sorted(events, key=lambda event: event.get("tid", 0)):
        if event["ph"] == "M" and event["args"]["name"].startswith("replica"):
            own = sorted(slices[event["tid"]], key=lambda at: (at["ts"], -at["dur"]))
            whole = [at for at in own if at["cat"] == "program"][call - 1]
            inside = [at for at in own if whole["ts"] <= at["ts"] < end_of(whole)]
            tracks[event["args"]["name"]] = inside
    return tracks


def draw(tracks: dict[str, list[Event]]) -> str:
    start = min(slices[0]["ts"] for slices in tracks.values())
    length = max(end_of(slices[0]) for slices in tracks.values()) - start
    scale = (WIDTH - MARGIN - GAP) / length
    shapes = [text(MARGIN, 16, "0"), text(WIDTH - GAP, 16, f"{length:.0f} µs", "end")]
    top = 24
    for name, slices in tracks.items():
        shapes.append(text(8, top + 12, name))
        ends: list[float] = []
        for event in slices:
            ends = [end for end in ends if end > event["ts"]]
            x, y = MARGIN + (event["ts"] - start) * scale, top + len(ends) * ROW
            width = event["dur"] * scale
            ends.append(end_of(event))
            if width >= 0.5:
                shapes.append(box(x, y, max(width - 0.5, 0.3), event["cat"]))
            if width > LETTER * len(event["name"]) + 4:
                shapes.append(text(x + 3, y + 12, event["name"]))
        top += LEVELS * ROW + GAP
    for index, category in enumerate(COLOURS):
        x = MARGIN + 100 * index
        shapes += [box(x, top, 16, category), text(x + 22, top + 12, category)]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top + ROW + 6}"'
        ' font-family="sans-serif" font-size="11">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(shapes) + "\n</svg>"
    )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with open(sys.argv[1], encoding="utf-8") as file:
        print(draw(calls_by_replica(json.load(file)["traceEvents"], int(sys.argv[2]))))
