"""What `run` and `listen` share: the options that say which chains to follow, and following them."""

from argparse import ArgumentParser
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from indexer import chains
from indexer.listening import Listener
from indexer.management import options as shared
from indexer.models import Chain
from sync.evm import replica
from sync.management import options as sources
from xchain.core import commands


def add_options(parser: ArgumentParser) -> None:
    shared.add_node_options(parser, required=False)
    parser.add_argument("--ws", type=commands.url("ws", "wss"), action="append", default=[], metavar="URL",
                        help="a node's WebSocket URL, to hear of new blocks at once")  # fmt: skip
    sources.add(parser)


def set_up(options: dict[str, Any]) -> list[Chain]:
    """Options are for the chains of the URLs that are given, or without any, for all."""
    urls, replicas = options["rpc"], sources.evm_replicas(options)
    choices = chains.Choices() if replicas and not urls else shared.choices(options, following=True)
    accesses = chains.connect(urls, choices, following=True)
    for access in (replicas := replica.remembered()):
        replica.warn(access)
    return [access.chain for access in (*accesses, *replicas)]


def following(known: list[Chain], options: dict[str, Any], only: Sequence[int] = ()) -> AbstractContextManager[None]:
    return Listener(replica.reach, options["ws"], options["workers"], only).following(known)
