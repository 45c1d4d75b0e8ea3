"""Against a real node."""

import signal

from tests.support.api import Api
from tests.support.processes import XCHAIN, command, eventually

NOBODY = "0x" + "00" * 20


def test_the_api_agrees_with_anvil_through_token_activity_and_reorgs(database, anvil, spawn):
    coin, cards, items = (anvil.deploy(name) for name in ("Coin", "Cards", "Items"))
    alice, bob = anvil.accounts[:2]
    anvil.send(coin.functions.mint(alice, 2**200))

    # No poll comes in time, so only newHeads can keep it up to date.
    env = database.env | {"XCHAIN_POLL_SECONDS": "600"}
    server = spawn(*XCHAIN, "run", "--rpc", anvil.url, "--ws", anvil.ws_url, "--port", 0, env=env)
    api = Api(server.url)
    server.says("subscribed")
    anvil.send(coin.functions.transfer(bob, 5), gasPrice=10**10)
    anvil.send(cards.functions.give(bob, 77), gasPrice=10**10, accessList=[{"address": bob, "storageKeys": []}])
    anvil.send(items.functions.mintBatch(alice, [1, 2], [10, 20]))
    anvil.send(items.functions.send(bob, 2, 3))
    failed = anvil.send(coin.functions.transfer(alice, 6), sender=1)["transactionHash"].to_0x_hex()
    orphaned = anvil.send(coin.functions.transfer(bob, 999))["transactionHash"].to_0x_hex()
    anvil.rpc("anvil_mine", 1)
    eventually(lambda: api.hashes() == anvil.hashes())
    assert api.get(f"transactions/{orphaned}")["success"] is True

    anvil.rpc("anvil_reorg", 2, [])
    anvil.send(coin.functions.transfer(bob, 1))
    eventually(lambda: api.hashes() == anvil.hashes())

    for block, receipts in anvil.entries():
        api.assert_has(block, receipts)
    assert api.fetch(f"transactions/{orphaned}")[0] == 404
    assert api.get(f"transactions/{failed}")["success"] is False
    assert [tx["to"] for tx in api.all("transactions", address=items.address)] == [None, *[items.address.lower()] * 2]
    alice, bob = alice.lower(), bob.lower()
    assert [
        (t["standard"], t["from"], t["to"], t["token_id"], int(t["value"])) for t in api.all("token-transfers")
    ] == [
        ("erc20", NOBODY, alice, None, 2**200),
        ("erc20", alice, bob, None, 5),
        ("erc721", NOBODY, bob, "77", 1),
        ("erc1155", NOBODY, alice, "1", 10),
        ("erc1155", NOBODY, alice, "2", 20),
        ("erc1155", alice, bob, "2", 3),
        ("erc20", alice, bob, None, 1),
    ]
    assert api.chain()["reorgs"] == 1
    assert "no faults" in command("verify")
    server.send_signal(signal.SIGINT)
    assert server.finish(10).returncode == 0
    assert "Traceback" not in server.output
