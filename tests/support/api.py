"""Reads the REST API, and compares it with what a node says."""

import json
import re
import urllib.error
import urllib.request

from django.test import Client


class Api:
    """In this process, or at `url`."""

    def __init__(self, url=None, chain_id=138):
        self.url, self.chain_id = url, chain_id
        self._client = Client()  # its first request lists all static files

    def fetch(self, path, **headers):
        """Status and JSON."""
        if not path.startswith(("/", "http")):
            path = f"/api/v1/chains/{self.chain_id}/{path}"
        if not self.url:
            reply = self._client.get(path, headers={"host": "localhost"} | headers)
            return reply.status_code, reply.json()
        try:
            reply = urllib.request.urlopen(
                urllib.request.Request(path if "://" in path else self.url + path, None, headers)
            )
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            return reply.status, json.load(reply)

    def get(self, path):
        status, body = self.fetch(path)
        assert status == 200, body
        return body

    def all(self, name, limit=1000, order="asc", **filters):
        query = "".join(f"&{key}={value}" for key, value in filters.items())
        rows, path = [], f"{name}?limit={limit}&order={order}{query}"
        while path:
            page = self.get(path)
            rows, path = rows + page["results"], page["next"]
        return rows

    def hashes(self):
        return [block["hash"] for block in self.all("blocks")]

    def chain(self):
        return next((c for c in self.fetch("/health")[1]["chains"] if c["chain_id"] == self.chain_id), {})

    def assert_has(self, block, receipts):
        """Every field that the node sent reads back."""
        number = int(block["number"], 16)
        _assert_same(self.get(f"blocks/{number}"), block, skip={"transactions", "withdrawals", "author", "sealFields"})
        for ours, theirs in zip(self.all("withdrawals", block=number), block.get("withdrawals") or [], strict=True):
            _assert_same(ours, theirs)
        for ours, tx, receipt in zip(
            self.all("transactions", block=number), block["transactions"], receipts, strict=True
        ):
            _assert_same(ours, tx, skip={"condition", "creates", "publicKey", "raw", "standardV"})
            _assert_same(ours, receipt, skip={"logs", "logsBloom", "transactionHash"})
        logs = [log for receipt in receipts for log in receipt["logs"]]
        for ours, theirs in zip(self.all("logs", block=number), logs, strict=True):
            _assert_same(ours, theirs, skip={"removed", "transactionLogIndex", "type"})


_RENAMED = {"sha3Uncles": "uncles_hash", "status": "success", "root": "state_root", "blockTimestamp": "timestamp"}


def _assert_same(ours, theirs, skip=()):
    for key, value in theirs.items():
        if key in skip or value is None:
            continue
        name = _RENAMED.get(key) or re.sub("([A-Z])", r"_\1", key).lower()
        name = "v" if name == "y_parity" and name not in ours else name
        if name not in ours:
            assert ours["extra"][key] == value
        elif ours[name] is None:
            assert (name, value) in (("chain_id", "0x0"), ("blob_gas_price", "0x1")), key  # stand for "none"
        else:
            _assert_equal(ours[name], value, name)


def _assert_equal(ours, theirs, name):
    if isinstance(theirs, dict):
        _assert_same(ours, theirs)
    elif isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            _assert_equal(*pair, name)
    elif name in ("r", "s"):
        assert int(ours, 16) == int(theirs, 16), name
    elif str(ours).startswith("0x"):
        assert ours == theirs.lower(), name
    else:
        assert not isinstance(ours, float) and int(ours) == int(str(theirs), 0), name
