"""Finds the blocks of a page, and compares what they print with what the page shows.

docs/architecture.md states the convention.
"""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher

from markdown_it import MarkdownIt

ANYTHING = "..."
MARKER = re.compile(r"<!-- (skip|file): (.+?) -->\s*")
# The first is run by rustdoc. Any other language would be code that nothing runs.
NOT_RUN_HERE = {"rust", "text", "json", "csv", "toml", "mermaid"}


@dataclass
class Step:
    """A command, a block of Python, or a file to save."""

    kind: str
    code: str
    line: int
    # The page's lines that show the output, counted from 0.
    shown: range | None = None
    # The file's name, or the reason to skip the step.
    detail: str = ""


def steps(text):
    lines = text.splitlines()
    blocks = MarkdownIt().parse(text)
    for before, block, after in zip([None, *blocks], blocks, [*blocks[1:], None], strict=False):
        if block.type not in ("fence", "code_block"):
            continue
        start, end = block.map
        marker = before and before.type == "html_block" and MARKER.fullmatch(before.content)
        has_output = after and after.type == "fence" and after.info == "text"
        if marker:
            yield Step(marker[1], block.content, start + 1, detail=marker[2])
        elif block.info == "console":
            yield from commands(lines, start + 1, end - 1)
        elif block.info == "python":
            shown = range(after.map[0] + 1, after.map[1] - 1) if has_output else None
            yield Step("python", block.content, start + 1, shown)
        elif block.info == "rust" and has_output:
            yield Step("mistake", "", start + 1, detail="rustdoc checks no output; assert it in the block")
        elif block.info not in NOT_RUN_HERE:
            yield Step("mistake", "", start + 1, detail=f"nothing runs a block marked {block.info!r}")


def commands(lines, start, end):
    starts = [index for index in range(start, end) if lines[index].startswith("$ ")]
    if starts[:1] != [start]:
        yield Step("mistake", "", start, detail="a console block starts with `$ `")
        return
    for first, stop in zip(starts, [*starts[1:], end], strict=True):
        last = first
        while lines[last].endswith("\\"):
            last += 1
        code = "\n".join(lines[first : last + 1])[2:]
        yield Step("console", code, first + 1, range(last + 1, stop) or None)


def matches(shown, printed):
    """A line of `...` stands for any lines, and `...` within a line for any text in it."""
    pattern = "".join(
        r"(?:.*\n)*?" if line == ANYTHING else ".*".join(map(re.escape, line.split(ANYTHING))) + r"\n"
        for line in shown
    )
    return re.fullmatch(pattern, "".join(f"{line}\n" for line in printed)) is not None


def rewritten(shown, printed):
    """`printed`, with as many of the elisions of `shown` as still apply."""
    if matches(shown, printed):
        return shown
    patterns = [line for line in shown if ANYTHING in line and line != ANYTHING]
    printed = [next((it for it in patterns if matches([it], [line])), line) for line in printed]
    lines = []
    for _, start, stop, new_start, new_stop in SequenceMatcher(None, shown, printed, False).get_opcodes():
        old, new = shown[start:stop], printed[new_start:new_stop]
        if ANYTHING in old:
            head, tail = old.index(ANYTHING), old[::-1].index(ANYTHING)
            new = [*new[:head], ANYTHING, *new[max(head, len(new) - tail) :]]
        lines += new
    return lines
