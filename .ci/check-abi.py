#!/usr/bin/env python3
"""Fails if anything that a release promised has changed or gone. Additions pass.

Run it in a folder where everything has been built.
"""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
HEADERS = sorted((ROOT / "include/pardev").glob("*.h"))

# Only the library makes these, one at a time, so they may grow as those with a `size` may.
LENT_STRUCTS = {
    "pdv_file_entry",
    "pdv_node_cost",
    "pdv_planned_buffer",
    "pdv_program",
    "pdv_recorded_op",
    "pdv_run_report",
}
VARYING_MACROS = {"PDV_VERSION", "PDV_API", "PDV_MUST_USE"}

Node = dict[str, Any]


def output_of(*command: str, given: str = "") -> str:
    return subprocess.run(
        command, input=given, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def clang(*flags: str, more: str = "") -> str:
    source = "".join(f'#include "{header}"\n' for header in HEADERS) + more
    return output_of("clang", "-xc", "-std=c11", f"-I{ROOT}/include", *flags, "-", given=source)


def declarations(more: str = "") -> list[Node]:
    tree = json.loads(clang("-fsyntax-only", "-Xclang", "-ast-dump=json", more=more))
    return list(tree["inner"])


def children(node: Node, kind: str) -> list[Node]:
    return [child for child in node.get("inner", []) if child.get("kind") == kind]


def fields_of(record: Node) -> Iterator[Node]:
    """With the members of an anonymous union in its place."""
    for child in record.get("inner", []):
        if child.get("kind") == "RecordDecl":
            yield from fields_of(child)
        elif child.get("kind") == "FieldDecl" and "name" in child:
            yield child


def evaluate(expressions: list[str]) -> dict[str, int]:
    probes = "".join(f"typedef char probe_{i}[({e}) + 2L];\n" for i, e in enumerate(expressions))
    lengths = [
        int(re.findall(r"\d+", node["type"]["qualType"])[0]) - 2
        for node in declarations(probes)
        if node.get("name", "").startswith("probe_")
    ]
    return dict(zip(expressions, lengths, strict=True))


def c_facts() -> Iterator[str]:
    numbers = {}  # a line's start, by the expression that ends it
    for node in declarations():
        name, kind = node.get("name", ""), node["kind"]
        for constant in children(node, "EnumConstantDecl"):
            numbers[constant["name"]] = f"constant {constant['name']}"
        if not name.startswith("pdv_"):
            continue
        if kind in ("FunctionDecl", "TypedefDecl"):
            what = "function" if kind == "FunctionDecl" else "type"
            yield f"{what} {name} {node['type']['qualType']}"
        fields = list(fields_of(node)) if kind == "RecordDecl" else []
        for field in fields:
            numbers[f"offsetof(struct {name}, {field['name']})"] = (
                f"field {name}.{field['name']} {field['type']['qualType']} at"
            )
        if fields:
            may_grow = fields[0]["name"] == "size" or name in LENT_STRUCTS
            numbers[f"sizeof(struct {name})"] = f"{'growing' if may_grow else 'fixed'} {name} of"
    for expression, value in evaluate(list(numbers)).items():
        yield f"{numbers[expression]} {value}"
    for name, rest in re.findall(r"^#define (PDV_\w+)(.*)$", clang("-E", "-dM"), re.MULTILINE):
        if name not in VARYING_MACROS:
            yield f"macro {name}{rest[: rest.index(')') + 1] if rest[:1] == '(' else rest}".strip()


def symbol_facts() -> Iterator[str]:
    listing = output_of("nm", "--dynamic", "--defined-only", "build/lib/libpardev.so")
    for line in listing.splitlines():
        if " T " in line:
            yield f"symbol {line.split()[-1]}"


def command_facts() -> Iterator[str]:
    commands = re.findall(r"^  ([a-z]+) ", output_of("build/bin/pardev", "--help"), re.MULTILINE)
    programs = [["pardev", command] for command in commands]
    programs += [[example.stem] for example in ROOT.glob("examples/train_*.c")]
    for program, *words in programs:
        text = output_of(f"build/bin/{program}", *words, "--help")
        for flag in re.findall(r"^  (--[a-z0-9-]+)", text, re.MULTILINE):
            yield " ".join(["flag", program, *words, flag])
    for op in json.loads(output_of("build/bin/pardev", "ops", "--json")):
        yield f"op {op['name']}"


def python_facts() -> Iterator[str]:
    listing = """
import sys; sys.path.insert(0, "build/python")
import pardev
for name in pardev.__all__:
    print("python", name)
    thing = getattr(pardev, name)
    for member in vars(thing) if isinstance(thing, type) else ():
        if not member.startswith("_"): print(f"python {name}.{member}")
"""
    yield from output_of(sys.executable, "-B", "-c", listing).splitlines()


def breaks(promised: set[str], now: set[str]) -> Iterator[str]:
    sizes = {line.split()[1]: int(line.split()[-1]) for line in promised if line[:7] == "growing"}
    yield from (f"changed or gone: {line}" for line in promised - now if line[:7] != "growing")
    for line in now - promised:
        kind, name = line.split()[:2]
        # An old program's padding holds anything, and its `size` would not tell the two apart.
        if kind == "field" and int(line.split()[-1]) < sizes.get(name.partition(".")[0], 0):
            yield f"within the struct's released size: {line}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("promises", nargs="?", type=Path, default=ROOT / "tools/package/abi.txt")
    parser.add_argument("--record", action="store_true", help="promise today's API, for a release")
    options = parser.parse_args()
    promised = set(options.promises.read_text().splitlines())
    now = {*c_facts(), *symbol_facts(), *command_facts(), *python_facts()}
    found = sorted(breaks(promised, now))
    print("\n".join(found) or f"{len(promised)} promises kept, {len(now - promised)} not yet made")
    if options.record and not found:
        options.promises.write_text("".join(f"{line}\n" for line in sorted(now)))
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
