"""The options that say whom a replica copies, and what it trusts."""

import argparse
import re
from typing import Any

from django.conf import settings

from indexer.management import options as shared
from sync.evm import replica
from xchain.core.commands import url
from xchain.core.errors import XchainError


def _pin(text: str) -> tuple[int, bytes]:
    number, _, digest = text.strip().partition(":")
    if not re.fullmatch("(0[xX])?[0-9a-fA-F]{64}", digest):
        raise argparse.ArgumentTypeError("expected NUMBER:HASH, with a hash of 64 hex digits")
    return shared.block_number(number), bytes.fromhex(digest[-64:])


def add(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--source", type=url("http", "https"), action="append", default=[], metavar="URL",
        help="a sync server; repeat it for a majority (with a hub, default: SYNC_SOURCES)")  # fmt: skip
    add("--anchor", type=url("http", "https"), action="append", default=[], metavar="URL",
        help="a node that says which EVM chain is real; one for each chain")  # fmt: skip
    add("--trusted-block", type=_pin, metavar="NUMBER:HASH", help="a block that an EVM replica's history must lead to")


def evm_replicas(options: dict[str, Any]) -> list[replica.ReplicaAccess]:
    """Those that the options set up. With a hub, `--source` is of XChain's databases, unless `--chain` is given."""
    if options["source"] and (options["chain"] or not settings.SYNC.enabled):
        trust = replica.Trust(options["source"], options["anchor"], options["trusted_block"])
        return replica.connect(trust, shared.choices(options, following=True))
    if options["anchor"] or options["trusted_block"]:
        raise XchainError("--anchor and --trusted-block go with the --source of an EVM chain")
    return []
