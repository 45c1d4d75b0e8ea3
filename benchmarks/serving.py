"""Times the REST API through a real server, then verify and rollback, on both databases."""

import http.client
import json
import statistics
import subprocess
import time
from collections import Counter
from urllib.parse import urlsplit

from benchmarks import harness
from xchain.core import keys

ASKS = 40


class Client:
    def __init__(self, url: str) -> None:
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc)

    def _ask(self, path: str) -> tuple[int, bytes]:
        self._connection.request("GET", f"/api/v1/chains/138/{path}")
        reply = self._connection.getresponse()
        return reply.status, reply.read()

    def has(self, path: str) -> bool:
        return self._ask(path)[0] == 200

    def get(self, path: str) -> bytes:
        status, body = self._ask(path)
        if status != 200:
            raise SystemExit(f"{path}: {body}")
        return body

    def rows(self, path: str) -> list[dict]:
        return json.loads(self.get(path))["results"]

    def busiest(self, name: str, column: str) -> str:
        return Counter(row[column] for row in self.rows(f"{name}?limit=1000")).most_common(1)[0][0]

    def milliseconds(self, path: str) -> float:
        times = []
        for _ in range(ASKS):
            begun = time.perf_counter()
            self.get(path)
            times.append(time.perf_counter() - begun)
        return 1000 * statistics.median(times)


def measure(node: str, database: str, blocks: int) -> dict[str, float]:
    with harness.environment(database) as env:
        harness.xchain(env, "backfill", "--rpc", node)
        if database:
            harness.sql(database, "ANALYZE")  # as autovacuum does within a minute
        with harness.started(*harness.XCHAIN, "serve", "--port", "0", env=env, stdout=subprocess.PIPE) as server:
            client, deep = Client(server.stdout.readline().split()[-1]), f"cursor={keys.pack(0, blocks // 10)}"
            newest = client.rows("transactions")[0]
            paths = {
                "A block by number": f"blocks/{blocks // 2}",
                "A transaction by hash": f"transactions/{newest['hash']}",
                "Blocks": "blocks",
                "Transactions": "transactions",
                "Transactions of a rare address": f"transactions?address={'0x' + '12' * 20}",
            }
            for name, column in (("transactions", "to"), ("logs", "address"), ("token-transfers", "from")):
                label = f"{name.capitalize().replace('-', ' ')} of the busiest address, deep page"
                paths[label] = f"{name}?address={client.busiest(name, column)}&{deep}"
            token, holder = client.busiest("token-transfers", "token"), client.busiest("token-transfers", "to")
            moved = client.rows("internal-transactions")[0]
            paths |= {
                "1,000 logs": "logs?limit=1000",
                "The busiest token's logs, by a rare argument": f"logs?address={token}&arg.to={'0x' + '12' * 20}",
                "Internal transactions": "internal-transactions",
                "A trace": f"transactions/{moved['transaction_hash']}/trace",
                "The busiest token": f"tokens/{token}",
                "Its top holders": f"tokens/{token}/holders",
                "The busiest holder's tokens": f"addresses/{holder}/tokens",
                "A past balance": f"tokens/{token}/balances/{holder}?block={blocks // 2}",
            }
            figures = {name: client.milliseconds(path) for name, path in paths.items()}
        for name, arguments in {
            "`status`": "status",
            "`verify`": "verify",
            "`verify --skip-senders`": "verify --skip-senders",
            "`rollback` of 100 blocks": f"rollback --chain 138 --to {blocks - 101} --yes",
        }.items():
            figures[name] = 1000 * harness.xchain(env, *arguments.split()).seconds
    return figures


def main() -> None:
    options = harness.arguments(__doc__).parse_args()
    harness.compile_xchain()
    with (
        harness.replay_node(harness.make_chain(options.blocks, options.seed, "--calls")) as node,
        harness.postgres_database(options.postgres, "serving") as database,
    ):
        sqlite, postgres = measure(node, "", options.blocks), measure(node, database, options.blocks)
    print("| Milliseconds | SQLite | PostgreSQL |\n| --- | --: | --: |")
    for name in sqlite:
        print(f"| {name} | {sqlite[name]:.1f} | {postgres[name]:.1f} |")


if __name__ == "__main__":
    main()
