"""A halt, taken apart so that the values that differ can stand side by side."""

import re
from os.path import commonprefix
from typing import Any, NamedTuple

from sync.records import Json
from xchain.core.errors import one_line
from xchain.core.redaction import redact_urls

_HASH = "(0x[0-9a-f]{64})"
_SIDES = {
    "a": "One source",
    "b": "Another",
    "computed": "Computed from the rows",
    "committed": "Committed to",
}
_MOST_SHOWN = 10


class Side(NamedTuple):
    label: str
    same: str  # the start that all sides share
    different: str


class Difference(NamedTuple):
    subject: str
    sides: list[Side]


class Halt(NamedTuple):
    cause: str
    differences: list[Difference]
    keep: str | None = None  # the block that a rollback should keep


def _difference(subject: str, values: list[tuple[str, Any]]) -> Difference:
    texts = [one_line(value) for _, value in values]
    shared = len(commonprefix(texts))  # noqa: RUF071
    sides = [Side(label, text[:shared], text[shared:]) for (label, _), text in zip(values, texts, strict=True)]
    return Difference(subject, sides)


def of_chain(text: str) -> Halt:
    """A chain's halt is stored as a sentence. What is not recognised in it is shown as it is."""
    keep = re.search(r"--to (-?\d+)$", text)
    cause = re.sub(r" (If the node is right,|Remove the cause, then) run: .*", "", text)
    found = []
    if reorg := re.search(rf" Block (\d+) is {_HASH} here and {_HASH} there\.", cause):
        found.append(_difference(f"Block {reorg[1]}", [("Stored here", reorg[2]), ("At the node", reorg[3])]))
        cause = cause.replace(reorg[0], "")
    elif split := re.match(r"(the sources have no majority on block (\d+)): ", cause):
        found.append(_difference(f"Block {split[2]}", re.findall(rf"(\S+) has {_HASH}", cause)))
        cause = f"{split[1]}."
    for url, number, theirs, real in re.findall(
        rf"(\S+): its block (\d+) is {_HASH}, and the real one is {_HASH}", cause
    ):
        found.append(_difference(f"Block {number}", [(url, theirs), ("The real chain", real)]))
    return Halt(cause, found[:_MOST_SHOWN], keep[1] if keep else None)


def of_stream(halt: Json) -> Halt:
    """xchain-sync may have written it, so it can hold anything."""
    mismatches = halt["mismatches"] if isinstance(halt["mismatches"], list) else [halt["mismatches"]]
    found, causes = [], [f"{one_line(halt['reason'])} at block {halt['blockIndex']}"]
    for mismatch in mismatches[:_MOST_SHOWN]:
        if not isinstance(mismatch, dict):
            causes.append(one_line(mismatch))
        elif len(values := [(_SIDES.get(k) or str(k), v) for k, v in mismatch.items() if k != "field"]) > 1:
            found.append(_difference(one_line(mismatch.get("field", "")), values))
        else:
            causes += [one_line(value) for value in mismatch.values()]
    if isinstance(sources := halt["sources"], list) and sources:
        causes.append(f"sources: {one_line(', '.join(map(str, sources)))}")
    return Halt(redact_urls("; ".join(causes)), found)
