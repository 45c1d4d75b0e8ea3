"""Holds the soak's processes to what the node and the XChain model say. A difference is an AssertionError."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator

from benchmarks.soak_system import Member, System
from indexer.demo.world import COIN, ITEMS, NFT
from tests.support import databases, mariadb
from tests.support.api import Api
from tests.support.ledger_watcher import Watcher
from tests.support.processes import backfill_all


class _Listed(Api):
    """Answers for single blocks from whole lists, which take few requests."""

    def __init__(self, api: Api) -> None:
        self._rows = defaultdict(list)
        for name in ("blocks", "withdrawals", "transactions", "logs"):
            for row in api.all(name):
                self._rows[name, row["number" if name == "blocks" else "block_number"]].append(row)

    def get(self, path: str) -> dict:
        rows = self._rows["blocks", int(path.partition("/")[2])]
        assert rows, f"{path} is missing"
        return rows[0]

    def all(self, name: str, block: int) -> list[dict]:
        return self._rows[name, block]


def has_caught_up(system: System, member: Member) -> None:
    status, health = member.api.fetch("/health")
    chain = next(iter(health.get("chains", ())), {})
    assert status == 200, f"/health says {health}"
    assert not any(stage["pending"] for stage in chain["stages"].values() if stage["on"]), f"it is behind: {chain}"
    assert member.api.hashes() == system.node.hashes(), f"it has other blocks than the node: {chain}"
    if member in system.replicas:
        ours = member.ledger.content()
        found = [mariadb.differences(ours, source.ledger.content()) for source in system.sources]
        assert not all(found), f"its XChain rows are neither source's: {min(found, key=len)}"


def has_the_nodes_rows(system: System, member: Member) -> None:
    chain, listed, payouts = system.node.chain, _Listed(member.api), []
    for number in range(chain.head + 1):
        entry = chain.entry(number)
        try:
            listed.assert_has(entry["block"], entry["receipts"])
        except (AssertionError, ValueError) as error:
            raise AssertionError(f"block {number} differs from the node's: {error}") from None
        frames = [frame for call in entry["calls"] for frame in call["result"].get("calls", ())]
        payouts += [(number, frame["to"], int(frame["value"], 16)) for frame in frames]
    moved = [(row["block_number"], row["to"], int(row["value"])) for row in member.api.all("internal-transactions")]
    assert moved == payouts, "its internal transactions are not those of the node's traces"
    balances = chain.worlds[chain.head].balances
    for token in (COIN, NFT, ITEMS):
        rows = member.api.get(f"tokens/0x{token.hex()}/holders?limit=1000")["results"]
        held = {(row["address"], int(row.get("token_id") or 0)): int(row["balance"]) for row in rows}
        truth = {(f"0x{who.hex()}", id): n for (at, who, id), n in balances.items() if at == token and n > 0}
        assert held == truth, f"the holders of 0x{token.hex()} are not the node's"
    assert not member.api.all("balance-corrections"), "it corrected a balance that was right"


class LedgerWatcher(Watcher):
    """Each state of a replica that it sees, in the midst of faults, must be one that the model has had."""

    def __init__(self, system: System, member: Member) -> None:
        super().__init__(self)
        self.honest, self._name, self.looks = system.ledger_blocks, member.ledger.name, 0

    def tables(self) -> dict:
        time.sleep(3)
        self.looks += 1
        try:
            return mariadb.Database(self._name).tables()
        except mariadb.MySQLdb.OperationalError:  # its session was ended with the replica's
            return {}


def differences_from_a_clean_index(system: System) -> Iterator[str]:
    with system.factory.database("sqlite", system.folder):
        backfill_all(system.node, "--workers=1")
        clean = databases.contents()
    for member in system.members:
        member.index.use()
        ours = databases.contents()
        if tables := [name for name, rows in clean.items() if ours[name] != rows]:
            yield f"{member.name}: {', '.join(tables)} differ from a clean index"
    databases.disconnect()


def crashes(member: Member) -> Iterator[str]:
    """None of these faults is a reason for a traceback."""
    for process in member.past:
        for last_line in set(re.findall(r"^Traceback .*\n(?: .*\n)+(.*)", process.output, re.MULTILINE)):
            yield f"{member.name} logged a traceback: {last_line[:200]}"
