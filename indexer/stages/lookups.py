"""Stages that ask outside services for ABIs and signatures. They reveal what is on the chain, so each is opt-in."""

import json
import time
from abc import abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from functools import cache
from typing import Any

import urllib3
from django.conf import settings
from django.utils import timezone

from indexer import registry, signatures
from indexer.abi import files
from indexer.abi.types import BadAbi
from indexer.models import Block, Chain, Contract, ContractAbi, Log, Lookup, Transaction
from indexer.node.source import NodeSource
from indexer.stages.base import Stage
from indexer.stages.contracts import Contracts, active_addresses
from xchain.core import bulk, shapes
from xchain.core.database import writing
from xchain.core.errors import XchainError
from xchain.core.fields import Slice
from xchain.core.http import pool
from xchain.core.redaction import redact, scrub

_JOB_SECONDS = 2
_ASK_AGAIN = timedelta(days=1)  # about something that is still unknown, and seen again
_MOST_PAGES = 5


class _Lookups(Stage):
    job_rows = {Block: 20_000, Transaction: 1000, Log: 2000}

    @abstractmethod
    def unknown(self, chain: Chain, span: range) -> dict[str, bytes]:
        """What these blocks leave unknown, by the question to remember it under."""

    @abstractmethod
    def ask(self, chain: Chain, subject: bytes) -> None: ...

    def execute(self, chain: Chain, source: NodeSource, span: range) -> None:
        deadline, unknown = time.monotonic() + _JOB_SECONDS, self.unknown(chain, span)
        fresh = Lookup.objects.filter(asked_at__gt=timezone.now() - _ASK_AGAIN)
        for question in sorted(unknown.keys() - fresh.in_bulk(list(unknown)).keys()):
            if time.monotonic() > deadline:
                return  # the next job goes on
            self.ask(chain, unknown[question])
            with writing():
                Lookup.objects.update_or_create(question=question)
        with self.committing(chain, span):
            pass


class Sourcify(_Lookups):
    name = "sourcify"
    needs = Contracts.name

    def is_on(self, chain: Chain) -> bool:
        return bool(settings.SOURCIFY_URL)

    def unknown(self, chain: Chain, span: range) -> dict[str, bytes]:
        found = bulk.fetch(Contract, list(map(chain.address_key, active_addresses(chain, span))), "has_code")
        addresses = {key[1:] for key, (has_code,) in found.items() if has_code}
        addresses |= {link.target for links in registry.links_from(chain, addresses).values() for link in links}
        addresses -= registry.registered(chain, addresses).keys()
        return {f"sourcify {chain.chain_id} 0x{address.hex()}": address for address in addresses}

    def ask(self, chain: Chain, subject: bytes) -> None:
        path = f"/v2/contract/{chain.chain_id}/0x{subject.hex()}?fields=abi,compilation.name"
        found = _get(settings.SOURCIFY_URL, path)
        if isinstance(found, dict) and found.get("match") and not registry.registered(chain, [subject]):
            name = compiled.get("name") if isinstance(compiled := found.get("compilation"), dict) else ""
            with suppress(BadAbi):  # a library's, or an empty one
                abi = files.abi_in({"abi": found.get("abi"), "contractName": name})
                registry.add(chain, subject, abi, ContractAbi.Source.SOURCIFY, verified=True)


class FourByte(_Lookups):
    name = "4byte"

    def is_on(self, chain: Chain) -> bool:
        return bool(settings.FOURBYTE_URL)

    def unknown(self, chain: Chain, span: range) -> dict[str, bytes]:
        bounds = chain.bounds(span.start, span[-1])
        calls = Transaction.objects.filter(pk__range=bounds, recipient__isnull=False).values_list(
            Slice("input", 0, 4), flat=True
        )
        events = Log.objects.filter(pk__range=bounds).values_list("topic0", flat=True)
        selectors = {
            selector for selector in (*calls.distinct(), *events.distinct()) if selector and len(selector) >= 4
        }
        return {f"4byte 0x{selector.hex()}": selector for selector in selectors - signatures.find(selectors).keys()}

    def ask(self, chain: Chain, subject: bytes) -> None:
        path = f"/api/v1/{'event-' * (len(subject) == 32)}signatures/?hex_signature=0x{subject.hex()}"
        fragments = []
        for text in _text_signatures(path):
            with suppress(BadAbi):  # anyone can write to that service
                fragments.append(files.read_signature(text, subject.hex()))
        with writing():
            signatures.add(fragments, "4byte")


def _text_signatures(path: str) -> Iterable[str]:
    for number in range(1, _MOST_PAGES + 1):
        # By number, not by its `next` link, which could lead anywhere.
        page = _get(settings.FOURBYTE_URL, path + (f"&page={number}" if number > 1 else ""))
        if not isinstance(page, dict) or not isinstance(page.get("results"), list):
            raise XchainError(f"{redact(settings.FOURBYTE_URL)} does not answer as the 4byte directory does")
        yield from (str(result.get("text_signature")) for result in page["results"] if isinstance(result, dict))
        if not page.get("next"):
            return


@cache
def _pool() -> urllib3.PoolManager:
    return pool(headers={"user-agent": "xchain"}, timeout=20)


def _get(base: str, path: str) -> Any:
    """The JSON, or None if the service does not know of the thing."""
    retries = urllib3.Retry(
        3, redirect=False, status_forcelist=[429, 500, 502, 503, 504], backoff_factor=settings.RETRY_SECONDS,
        respect_retry_after_header=False,
    )  # fmt: skip
    try:
        with _pool().request("GET", base + path, retries=retries, redirect=False, preload_content=False) as reply:
            body = reply.read(files.MAX_FILE_BYTES)
        if reply.status not in (200, 400, 404):  # Sourcify answers 400 for a chain that it does not cover
            raise ValueError(f"HTTP {reply.status}")
        if shapes.has_more_values(body, files.MAX_FILE_VALUES):
            raise ValueError(f"its reply has more than {files.MAX_FILE_VALUES} values")
        document = json.loads(body)
    except (urllib3.exceptions.HTTPError, ValueError, RecursionError) as error:
        cause = getattr(error, "reason", None) or error
        raise XchainError(f"the lookup at {redact(base)} failed: {scrub(cause, base)}") from None
    return document if reply.status == 200 else None
