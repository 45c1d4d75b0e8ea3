"""An operator's day and a visitor's, in Chromium."""

import re
from decimal import Decimal

import pytest
from playwright.sync_api import expect

from indexer.demo import abis, world
from indexer.demo.world import COIN, SPLITTER
from indexer.models import Chain
from tests.support.browser import PASSWORD, chromium, make_first_login, visiting
from tests.support.forge import hexed
from tests.support.ledger_model import Chain as Ledger
from tests.support.ledger_sources import Sources, actions, changing
from tests.support.processes import backfill, backfill_all, command, eventually
from tests.support.replicas import Server
from tests.support.web import signed_in, words

HOSTILE = "<script>alert(1)</script><img src=//example.invalid/x>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(autouse=True)
def _orm_beside_playwright(monkeypatch):
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")  # Playwright keeps an event loop in this thread


def press(within, name):
    within.get_by_role("button", name=name, exact=True).or_(within.get_by_role("link", name=name, exact=True)).click()


def test_an_operator_s_day(browser, new_database, new_node, spawn):
    honest, forked, other = new_node(30), new_node(30), new_node(60, chain_id=7)
    forked.reorg(8, 8)
    sources = []
    for node in (honest, forked):
        database = new_database()
        backfill(node)
        sources.append(Server(spawn, database))
    urls = [option for source in sources for option in ("--source", source.url)]
    server = Server(spawn, new_database(), "run", *urls, "--reorg-limit", 2, "--core-only", "--workers", 1)

    with visiting(browser, server.url) as page:
        make_first_login(page, server.process)
        page.context.clear_cookies()
        page.goto("/admin/")
        page.get_by_label("Username").fill("ada")
        page.get_by_label("Password").fill(PASSWORD)
        page.keyboard.press("Enter")

        press(page, "Add a chain")
        page.get_by_label("JSON-RPC URL").fill(other.url.replace("//", "//me:hunter2@"))
        page.get_by_label("Core only").check()
        press(page, "Add a chain")
        card, tasks = page.locator("#chain-7"), page.locator("#tasks")
        expect(card).to_contain_text("up to block 60")
        other.mine(5)
        expect(card).to_contain_text(re.compile(r"Indexed\s*66\s*up to block 65"))  # with no reload
        expect(tasks).to_contain_text("Chain 7: added")
        assert "hunter2" not in page.content() + server.process.output

        press(card, "Pause")
        expect(card).to_contain_text("Paused")
        press(card, "Roll back")
        page.get_by_label("Last block to keep").fill("50")
        press(page, "Show what would go")
        lost = sum(len(other.chain.entry(number)["receipts"]) for number in range(51, 66))
        expect(page.locator(".sheet")).to_contain_text(f"This removes 15 blocks with {lost} transactions")
        assert Chain.objects.get(chain_id=7).indexed() == [range(66)]
        press(page, "Roll back")
        expect(card).to_contain_text("up to block 50")
        expect(tasks).to_contain_text("removed blocks 51-65")
        press(card, "Resume")
        expect(card).to_contain_text("up to block 65")

        stream = page.locator("#stream-evm138main")
        expect(stream).to_contain_text("Quorum: 2 of 2")
        expect(stream.locator(".sides")).to_be_visible()
        number = int(re.search(r"majority on block (\d+)", stream.inner_text())[1])
        shown = stream.locator(".sides code").all_inner_texts()
        assert sorted(shown) == sorted(node.hashes()[number] for node in (honest, forked))
        sources[1].database.use()
        command("rollback", "--chain", 138, "--to", 20, "--yes")
        backfill(honest)
        press(stream, "Clear the halt")
        press(page, "Clear the halt")
        expect(page.locator("#chain-138")).to_contain_text("up to block 30")
        assert server.api.hashes() == honest.hashes()
        of_source = signed_in()  # in this process, which hears of the source's subscribers through its database
        eventually(lambda: "at block 30 · 1 subscriber Subscriber 127.0.0.1" in words(of_source.get("/admin/?live")))

        page.goto("/admin/admin/logentry/")
        for title in ("Add the chain at", "Pause chain 7", "Roll chain 7 back to block 50", "Clear the halt of"):
            expect(page.locator("#result_list")).to_contain_text(title)


def test_a_halted_xchain_replica_is_repaired_from_the_console(browser, network, tmp_path):
    chain = Ledger(3, 8).mine(1, ["send", "issue"])
    sources, replica = Sources(network, chain, 2), network.database()
    client = network.client(replica, *sources.servers, XCHAIN_HOME=str(tmp_path))
    client.reaches(9)
    sources.indexers[0].lie = changing("sends", "amount", actions(chain))
    sources.show(chain.mine(1, ["send"]))
    eventually(replica.halt, 20)

    with visiting(browser, client.url) as page:
        make_first_login(page, client.process)
        stream = page.locator("#stream-indexerbitcoinregtest")
        expect(stream).to_contain_text("Cross-source-divergence at block 10")
        (mismatch,) = client.status()["halt"]["mismatches"]
        assert stream.locator(".sides code").all_inner_texts() == [str(mismatch["a"]), str(mismatch["b"])]
        expect(stream).to_contain_text(sources.servers[1].url)

        press(stream, "Verify")
        press(page, "Verify")
        expect(page.locator("#tasks")).to_contain_text("checked up to block 9; no faults")

        sources.indexers[0].lie = lambda tables: None
        sources.show(chain, 0)
        press(stream, "Clear the halt")
        press(page, "Clear the halt")
        expect(page.locator("#tasks")).to_contain_text("cleared the halt (cross-source-divergence)")
        client.reaches(10)

        press(stream, "Roll back")
        page.get_by_label("Last block to keep").fill("7")
        press(page, "Show what would go")
        expect(page.locator(".sheet")).to_contain_text("This removes 3 blocks")
        press(page, "Roll back")
        expect(page.locator("#tasks")).to_contain_text("removed blocks 8-10")


def first_call(node, contract, selector):
    entries = map(node.chain.entry, range(2, node.chain.head))
    return next(
        tx
        for entry in entries
        for tx, receipt in zip(entry["block"]["transactions"], entry["receipts"], strict=True)
        if (tx["to"], tx["input"][:10], receipt["status"]) == (hexed(contract), selector, "0x1")
    )


def test_a_visitor_s_day(browser, sqlite, node, spawn, monkeypatch):
    encoded = world._text
    monkeypatch.setattr(world, "_text", lambda text: encoded(text.replace("Demo Coin", f"Dubious {HOSTILE}")))
    backfill_all(node)
    abis.register(Chain.objects.get())
    server = Server(spawn, sqlite, "run", "--rpc", node.url, "--workers", 1)
    sent = first_call(node, COIN, "0xa9059cbb")
    number, units = int(sent["blockNumber"], 16), f"{int(sent['input'][74:], 16):019}"
    exact = f"{int(units[:-18]):,}.{units[-18:]}".rstrip("0")

    with visiting(browser, server.url, color_scheme="dark") as page:
        page.goto("/")
        expect(page.locator("#activity svg")).to_have_count(3)
        (kept := page.locator("#latest").get_by_role("link", name="40", exact=True)).focus()
        node.reorg(0, 2)
        expect(page.locator("#now")).to_contain_text("42")
        expect(kept).to_be_focused()
        node.reorg(1, 2)
        expect(page.locator(f"#b{node.hashes()[42]}")).to_be_visible()
        expect(page.locator("#latest").get_by_role("link", name="42", exact=True)).to_have_count(1)

        page.keyboard.press("/")
        page.keyboard.type(f"{number}\n")
        expect(page.locator("h1")).to_have_text(f"Block {number}")
        expect(page.locator(".facts").first).to_contain_text(node.hashes()[number])

        page.locator(f"#list a[href$='{sent['hash']}']").click()
        expect(page.locator("#call")).to_contain_text("transfer(address,uint256)")
        expect(page.locator("#events")).to_contain_text("Transfer(address,address,uint256)")
        expect(page.locator("#calls")).to_contain_text(".transfer()")
        amount = page.locator("#flow .amount")
        assert amount.inner_text().endswith("…")
        amount.focus()
        assert amount.inner_text() == exact

        page.locator("#flow").get_by_role("link", name="DEMO").click()
        expect(page.locator("h1")).to_have_text(f"Dubious {HOSTILE}")
        held = node.chain.worlds[node.chain.head].balances
        richest = max(world.ACCOUNTS, key=lambda account: held[COIN, account, 0])
        eventually(lambda: page.reload() and page.locator("tbody a").first.get_attribute("title") == hexed(richest))
        page.locator("tbody a").first.click()
        wei = node.chain.worlds[node.chain.head].ether[richest]
        assert Decimal(page.locator(".figures .amount").get_attribute("title").replace(",", "")).scaleb(18) == wei

        page.get_by_role("searchbox").fill("dubious")
        page.keyboard.press("Enter")
        expect(page.locator("table")).to_contain_text("Dubious <script>")

        def background():
            return sum(map(int, re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))))

        assert background() < 100
        press(page, "Switch between light and dark")
        page.reload()
        assert background() > 700

        page.set_viewport_size({"width": 320, "height": 640})
        split = first_call(node, SPLITTER, hexed(world.selector("split(address)")))
        for path in ("", "blocks", f"block/{number}", "transactions", f"tx/{sent['hash']}", f"tx/{split['hash']}",
                     "tokens", f"token/{hexed(COIN)}", f"address/{hexed(COIN)}?tab=logs", f"contract/{hexed(COIN)}",
                     "contracts", "search?q=dubious"):  # fmt: skip
            page.goto(f"/chains/138/{path}")
            assert page.evaluate("document.documentElement.scrollWidth") == 320, path
