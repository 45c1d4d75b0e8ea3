"""The options that commands share."""

import argparse
import re
from typing import Any

from indexer import stages
from indexer.chains import Choices
from indexer.evm.records import NO_CHECKS, Check
from xchain.core import keys
from xchain.core.commands import url, whole_number

block_number = whole_number(0, keys.MAX_BLOCK)
chain_id = whole_number(0, 2**256 - 1)


def address(text: str) -> bytes:
    if not re.fullmatch("0[xX][0-9a-fA-F]{40}", text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not an address: expected 0x and 40 hex digits")
    return bytes.fromhex(text.strip()[2:])


def _waiver(text: str) -> tuple[int, Check]:
    chain, _, names = text.partition(":")
    try:
        checks = NO_CHECKS if names == "none" else Check(sum({Check[n.strip().upper()] for n in names.split(",")}))
    except KeyError:
        known = ", ".join((~NO_CHECKS).names)
        raise argparse.ArgumentTypeError(f"expected CHAIN_ID:CHECK,CHECK with checks from {known}, or none") from None
    return chain_id(chain), checks


def add_node_options(parser: argparse.ArgumentParser, *, required: bool) -> None:
    add = parser.add_argument
    add("--rpc", type=url("http", "https"), action="append", default=[], required=required, metavar="URL",
        help="a node's JSON-RPC URL; repeat it for failover")  # fmt: skip
    add("--rate-limit", type=whole_number(0, 10**9), metavar="N", help="calls a second to the node; 0 for no limit")
    add_chain_options(parser)


def add_chain_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--from", dest="first", type=block_number, metavar="N", help="the first block (default: genesis)")
    add("--workers", type=whole_number(1, 256), metavar="N", help="processes that fill history (default: cores + 1)")
    add("--reorg-limit", type=block_number, metavar="N", help="halt on a deeper reorg (default: 128; 0 on BFT chains)")
    add("--unchecked", type=_waiver, action="append", default=[], metavar="ID:CHECKS",
        help="checks that this chain's blocks may fail, as a failed check suggests")  # fmt: skip
    add("--skip-stage", choices=[*stages.BY_NAME, "none"], action="append", metavar="NAME",
        help=f"leave out a stage, and those that need it: {', '.join(stages.BY_NAME)}; or none")  # fmt: skip
    add("--core-only", action="store_true", help="stop at blocks, transactions, logs and token transfers")
    add("--chain", type=chain_id, action="append", default=[], metavar="ID", help="the chain that the URLs must serve")


def skipped(options: dict[str, Any]) -> list[str] | None:
    if options["core_only"]:
        return list(stages.BY_NAME)
    return options["skip_stage"] and [name for name in options["skip_stage"] if name != "none"]


def choices(options: dict[str, Any], *, following: bool) -> Choices:
    chosen = Choices(options["chain"], dict(options["unchecked"]), options["reorg_limit"], options.get("rate_limit"))
    if following:
        chosen.start, chosen.skipped = options["first"], skipped(options)
    return chosen
