"""Every recorded block, of every chain, through `backfill` and back out of the API."""

import re

import pytest
from django.core.management import CommandError

from tests.support import shared
from tests.support.api import Api
from tests.support.processes import backfill, command
from tests.support.shared import CHAINS, DO_NOT_RECOMPUTE


def expected_transfers(name):
    """What ethereum-etl or chainstorage found. Neither reads ERC-1155; both give a token id in place of an amount."""
    for file in shared.path(f"evm/blocks/{name}").glob("expected*token_transfers.json.gz"):
        rows = [{key.replace("_", "").lower(): value for key, value in row.items()} for row in shared.read(file)]
        return [
            (
                int(row.get("logindex", 0)),
                *(row[key] for key in ("transactionhash", "tokenaddress", "fromaddress", "toaddress")),
                int(row["erc721"]["tokenId"] if "erc721" in row else row["value"]),
            )
            for row in rows
        ]
    return None


def test_every_block_reads_back_exactly(database, spawn):
    seen, compared = [], 0
    for label, (chain_id, profile) in CHAINS.items():
        names = shared.block_names(f"{label}-[0-9]*")
        url = shared.replay(spawn, *(shared.path(f"evm/blocks/{name}") for name in names), "--chain-id", chain_id)
        api = Api(chain_id=chain_id)
        for name in names:
            number = int(name.rpartition("-")[2])
            options = ["--from", number, "--to", number, "--unchecked", f"{chain_id}:none"]
            if name in DO_NOT_RECOMPUTE:
                with pytest.raises(CommandError, match=f"chain {chain_id}: block {number} not indexed") as refusal:
                    backfill(url, *options)
                options[-1] = re.search(r"--unchecked (\S+)", str(refusal.value))[1]
            backfill(url, *options)

            api.assert_has(**shared.block(name))
            assert bool(api.get(f"blocks/{number}")["unchecked"]) == (name in DO_NOT_RECOMPUTE)
            if (expected := expected_transfers(name)) is not None:
                compared += 1
                assert sorted(expected) == [
                    (
                        t["log_index"],
                        t["transaction_hash"],
                        t["token"],
                        t["from"],
                        t["to"],
                        int(t["token_id"] or t["value"]),
                    )
                    for t in api.all("token-transfers", block=number)
                    if t["standard"] != "erc1155"
                ]
        assert api.chain()["profile"] == profile
        assert api.chain()["parked"] == []
        seen += names

    assert sorted(seen) == shared.block_names()
    assert compared == 10
    assert "chain 1: 39 blocks checked, 2 of them only in part (--unchecked); no faults" in command("verify")


def test_transfers_by_standard_match_the_data_s_own_counts(sqlite, spawn, api):
    counts = {"polygon-38102393": (72, 56, 43), "mainnet-15040708": (49, 852, 2)}
    backfill(url := shared.replay(spawn, *(shared.path(f"evm/blocks/{name}") for name in counts)), "--from", 38102393)
    backfill(url, "--from", 15040708, "--to", 15040708)
    for name, expected in counts.items():
        rows = api.all("token-transfers", block=name.rpartition("-")[2])
        logs = [{t["log_index"] for t in rows if t["standard"] == kind} for kind in ("erc20", "erc721", "erc1155")]
        assert tuple(map(len, logs)) == expected


def test_a_qbft_chain_needs_no_setting_and_halts_on_any_reorg(database, spawn, tmp_path, api):
    options = ["--qbft", "--blocks", 60, "--txs", 3]
    backfill(shared.replay(spawn, shared.make_chain(spawn, tmp_path / "a", *options), "--flaky", 0.2, "--max-batch", 7))
    assert [api.chain()[key] for key in ("profile", "ranges", "reorg_limit", "finalized")] == ["qbft", [[0, 59]], 0, 59]
    assert "60 blocks checked; no faults" in command("verify")

    fork = shared.replay(spawn, shared.make_chain(spawn, tmp_path / "b", *options, "--fork-at", 59))
    with pytest.raises(CommandError, match=r"chain 138 is halted.*rollback --chain 138 --to 58"):
        backfill(fork)
