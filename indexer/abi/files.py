"""The files that users bring: ABIs, build artifacts and lists of signatures."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

from indexer.abi.types import BadAbi, Fragment, from_json, from_text
from xchain.core import shapes
from xchain.core.errors import one_line

MAX_FILE_BYTES = 32 * 2**20  # Truffle's artifacts carry whole syntax trees
MAX_FILE_VALUES = 2**22
MAX_ABI_BYTES = 2 * 2**20
MAX_SIGNATURE = 2000  # characters
MAX_LINE = 2 * MAX_SIGNATURE

_SELECTOR = re.compile(r"(?<![\w$])(?:0[xX]([0-9a-fA-F]+)|([0-9a-fA-F]{64}|[0-9a-fA-F]{8}))(?![\w$(])")
_SIGNATURE = re.compile(r"(?<![\w$])(?:(?i:function|event|error)\s+)?[\w$]+\s*\(.*\)")


class Abi(NamedTuple):
    entries: list[Any]
    name: str


def read_abi(content: bytes) -> Abi:
    """A bare ABI, or the one in a Foundry, Hardhat or Truffle artifact or in solc's metadata."""
    if len(content) > MAX_FILE_BYTES:
        raise BadAbi(f"the file is larger than {MAX_FILE_BYTES >> 20} MB")
    if not content.strip():
        raise BadAbi("the file is empty")
    if shapes.has_more_values(content, MAX_FILE_VALUES):
        raise BadAbi(f"the file has more than {MAX_FILE_VALUES} values")
    try:
        return abi_in(json.loads(content))
    except json.JSONDecodeError as error:
        raise BadAbi(f"not JSON: {error.msg} at line {error.lineno}, column {error.colno}") from None
    except UnicodeDecodeError as error:
        raise BadAbi(f"not JSON: byte {error.start} is not {error.encoding} text") from None
    except (RecursionError, ValueError):
        raise BadAbi("not an ABI: its JSON is nested too deeply, or holds a huge number") from None


def abi_in(document: Any) -> Abi:
    name: Any = ""
    if isinstance(document, dict):
        name, output = document.get("contractName", ""), document.get("output")
        holder = output if isinstance(output, dict) and "abi" not in document else document
        if "abi" not in holder:
            keys = one_line(", ".join(document), 100) or "none"
            raise BadAbi(f'no ABI found: expected a list, or an artifact with an "abi" key; its keys are {keys}')
        document = holder["abi"]
    if not isinstance(document, list):
        raise BadAbi("the ABI is not a list")
    if len(json.dumps(document)) > MAX_ABI_BYTES:
        raise BadAbi(f"the ABI is larger than {MAX_ABI_BYTES >> 20} MB")
    if not fragments_of(document):
        raise BadAbi("the ABI has no function, event or error")
    try:
        shapes.check_servable(document)
    except ValueError as error:
        raise BadAbi(f"not an ABI: {error}") from None
    for position, entry in enumerate(document, 1):
        if entry.get("type") == "event":
            flags = [entry.get("anonymous"), *(parameter.get("indexed") for parameter in entry.get("inputs") or ())]
            if not all(isinstance(flag, bool | None) for flag in flags):
                raise BadAbi(f'entry {position} of the ABI: "indexed" and "anonymous" must be true or false, unquoted')
    return Abi(document, one_line(name, 200) if isinstance(name, str) else "")


def fragments_of(entries: list[Any]) -> list[Fragment]:
    fragments = []
    for position, entry in enumerate(entries, 1):
        try:
            fragments.append(from_json(entry))
        except BadAbi as error:
            name = f" ({one_line(entry['name'], 40)})" if isinstance(entry, dict) and entry.get("name") else ""
            raise BadAbi(f"entry {position}{name} of the ABI: {error}") from None
    return list(filter(None, fragments))


def read_signature(text: str, selector: str | None = None) -> Fragment:
    """With a selector, which must be its hash, and whose length tells an event from a function or error."""
    if len(text) > MAX_SIGNATURE:
        raise BadAbi(f"the signature is longer than {MAX_SIGNATURE} characters")
    digits = (selector or "").strip().lower().removeprefix("0x")
    fragment = from_text(text, "event" if len(digits) == 64 else "function")
    if selector is not None and digits != fragment.selector.hex():
        raise BadAbi(f"{fragment.signature} hashes to 0x{fragment.selector.hex()}, not {one_line(selector, 70)}")
    return fragment


def lines_of(file: TextIO) -> Iterator[str]:
    """Of one that is too long, only enough to refuse it."""
    while line := (rest := file.readline(MAX_LINE + 1)):
        yield line
        while rest and not rest.endswith("\n"):
            rest = file.readline(2**16)


def read_signature_line(line: str) -> Fragment | None:
    """A signature with or without its selector, in any order and with any separator. None for a line of neither."""
    if line.lstrip().startswith("#"):
        return None
    if len(line) > MAX_LINE:
        raise BadAbi(f"the line is longer than {MAX_LINE} characters")
    signature = _SIGNATURE.search(line)
    rest = line.replace(signature[0], " ") if signature else line
    # Digits alone may be a row's id or a date, so a selector with 0x is preferred.
    found = sorted(_SELECTOR.finditer(rest), key=lambda match: not match[1])
    if signature:
        return read_signature(signature[0], found[0][0] if found else None)
    if "(" in line or (found and found[0][1]):
        raise BadAbi(f"{one_line(line, 80)!r} has no signature of the form name(type,type)")
    return None
