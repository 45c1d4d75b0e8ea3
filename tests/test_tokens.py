"""Token metadata and balances, against the contracts' own answers."""

import os
import random

import pytest
from django.core.management import CommandError
from eth_abi import encode
from eth_utils import keccak

from indexer.demo.node import Refusal
from indexer.demo.world import ACCOUNTS, COIN
from indexer.stages.balances import Balances
from tests.support import forge, shared
from tests.support.api import Api
from tests.support.databases import contents
from tests.support.nodes import Recorded
from tests.support.processes import XCHAIN, backfill_all, command, eventually

NOBODY = "0x" + "00" * 20


def balance(api, token, holder, **query):
    path = f"tokens/{getattr(token, 'address', token)}/balances/{holder}"
    found = api.get(path + "?" + "&".join(f"{name}={value}" for name, value in query.items()))["balance"]
    return None if found is None else int(found)


def holders(api, token, limit=1000):
    rows, path = [], f"tokens/{token.address}/holders?limit={limit}"
    while path:
        page = api.get(path)
        rows, path = rows + page["results"], page["next"]
    return [(row["address"], row["token_id"], int(row["balance"])) for row in rows]


@pytest.mark.parametrize("seed", range(int(os.environ.get("SIMULATION_SEEDS", 1))))
def test_every_balance_and_owner_is_the_contract_s_own_after_random_activity_and_reorgs(database, anvil, api, seed):
    dice, people = random.Random(seed), anvil.accounts[:3]
    coin, cards, items = (anvil.deploy(name) for name in ("Coin", "Cards", "Items"))
    wrapped = [anvil.deploy("Wrapped", both) for both in (False, True)]

    def act(kind):
        who, to, amount, token_id = dice.randrange(3), dice.choice(people), dice.randrange(60), dice.randrange(2)
        ether = dice.choice(wrapped).functions
        call, fields = [
            (coin.functions.mint(to, amount * 10**30), {}),
            (cards.functions.give(dice.choice([*people, NOBODY]), token_id), {}),
            (items.functions.mintBatch(to, [token_id, 1, token_id], [amount, 5, 7]), {}),
            (wrapped[0].functions.deposit(), {"value": 100}),
            (wrapped[1].functions.deposit(), {"value": 100}),
            (coin.functions.transfer(to, amount * 10**29), {}),
            (coin.functions.burn(amount), {}),
            (items.functions.send(dice.choice([*people, NOBODY]), token_id, amount // 9), {}),
            (ether.withdraw(amount), {}),
            (ether.transfer(to, amount), {}),
        ][kind]
        anvil.send(call, who, **fields)

    for kind in range(5):
        act(kind)
    marks = []
    for _ in range(4):
        for _ in range(dice.randint(8, 12)):
            act(dice.randrange(10))
        marks.append(anvil.web3.eth.block_number)
        saved = anvil.rpc("evm_snapshot")
        for _ in range(orphans := dice.randint(1, 5)):
            act(dice.randrange(10))
        backfill_all(anvil)
        anvil.rpc("evm_revert", saved)
        anvil.rpc("evm_increaseTime", 100)
        for _ in range(dice.randint(1, orphans + 1)):
            act(dice.randrange(10))
    backfill_all(anvil)
    head = anvil.web3.eth.block_number
    assert api.chain()["reorgs"] == 4

    for block in [10, *marks, *dice.sample(range(10, head), 5), head]:
        for holder in people:
            for token in (coin, cards, *wrapped):
                assert balance(api, token, holder, block=block) == token.functions.balanceOf(holder).call(
                    block_identifier=block
                )
            for token_id in range(2):
                expected = items.functions.balanceOf(holder, token_id).call(block_identifier=block)
                assert balance(api, items, holder, token_id=token_id, block=block) == expected
        for token_id in range(2):
            owner = api.get(f"tokens/{cards.address}/owners/{token_id}?block={block}")["owner"]
            assert (owner or NOBODY) == cards.functions.ownerOf(token_id).call(block_identifier=block).lower()
    for token in (coin, cards, *wrapped):
        held = {(person.lower(), None, token.functions.balanceOf(person).call()) for person in people}
        listed = holders(api, token, limit=1)
        assert set(listed) == {row for row in held if row[2]}
        assert [row[2] for row in listed] == sorted((row[2] for row in held if row[2]), reverse=True)
        assert api.get(f"tokens/{token.address}")["holder_count"] == len(listed)
    of_items = {
        (p.lower(), str(id), n) for p in people for id in (0, 1) if (n := items.functions.balanceOf(p, id).call())
    }
    assert set(holders(api, items, limit=2)) == of_items
    assert api.get(f"tokens/{items.address}")["holder_count"] == len({row[0] for row in of_items})
    mine = api.get(f"addresses/{people[0]}/tokens")["results"]
    assert {(r["address"], r["token_id"], int(r["balance"])) for r in mine if r["standard"] == "erc1155"} == {
        row for row in of_items if row[0] == people[0].lower()
    }
    described = api.get(f"tokens/{coin.address}")
    assert [described[key] for key in ("standard", "name", "symbol", "decimals")] == ["erc20", "Test Coin", "COIN", 6]
    for token in (coin, *wrapped):
        assert int(api.get(f"tokens/{token.address}")["total_supply"]) == token.functions.totalSupply().call()
    assert " 0 corrected; 0 got no answer" in command("reconcile")


def puppet(anvil, **answers):
    contract = anvil.deploy("Puppet")
    for name, answer in answers.items():
        signature = f"{name}(bytes4)" if name == "supportsInterface" else f"{name}()"
        anvil.send(contract.functions.teach(keccak(text=signature)[:4], answer), gas=20_000_000)
    anvil.send(contract.functions.announce(anvil.accounts[1], 7))
    return contract


def test_metadata_that_has_broken_other_indexers(database, anvil, api):
    def string(data):
        return encode(["bytes"], [data])

    noise = bytes(random.Random(0).choices(range(33, 127), k=5000))
    cases = [
        ({"name": string(b"Build\0\0\0"), "decimals": encode(["uint256"], [10**18])}, ("Build", None, None)),
        ({"name": string(b"a\xff\0b"), "decimals": encode(["uint256"], [10**75])}, ("a\ufffd\ufffdb", None, None)),
        ({"symbol": b"MKR".ljust(32, b"\0")}, (None, "MKR", None)),
        ({"name": string(noise), "decimals": bytes(32)}, (noise[:256].decode(), None, 0)),
        ({"name": b"\xff" * 64, "symbol": string(b"<b>")[:67], "decimals": b"\x12"}, (None, "<b>", None)),
    ]
    tokens = [puppet(anvil, **answers) for answers, _ in cases]
    backfill_all(anvil)

    for token, (_, expected) in zip(tokens, cases, strict=True):
        found = api.get(f"tokens/{token.address}")
        assert (found["name"], found["symbol"], found["decimals"]) == expected
        assert balance(api, token, anvil.accounts[1]) == 7
    first = api.get("tokens?limit=3")
    listed = [row["address"] for row in first["results"] + api.get(first["next"])["results"]]
    assert listed == sorted(token.address.lower() for token in tokens)
    assert "0 corrected; 5 got no answer" in command("reconcile")


def test_an_early_nft_s_id_is_no_amount_and_a_vault_s_deposit_is_no_balance(sqlite, anvil, api):
    nft, vault = (
        puppet(anvil, supportsInterface=encode(["bool"], [True])),
        puppet(anvil, totalSupply=encode(["uint256"], [7])),
    )
    wallet = anvil.deploy("Puppet")
    for contract in (vault, wallet):
        anvil.send(contract.functions.deposit(500), sender=1)
    backfill_all(anvil)

    holder = anvil.accounts[1]
    assert (balance(api, nft, holder), api.get(f"tokens/{nft.address}/owners/7")["owner"]) == (1, holder.lower())
    assert balance(api, vault, holder) == 7
    assert api.fetch(f"tokens/{wallet.address}")[0] == 404


def test_wrapped_ether_where_the_node_cannot_be_asked(database, node, api):
    deposit, withdrawal = forge.topic("Deposit(address,uint256)"), forge.topic("Withdrawal(address,uint256)")
    genesis = forge.block()
    logs = [[forge.log(deposit, forge.ALICE, data=[5])], [forge.log(withdrawal, forge.ALICE, data=[2])]]
    node.chain = Recorded([genesis, forge.block([{"logs": own} for own in logs], parent=genesis)])
    result = node.result
    node.result = lambda method, params: result(
        "absent" if method in ("eth_call", "eth_getBalance") else method, params
    )
    backfill_all(node)
    assert [balance(api, forge.TOKEN, forge.ALICE, block=block) for block in (0, 1)] == [0, 3]


def test_a_rebasing_token_is_put_right_by_reconciling(database, anvil, api):
    token, (alice, bob, carol) = anvil.deploy("Rebasing"), anvil.accounts[:3]
    for holder in (alice, carol):
        minted = anvil.send(token.functions.move(NOBODY, holder, 100))["blockNumber"]
    anvil.send(token.functions.rebase(104))
    sent = anvil.send(token.functions.move(alice, bob, 104))["blockNumber"]
    backfill_all(anvil)
    assert [balance(api, token, holder) for holder in (alice, bob, carol)] == [None, 104, 100]
    assert alice.lower() not in [row[0] for row in holders(api, token)]
    assert api.get(f"tokens/{token.address}")["holder_count"] is None

    assert f"3 balances checked at block {sent}, 2 corrected" in command("reconcile", "--token", token.address)
    assert [balance(api, token, holder) for holder in (alice, bob, carol)] == [0, 104, 104]
    assert balance(api, token, carol, block=minted) == 100
    recorded = {(r["address"], r["block_number"], r["summed"], r["balance"]) for r in api.all("balance-corrections")}
    assert recorded == {(alice.lower(), sent, None, "0"), (carol.lower(), sent, "100", "104")}

    anvil.send(token.functions.move(carol, alice, 52))
    backfill_all(anvil)
    assert [balance(api, token, holder) for holder in (alice, carol)] == [52, 52]
    assert "0 corrected" in command("reconcile")
    command("rollback", "--chain", 138, "--to", sent - 1, "--yes")
    assert ([balance(api, token, holder) for holder in (alice, bob, carol)], api.all("balance-corrections")) == (
        [100, 0, 100],
        [],
    )


def test_a_correction_that_lands_while_balances_are_summed_is_not_lost(database, anvil, api, monkeypatch):
    token, (alice, bob) = anvil.deploy("Rebasing"), anvil.accounts[:2]
    anvil.send(token.functions.move(NOBODY, alice, 100))
    anvil.send(token.functions.rebase(200))
    backfill_all(anvil)
    anvil.send(token.functions.move(alice, bob, 50))

    def reconcile_first(stage, chain, span=None):
        monkeypatch.undo()
        assert "1 corrected" in command("reconcile")
        return stage.committing(chain, span)

    monkeypatch.setattr(Balances, "committing", reconcile_first)
    backfill_all(anvil)
    assert [balance(api, token, holder) for holder in (alice, bob)] == [150, 50]


def test_run_reconciles_by_itself(sqlite, anvil, spawn):
    token, holder = anvil.deploy("Rebasing"), anvil.accounts[0]
    anvil.send(token.functions.move(NOBODY, holder, 100))
    anvil.send(token.functions.rebase(150))
    env = sqlite.env | {"XCHAIN_RECONCILE_SECONDS": "0.1"}
    api = Api(spawn(*XCHAIN, "run", "--rpc", anvil.url, "--port", 0, env=env).url)
    eventually(lambda: api.fetch(f"tokens/{token.address}/balances/{holder}")[1].get("balance") == "150")


def test_an_index_above_genesis_shows_no_partial_sum(database, new_database, node, api):
    token, world = forge.hexed(COIN), node.chain.worlds[40]
    actual = {forge.hexed(account): world.balances[COIN, account, 0] for account in ACCOUNTS}
    backfill_all(node, "--from", 30)
    assert {balance(api, token, holder) for holder in (*actual, forge.ALICE)} == {None}
    assert api.get(f"tokens/{token}/holders")["results"] == []
    described = api.get(f"tokens/{token}")
    assert (described["holder_count"], described["coverage"]["from_genesis"]) == (None, False)
    assert api.fetch(f"tokens/{token}/balances/{forge.ALICE}?block=29") == (
        404, {"error": "Balances are known for blocks 30 to 40.", "code": "not_found"}
    )  # fmt: skip

    command("reconcile")
    known = {holder: amount for holder in actual if (amount := balance(api, token, holder)) is not None}
    assert len(known) > 2
    assert known.items() <= actual.items()
    assert api.get(f"tokens/{token}")["holder_count"] is None

    backfill_all(node)
    assert {holder: balance(api, token, holder) for holder in actual} == actual
    filled = contents()
    new_database()
    backfill_all(node)
    assert filled == contents()


def test_balances_stop_at_a_gap(sqlite, node, api):
    backfill_all(node, "--to", 10)
    backfill_all(node, "--from", 20)
    assert api.get(f"tokens/{forge.hexed(COIN)}")["coverage"] == {
        "status": "partial",
        "first": 0,
        "last": 10,
        "missing": [[20, 40]],
        "from_genesis": True,
    }


def test_recorded_mainnet_tokens_with_a_node_that_has_no_state(sqlite, spawn, api):
    backfill_all(shared.replay(spawn, shared.path("evm/blocks/mainnet-18500000")))
    weth = api.get("tokens/0xc02aaa39b223fe8d0a0e5c4f27ead9083c756cc2")
    assert (weth["standard"], weth["name"], weth["holder_count"]) == ("erc20", None, None)


def test_missing_state_is_an_error_not_an_empty_answer(sqlite, node, api):
    def edit(method, params, result):
        if method == "eth_call":
            raise Refusal(-32000, "missing trie node")
        return result

    node.edit = edit
    with pytest.raises(
        CommandError, match=r"the tokens stage stands still: chain 138 state at block .*missing trie node"
    ):
        backfill_all(node)
    assert api.chain()["stages"]["traces"]["pending"] == 0
    node.behave()
    backfill_all(node)
    assert api.get(f"tokens/{forge.hexed(COIN)}")["symbol"] == "DEMO"
    node.edit = edit
    with pytest.raises(CommandError, match="archive node"):
        command("reconcile")
