import os
import socket
import sys
from argparse import ArgumentParser
from typing import Any

from indexer import jobs, stages
from indexer.jobs import lanes
from indexer.management import options as shared
from xchain.core import commands, keys
from xchain.core.errors import XchainError

_KINDS = (jobs.HEAD, jobs.HISTORY, *stages.BY_NAME, jobs.RECONCILIATION, jobs.HASHING)


class Command(commands.Command):
    help = "Do jobs that come through CELERY_BROKER_URL: by default, any."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("--workers", "--concurrency", type=commands.whole_number(1, 256), default=jobs.default_workers(),
            metavar="N", help="processes (default: cores + 1)")  # fmt: skip
        add("--chain", type=shared.chain_id, action="append", default=[], metavar="ID", help="only this chain")
        add("--from", dest="first", type=shared.block_number, default=0, metavar="N", help="only from this block")
        add("--to", dest="last", type=shared.block_number, default=keys.MAX_BLOCK, metavar="N", help="only up to it")
        add("--stage", choices=_KINDS, action="append", default=[], metavar="NAME", help=f"only: {', '.join(_KINDS)}")

    def handle(self, *args: Any, **options: Any) -> None:
        from xchain.celery import app

        if options["last"] < options["first"]:
            raise XchainError(f"--to {options['last']} lies below --from {options['first']}")
        chains, kinds = (tuple(sorted(set(map(str, options[name])))) for name in ("chain", "stage"))
        app.conf.xchain_scope = lanes.Scope(chains, kinds, options["first"], options["last"])
        worker = app.Worker(
            concurrency=options["workers"], hostname=f"{os.getpid()}@{socket.gethostname()}", quiet=True
        )
        worker.start()
        sys.exit(worker.exitcode)
