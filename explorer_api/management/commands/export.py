import os
import sys
import tempfile
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from django.urls import Resolver404, resolve
from rest_framework.exceptions import APIException

from explorer_api import exports, parameters
from explorer_api.coverage import header
from explorer_api.presenters import Json
from explorer_api.views.base import ROUTES, Route
from indexer import chains
from indexer.management import options as shared
from indexer.models import Chain
from xchain.core import commands, schema
from xchain.core.database import snapshot
from xchain.core.errors import XchainError
from xchain.core.replies import text_of

_FORMATS = ("csv", "jsonl", "parquet")


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or name in ("format", "limit"):
        raise ArgumentTypeError(f"{text!r} is not a filter of the form NAME=VALUE")
    return name, value


class Command(commands.Command):
    help = "Write one of the REST API's lists as CSV, JSON Lines or Parquet, from one state of the index."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("list", help="such as blocks, transactions, logs, token-transfers or tokens/0x.../holders")
        add("--chain", type=shared.chain_id, metavar="ID", help="default: the only one")
        add("--from", dest="from_block", type=shared.block_number, metavar="N", help="the first block")
        add("--to", dest="to_block", type=shared.block_number, metavar="N", help="the last block")
        add("--address", help="only what this address took part in")
        add("--where", type=_pair, action="append", default=[], metavar="NAME=VALUE", help="any filter of the list")
        add("--limit", type=commands.whole_number(1, 2**63), metavar="N", help="at most this many rows")
        add("--format", choices=_FORMATS, help="default: by the file's suffix, or else csv")
        add("--output", "-o", type=Path, metavar="FILE", help="default: standard output")
        add("--allow-gaps", action="store_true", help="go on even if some of --from to --to is not indexed")

    def handle(self, *args: Any, **options: Any) -> None:
        output: Path | None = None if str(options["output"]) == "-" else options["output"]
        suffix = output.suffix[1:].lower().replace("ndjson", "jsonl") if output else ""
        kind = options["format"] or (suffix if suffix in _FORMATS else "csv")
        if kind == "parquet" and not output and sys.stdout.isatty():
            raise XchainError("Parquet is not text: name a file with --output")
        try:
            route, arguments = _read(options)
            schema.prepare()
            with snapshot():
                self._export(route, arguments, kind, output, options)
        except APIException as error:
            raise XchainError(text_of(error)) from None
        except BrokenPipeError:  # the reader has had enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except OSError as error:
            raise XchainError(f"cannot write {output or 'the output'}: {error.strerror or error}") from None

    def _export(self, route: Route, arguments: Json, kind: str, output: Path | None, options: Json) -> None:
        chain, pager = _chain(options["chain"]), exports.Pager(route.answer, route.takes, arguments, options["limit"])
        rows, count, columns = pager.read(chain), 0, exports.columns(route.returns)
        if pager.coverage and pager.coverage["status"] != "complete":
            lack = f"{chain} is not fully indexed for this list ({header(pager.coverage)})"
            if arguments.keys() & {"from_block", "to_block", "block"} and not options["allow_gaps"]:
                raise XchainError(f"{lack}. Index those blocks, or give --allow-gaps")
            self.stderr.write(f"Warning: {lack}.")

        def pages() -> Iterator[list[Json]]:
            nonlocal count, rows
            while True:
                count += len(rows)
                yield rows
                if pager.done:
                    return
                rows = pager.read(chain)

        with _opened(output) as file:
            if kind == "parquet":
                exports.write_parquet(file, columns, pages())
            else:
                file.writelines(exports.text(kind, columns, page, first=not at) for at, page in enumerate(pages()))
            file.flush()
        if output:
            self.stdout.write(f"Wrote {count} rows to {output}")


def _read(options: Json) -> tuple[Route, Json]:
    try:
        found = resolve(f"/api/v1/chains/0/{options['list'].replace('_', '-')}")
    except Resolver404:
        found = None
    route: Route | None = getattr(getattr(found and found.func, "cls", None), "route", None)
    if not (found and route and route.is_list):
        lists = ", ".join(path for path, route in ROUTES.items() if route.is_list)
        raise XchainError(f"{options['list']!r} is not a list. There are: {lists}")
    given = {"order": "asc"} if "order" in route.takes().fields else {}
    given |= {name: str(options[name]) for name in ("from_block", "to_block", "address") if options[name] is not None}
    arguments = route.takes.read(given | dict(options["where"]))
    del arguments["format"]
    return route, arguments | parameters.Path.read({k: v for k, v in found.kwargs.items() if k != "chain_id"})


def _chain(chain_id: int | None) -> Chain:
    if chain_id is not None:
        return chains.get(chain_id)
    if len(every := list(Chain.objects.order_by("chain_id"))) != 1:
        known = ", ".join(str(chain.chain_id) for chain in every)
        raise XchainError(f"choose a chain with --chain: {known}" if every else "this database has no chains")
    return every[0]


@contextmanager
def _opened(output: Path | None) -> Iterator[IO[bytes]]:
    """A file gets its name only when it is whole."""
    if not output:
        yield sys.stdout.buffer
    elif output.exists() and not output.is_file():  # a pipe or a device
        with output.open("wb") as file:
            yield file
    else:
        output = output.resolve()
        with tempfile.TemporaryDirectory(dir=output.parent, prefix=".xchain-") as folder:
            with (draft := Path(folder, output.name)).open("wb") as file:
                yield file
                os.fsync(file.fileno())
            draft.replace(output)
