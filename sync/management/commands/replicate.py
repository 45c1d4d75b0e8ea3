from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from typing import Any

from django.conf import settings

from indexer.management import options as shared
from sync import service, streams
from sync.evm import replica
from sync.hub import Entry
from sync.management import options as sources
from sync.records import EVM
from xchain.core import commands, presence, schema, spans, workers
from xchain.core.errors import XchainError


class Command(commands.Command):
    help = "Bring replicas to their sources' tip, and exit: with 0 only if all got there."

    def add_arguments(self, parser: ArgumentParser) -> None:
        sources.add(parser)
        shared.add_chain_options(parser)
        streams.add_option(parser, "default: every stream that the hub, or else the sources, list")

    def handle(self, *args: Any, **options: Any) -> None:
        if (stream := options["stream"]) and stream.db_type == EVM:
            options["chain"], stream = [streams.chain_id(stream)], None
        if stream or (settings.SYNC.enabled and not options["chain"]):
            sources.evm_replicas(options | {"source": []})  # refuses the options that are not for these
            self._databases(options)
        else:
            self._chains(options)

    def _chains(self, options: dict[str, Any]) -> None:
        workers.warm_up()
        schema.prepare()
        known = [
            access
            for access in replica.remembered()
            if access.chain.chain_id in options["chain"] or not options["chain"]
        ]
        if not (accesses := sources.evm_replicas(options) or known):
            raise XchainError("there is nothing to replicate. Add --source URL")

        def copy(access: replica.ReplicaAccess) -> str:
            replica.warn(access)
            replica.replicate(access, options["workers"])
            return f"{access.chain}: has {spans.describe(*access.chain.indexed())}"

        with presence.present("replicate"):
            self._each(copy, accesses)

    def _databases(self, options: dict[str, Any]) -> None:
        entries = streams.entries(options["stream"])
        urls = service.client_sources(options["source"])
        if not entries:
            raise XchainError("the hub lists no stream")

        def copy(entry: Entry) -> str:
            tip = service.new_follower(service.open_database(entry), urls).replicate()
            return f"{entry.stream}: " + (f"at block {tip.height}" if tip else "its sources have no blocks")

        self._each(copy, entries)

    def _each(self, copy: Callable[[Any], str], streams: Sequence[Any]) -> None:
        """One that fails does not hold up the others."""
        failures = []
        for stream in streams:
            try:
                self.stdout.write(copy(stream))
            except XchainError as error:
                failures.append(str(error))
        if failures:
            raise XchainError("\n".join(failures))
