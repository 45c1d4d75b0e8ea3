"""Times every endpoint through a real server, on a chain and on a tenth of it, in both databases."""

import json
import statistics
from collections.abc import Callable
from contextlib import ExitStack

from benchmarks import harness, indexed
from benchmarks.indexed import Client
from xchain.core import keys

BASELINE = "`blocks/{number}`"
STRANGER = "0x" + "12" * 20
TRANSFER = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"


def endpoints(client: Client, blocks: int) -> dict[str, Callable[[int], str]]:
    """By label, the path for the nth request. Final blocks and transactions differ each time, to miss the cache."""
    early = "to_block=50"  # the two chains begin alike, so both are asked about the same things
    sent = [row["hash"] for row in client.rows(f"transactions?{early}&limit=1000")]
    traced = client.rows(f"internal-transactions?{early}")[0]["transaction_hash"]
    nft = client.busiest(f"token-transfers?standard=erc721&{early}", "token")
    called = client.rows("contracts")[0]["address"]
    token, miner = client.busiest(f"token-transfers?{early}", "token"), client.busiest(f"blocks?{early}", "miner")
    holder = client.busiest(f"token-transfers?standard=erc20&{early}", "to")
    inner = client.busiest(f"internal-transactions?{early}", "to")
    deep, rare = f"cursor={keys.pack(0, blocks // 10)}", f"arg.to={STRANGER}"
    last_holders = "cursor=1000000-" + "f" * 32
    time = json.loads(client.get(f"blocks/{blocks // 3}"))["timestamp"]
    rest = {
        "`chains`": "/api/v1/chains",
        "`reorgs`": "reorgs",
        "`blocks`": "blocks",
        "`blocks`, busiest miner, deep": f"blocks?address={miner}&{deep}",
        "`block-by-time`": f"block-by-time?timestamp={time}",
        "`transactions`": "transactions",
        "`transactions`, busiest address, deep": f"transactions?address={called}&{deep}",
        "`transactions`, unknown address": f"transactions?address={STRANGER}",
        "`transactions`, busiest contract, rare argument": f"transactions?address={called}&function=transfer&{rare}",
        "`transactions/{hash}/trace`": f"transactions/{traced}/trace",
        "`logs`": "logs",
        "`logs`, busiest address, deep": f"logs?address={token}&{deep}",
        "`logs`, busiest topic, deep": f"logs?topic0={TRANSFER}&{deep}",
        "`logs`, busiest address and topic, rare topic": f"logs?address={token}&topic0={TRANSFER}&topic2={STRANGER}",
        "`logs`, busiest recipient's topic, deep": f"logs?topic0={TRANSFER}&topic2={holder}&{deep}",
        "`logs`, busiest token, rare standard argument": f"logs?address={token}&{rare}",
        "`logs`, busiest contract with an ABI, rare argument": f"logs?address={called}&event=Transfer&{rare}",
        "`token-transfers`": "token-transfers",
        "`token-transfers`, busiest address, deep": f"token-transfers?address={holder}&{deep}",
        "`token-transfers`, busiest token and address": f"token-transfers?address={holder}&token={token}",
        "`token-transfers`, busiest address's NFTs": f"token-transfers?address={holder}&standard=erc721",
        "`withdrawals`": "withdrawals",
        "`internal-transactions`": "internal-transactions",
        "`internal-transactions`, busiest address, deep": f"internal-transactions?address={inner}&{deep}",
        "`created-contracts`": "created-contracts",
        "`addresses/{address}`, without a node": f"addresses/{holder}",
        "`…/balance`, without a node": f"addresses/{holder}/balance",
        "`…/history`, busiest address": f"addresses/{holder}/history",
        "`…/history`, deep": f"addresses/{holder}/history?to_block={blocks // 10}",
        "`…/tokens`": f"addresses/{holder}/tokens",
        "`tokens`": "tokens",
        "`tokens/{address}`, busiest": f"tokens/{token}",
        "`…/holders`": f"tokens/{token}/holders",
        "`…/holders`, deep": f"tokens/{token}/holders?{last_holders}",
        "`…/nfts`": f"tokens/{nft}/nfts",
        "`…/balances/{holder}`, past": f"tokens/{token}/balances/{holder}?block={blocks // 2}",
        "`…/owners/{id}`": f"tokens/{nft}/owners/1",
        "`balance-corrections`": "balance-corrections",
        "`contracts`": "contracts",
        "`contracts/{address}`": f"contracts/{called}",
        "`…/abi`": f"contracts/{called}/abi",
        "`signatures/{selector}`": "signatures/0xa9059cbb",
        "`search`, a hash": f"search?q={traced}",
        "`search`, an address": f"search?q={token}",
        "`search`, a word": "search?q=transfer",
        "`statistics`, by minute": "statistics?period=minute",
        "`statistics`, by day": "statistics",
        "`statistics/logs`, busiest contract": f"statistics/logs?period=minute&address={token}",
        "`statistics/events`": "statistics/events",
    }
    page = f"offset=50&sort=desc&endblock={blocks // 10}&toBlock={blocks // 10}"
    etherscan = {
        "account.txlist": f"address={called}&{page}",
        "account.txlist, page 50": f"address={called}&offset=50&page=50",
        "account.txlist, the last page of its window": f"address={called}&offset=50&page=200",
        "account.txlistinternal": f"address={inner}&{page}",
        "account.tokentx": f"address={holder}&{page}",
        "account.tokennfttx": f"address={holder}&offset=50",
        "account.token1155tx": f"address={holder}&offset=50",
        "account.addresstokenbalance": f"address={holder}&offset=50",
        "account.tokenbalance": f"address={STRANGER}&contractaddress={token}",
        "account.getminedblocks": f"address={miner}",
        "logs.getLogs": f"address={token}&topic0={TRANSFER}&{page}",
        "contract.getabi": f"address={called}",
        "contract.getsourcecode": f"address={called}",
        "contract.getcontractcreation": f"contractaddresses={called}",
        "transaction.getstatus": f"txhash={traced}",
        "transaction.gettxreceiptstatus": f"txhash={traced}",
        "block.getblocknobytime": f"timestamp={time}",
        "block.getblockreward": "blockno=7",
        "token.tokeninfo": f"contractaddress={token}",
        "token.tokenholderlist": f"contractaddress={token}&offset=50",
        "gastracker.gasoracle": "",
    }
    for label, query in etherscan.items():
        module, action = label.partition(",")[0].split(".")
        rest[label.replace(f"{module}.{action}", f"`{module}.{action}`")] = (
            f"/v2/api?module={module}&action={action}&{query}"
        )
    rest["1,000 logs"] = "logs?limit=1000"
    rest["1,000 rows of `account.txlist`, its default"] = f"/v2/api?module=account&action=txlist&address={called}"
    return {
        BASELINE: lambda n: f"blocks/{blocks - 1 - n % 100}",
        "`blocks/{number}`, cached": lambda n: "blocks/1",
        "`transactions/{hash}`": lambda n: f"transactions/{sent[n % len(sent)]}",
    } | {label: lambda n, path=path: path for label, path in rest.items()}


def measure(kind: str, sizes: list[int], options) -> dict[str, list[list[float]]]:
    """By label and size, the times. Requests take turns, so that a drift in the machine's speed touches all alike."""
    with ExitStack() as servers:
        urls = [servers.enter_context(indexed.served(kind, size, options.seed, options.postgres))[0] for size in sizes]
        clients = list(map(Client, urls))
        paths = [endpoints(client, size) for client, size in zip(clients, sizes, strict=True)]
        times = {label: [[] for _ in sizes] for label in paths[0] if label == BASELINE or options.only in label}
        for n in range(options.asks + 1):
            for label, by_size in times.items():
                for client, own, taken in zip(clients, paths, by_size, strict=True):
                    milliseconds = client.milliseconds(own[label](n))
                    taken += [milliseconds] if n else []  # the first warms up
    return times


def main() -> None:
    parser = harness.arguments(__doc__, blocks=3000)
    parser.add_argument("--asks", type=int, default=40, help="requests to each endpoint")
    parser.add_argument("--only", default="", help="only the endpoints whose label has this text")
    parser.add_argument("--drop", action="store_true", help="remove the databases afterwards, instead of keeping them")
    options = parser.parse_args()
    harness.compile_xchain()
    sizes = [options.blocks // 10, options.blocks]
    figures = [measure(kind, sizes, options) for kind in harness.KINDS]
    heads = [f"{kind}, {sizes[0]:,} blocks | {sizes[1]:,} blocks | Times a block | Growth" for kind in harness.KINDS]
    print(f"| Milliseconds, p50 / p99 | {' | '.join(heads)} |\n| --- |{' --: |' * 4 * len(heads)}")
    for label in figures[0]:
        cells = []
        for times in figures:
            small, large = map(statistics.median, times[label])
            cells += [harness.spread(taken, 99, 1) for taken in times[label]]
            cells += [f"{large / statistics.median(times[BASELINE][1]):.1f}", f"{large / small:.2f}"]
        print(f"| {label} | {' | '.join(cells)} |")
    for size in sizes if options.drop else []:
        indexed.drop(size, options.seed, options.postgres)


if __name__ == "__main__":
    main()
