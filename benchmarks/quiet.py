"""Times a backfill of a quiet chain into SQLite beside its floor: fetching and parsing the blocks."""

import statistics
import urllib.request

import msgspec

from benchmarks import harness


def fetch_and_parse(node: str, blocks: int) -> harness.Run:
    with harness.measured([]) as run:
        for first in range(0, blocks, 500):
            numbers = range(first, min(first + 500, blocks))
            batch = [{"id": n, "method": "eth_getBlockByNumber", "params": [hex(n), True]} for n in numbers]
            with urllib.request.urlopen(node, msgspec.json.encode(batch)) as reply:
                msgspec.json.decode(reply.read())
    return run


def main() -> None:
    parser = harness.arguments(__doc__, 100_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    harness.compile_xchain()
    rounds = []
    with harness.replay_node(harness.make_chain(options.blocks, options.seed, "--txs=0.2", "--qbft")) as node:
        for _ in range(options.rounds):
            with harness.environment() as env:
                rounds.append((fetch_and_parse(node, options.blocks), harness.xchain(env, "backfill", "--rpc", node)))
    floor, ours = (statistics.median(run.seconds for run in runs) for runs in zip(*rounds, strict=True))
    peak = max(run.peak_bytes for _, run in rounds) / 1e6
    print(
        f"floor {floor:.1f} s; xchain {ours:.1f} s, {ours / floor:.1f} times the floor; largest process {peak:.0f} MB"
    )


if __name__ == "__main__":
    main()
