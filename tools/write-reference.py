#!/usr/bin/env python3
"""Prints docs/api.md, the API reference, from the public headers.

A comment on lines of its own becomes prose, and the declarations after it a block of code.
"""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

HEADERS = Path(__file__).resolve().parent.parent / "include/pardev"
FIRST = ["pardev", "types", "error", "context", "scope", "tensor", "ops", "variable", "parallel"]
SCAFFOLDING = re.compile(
    r"^(#ifdef __cplusplus\n.*?#endif|#(ifndef|define) PARDEV_\w+|#include [^\n]*|#endif\n\Z"
    r"|PDV_(BEGIN|END)_DECLS|#define PDV_(API|MUST_USE) [^\n]*)$",
    re.MULTILINE | re.DOTALL,
)


def prose(comment: str) -> Iterator[str]:
    text = re.sub(r"^ \* ?", "", comment.removeprefix("/* ").removesuffix("*/"), flags=re.MULTILINE)
    for paragraph in text.rstrip().split("\n\n"):
        if paragraph.startswith("    "):
            yield f"```text\n{textwrap.dedent(paragraph)}\n```"
        else:
            # Outside code spans, these would be taken for emphasis or tags.
            parts = paragraph.split("`")
            parts[::2] = [re.sub(r"([*<])", r"\\\1", part) for part in parts[::2]]
            yield "`".join(parts)


def code(text: str) -> str:
    def on_one_line(match: re.Match[str]) -> str:
        declaration = " ".join(match[1].split()).replace("* pdv_", "*pdv_")
        return textwrap.fill(declaration, 100, subsequent_indent="    ", break_on_hyphens=False)

    return re.sub(r"PDV_API (?:PDV_MUST_USE )?([^;]*;)", on_one_line, text)


def section(header: Path) -> Iterator[str]:
    yield f"## {header.name}"
    text = SCAFFOLDING.sub("", header.read_text())
    for piece in re.split(r"^(/\*.*?\*/)$", text, flags=re.MULTILINE | re.DOTALL):
        if piece.startswith("/*"):
            yield from prose(piece)
        elif piece.strip():
            yield f"```c\n{code(piece.strip())}\n```"


def main() -> None:
    headers = [HEADERS / f"{name}.h" for name in FIRST]
    headers += sorted(set(HEADERS.glob("*.h")) - set(headers))
    print("# API reference\n\nMade from the headers by `tools/write-reference.py`; edit those.\n")
    print(" ·\n".join(f"[{header.name}](#{header.stem}h)" for header in headers))
    for header in headers:
        for block in section(header):
            print(f"\n{block}")


if __name__ == "__main__":
    main()
