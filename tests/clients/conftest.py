"""One chain on anvil, indexed and behind a real server."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.support.anvil import Anvil
from tests.support.processes import XCHAIN, Process, backfill_all, command


@pytest.fixture(scope="package")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clients")
    with ExitStack() as started:

        def spawn(*arguments, **options):
            return started.enter_context(Process(arguments, folder, **options))

        anvil = Anvil(spawn)
        coin, cards, items, machine = (anvil.deploy(name) for name in ("Coin", "Cards", "Items", "Machine"))
        alice, bob, carol = anvil.accounts[:3]
        anvil.send(coin.functions.mint(alice, 2**200))
        paid = anvil.send(coin.functions.transfer(bob, 5))
        anvil.send(coin.functions.approve(carol, 9), sender=1)
        for owner, card in ((bob, 77), (alice, 2**255), (bob, 5), (carol, 5)):
            anvil.send(cards.functions.give(owner, card))
        anvil.send(items.functions.mintBatch(alice, [1, 2], [10, 20]))
        anvil.send(items.functions.send(bob, 2, 3))
        failed = anvil.send(coin.functions.transfer(alice, 6), sender=1)
        ran = anvil.send(machine.functions.run(carol), value=100)
        (folder / "Coin.json").write_text(json.dumps(coin.abi))
        receipts = {"paid": paid, "failed": failed, "ran": ran}
        addresses = {"coin": coin, "cards": cards, "items": items, "machine": machine}
        yield SimpleNamespace(
            anvil=anvil, spawn=spawn, folder=folder, alice=alice.lower(), bob=bob.lower(), carol=carol.lower(),
            **{name: contract.address.lower() for name, contract in addresses.items()},
            **{name: receipt["transactionHash"].to_0x_hex() for name, receipt in receipts.items()},
            entries=list(anvil.entries()), abi=coin.abi,
        )  # fmt: skip


@pytest.fixture(scope="package", params=["sqlite", "postgresql"])
def served(request, world, _factory, django_db_blocker):
    """The world, with its index and a server that wants a key."""
    with django_db_blocker.unblock(), _factory.database(request.param, world.folder) as database:
        backfill_all(world.anvil, "--to", 0)
        command("abi", "add", world.folder / "Coin.json", "--chain", 138, "--address", world.coin, "--name", "Coin")
        backfill_all(world.anvil, "--workers", 1)
        with Process(
            (*XCHAIN, "serve", "--port", 0), world.folder, database.env | {"SYNC_API_KEY": "sesame"}
        ) as server:
            yield SimpleNamespace(**vars(world), database=database, server=server, url=server.url)
