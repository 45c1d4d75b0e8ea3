"""Times every page of the explorer and the console through a real server, on a chain and on one a tenth as long."""

import statistics
import subprocess
import sys
import time
from contextlib import ExitStack

import urllib3

from benchmarks import harness, indexed
from xchain.core import keys

_LOG_IN = """
from django.contrib.auth.models import User
from django.test import Client
(client := Client()).force_login(User.objects.get_or_create(username="benchmark", is_staff=True, is_superuser=True)[0])
print(client.cookies["sessionid"].value)
"""
_TABLES = "chain indexedrange parkedblock reorg block transaction log tokentransfer withdrawal internaltransaction "
_TABLES += "createdcontract balancecorrection token contractabi signature proxylink"


def paths(api: indexed.Client, blocks: int) -> dict[str, str]:
    busy, token = api.busiest("transactions", "to"), api.busiest("token-transfers", "token")
    holder, nft = api.busiest("token-transfers", "to"), api.busiest("token-transfers?standard=erc721", "token")
    # Chains of one seed start alike, so these are the same rows in both.
    plain = api.rows("token-transfers?block=10")[0]["transaction_hash"]
    heavy, early = api.busiest("logs?to_block=20", "transaction_hash"), keys.pack(0, blocks // 10)
    explorer = {
        "Home": "",
        "Home, its update": "?live",
        "Home, by day": "?period=day",
        "Blocks": "blocks",
        "A block": "block/10",
        "Transactions, deep page": f"transactions?cursor={early}",
        "A transaction": f"tx/{plain}",
        "One with many events": f"tx/{heavy}",
        "The busiest address": f"address/{busy}",
        "Its events, deep page": f"address/{token}?tab=logs&cursor={early}",
        "Its internal transactions": f"address/{busy}?tab=internal",
        "The busiest holder's transfers": f"address/{holder}?tab=transfers",
        "Its tokens": f"address/{holder}?tab=held",
        "Its withdrawals": f"address/{holder}?tab=withdrawals",
        "The busiest miner's blocks": f"address/{api.busiest('blocks', 'miner')}?tab=blocks",
        "An unused address": f"address/0x{'12' * 20}",
        "Tokens": "tokens",
        "The busiest token's holders": f"token/{token}",
        "Its transfers": f"token/{token}?tab=transfers",
        "The busiest NFT's items": f"token/{nft}?tab=items",
        "Contracts": "contracts",
        "A contract": f"contract/{api.rows('contracts')[0]['address']}",
        "Search by word": "search?q=transfer",
        "Search by an unknown hash": f"search?q=0x{'12' * 32}",
    }
    console = {
        "dashboard": "",
        "its update": "?live",
        "an action's form": "do/roll-back/",
        "tasks": "xchain/task/",
        **{f"{table} list": f"indexer/{table}/" for table in _TABLES.split()},
        "transactions, deep page": f"indexer/transaction/?before={early}",
        "transactions by hash": f"indexer/transaction/?q={plain}",
        "transactions of the busiest address": f"indexer/transaction/?q={busy}",
        "transfers of the busiest token": f"indexer/tokentransfer/?q={token}",
        "one transaction": f"indexer/transaction/{keys.pack(0, 10)}/change/",
    }
    found = {name: f"/chains/138/{path}" for name, path in explorer.items()}
    return found | {f"Console: {name}": f"/admin/{path}" for name, path in console.items()}


class Visitor:
    def __init__(self, url: str, env: dict[str, str], blocks: int) -> None:
        session = subprocess.check_output([*harness.XCHAIN, "shell", "-v0", "-c", _LOG_IN], env=env, text=True)
        self._http, self._cookie = urllib3.connection_from_url(url), {"cookie": f"sessionid={session.strip()}"}
        self.paths = paths(indexed.Client(url), blocks)

    def milliseconds(self, name: str) -> float:
        path, begun = self.paths[name], time.perf_counter()
        headers = self._cookie if path.startswith("/admin/") else {}
        if (reply := self._http.request("GET", path, headers=headers, retries=False)).status != 200:
            sys.exit(f"{path}: HTTP {reply.status}")
        return 1000 * (time.perf_counter() - begun)


def main() -> None:
    parser = harness.arguments(__doc__, blocks=3000)
    parser.add_argument("--asks", type=int, default=15, help="of each page, for the median")
    options = parser.parse_args()
    harness.compile_xchain()
    sizes, columns = (options.blocks // 10, options.blocks), []
    for kind in harness.KINDS:
        with ExitStack() as servers:
            visitors = [
                Visitor(*servers.enter_context(indexed.served(kind, blocks, options.seed, options.postgres)), blocks)
                for blocks in sizes
            ]
            columns.append(medians := {})
            for name in visitors[0].paths:
                turns = [[visitor.milliseconds(name) for visitor in visitors] for _ in range(options.asks)]
                medians[name] = list(map(statistics.median, zip(*turns, strict=True)))
    heads = [f"{kind}, {sizes[0]:,} blocks | {sizes[1]:,} | Ratio" for kind in harness.KINDS]
    print(f"| Milliseconds | {' | '.join(heads)} |\n| --- |{' --: |' * 3 * len(heads)}")
    for name in columns[0]:
        cells = [f"{small:.0f} | {large:.0f} | {large / small:.1f}" for small, large in (own[name] for own in columns)]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
