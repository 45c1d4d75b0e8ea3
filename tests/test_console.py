"""The console: the way in, permissions, tasks, the dashboard and the lists."""

import re
import subprocess
import sys
import threading
import time
from datetime import timedelta

import pytest
from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission, User
from django.core.management import CommandError
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from indexer.demo.world import ACCOUNTS
from indexer.models import Chain, Token, Transaction
from tests.support.nodes import free_port
from tests.support.processes import ROOT, backfill, backfill_all, eventually
from tests.support.web import signed_in, words
from xchain import server
from xchain.console import logins, progress, tasks
from xchain.console.actions import ACTIONS
from xchain.models import Task

TARGET = {"target": "evm/138/main"}


def ended():
    eventually(lambda: not tasks._running_here)
    task = Task.objects.latest("pk")
    return task.state, task.outcome


def do(client, name, **form):
    assert client.post(f"/admin/do/{name}/", TARGET | form).status_code == 302
    return ended()


def test_the_printed_link_makes_one_login(database, monkeypatch):
    client, path = Client(headers={"host": "localhost"}), logins.welcome_path()
    form = {"username": "ada", "password1": "correct horse 9", "password2": "correct horse 9"}
    assert "There is no login yet" in client.get("/admin/login/").text
    assert client.post(path.replace(".", ".x"), form).status_code == 403
    with monkeypatch.context() as later:
        later.setattr(time, "time", lambda now=time.time: now() + 25 * 3600)
        assert client.post(path, form).status_code == 403
    assert "too common" in client.post(path, form | {"password1": "password", "password2": "password"}).text
    assert not User.objects.exists()

    assert client.post(path, form, follow=True).redirect_chain == [("/admin/", 302)]
    assert Client(headers={"host": "localhost"}).post(path, form | {"username": "eve"}).status_code == 403
    assert (list(User.objects.values_list("username", "is_superuser")), logins.welcome_path()) == (
        [("ada", True)],
        None,
    )


def test_each_action_needs_its_permission(sqlite, node):
    backfill(node, "--to", 3)
    Permission.objects.filter(content_type__app_label="xchain").delete()  # as in a database of an earlier release
    server.prepare()
    needs = {"add-chain": "connect_chain", "pause": "pause_chain", "resume": "pause_chain", "retry": "backfill_chain",
             "backfill": "backfill_chain", "roll-back": "roll_back", "verify": "verify",
             "clear-halt": "clear_halt"}  # fmt: skip
    assert needs.keys() == ACTIONS.keys()

    for name, permission in needs.items():
        path, form = f"/admin/do/{name}/", TARGET | {"keep": 0, "confirmed": ""}
        assert signed_in(*set(needs.values()) - {permission}).post(path, form).status_code == 403
        assert Client(headers={"host": "localhost"}).post(path, form)["location"].startswith("/admin/login/")
        assert signed_in(permission).get(path, form).status_code == 200
    assert not Task.objects.exists()
    assert "Chain 138" not in words(signed_in("verify").get("/admin/"))
    watching = signed_in("view_chain").get("/admin/")
    assert ("Chain 138" in watching.text, "/admin/do/" in watching.text) == (True, False)
    assert "script-src 'self' 'unsafe-eval';" in watching["content-security-policy"]


def test_actions_do_what_their_commands_do(database, node, caplog):
    client = signed_in()
    refused = client.post("/admin/do/add-chain/", {"url": "ftp://me:hunter2@localhost"})
    assert ("starts with http://" in refused.text, "hunter2" in refused.text) == (True, False)
    state, outcome = do(client, "add-chain", url=f"http://me:hunter2@127.0.0.1:{free_port()}/hunter2")
    assert (state, "hunter2" in outcome + client.get("/admin/").text + caplog.text) == ("failed", False)
    assert do(client, "add-chain", url=node.url, core_only="on", first=5) == (
        "done",
        "chain 138: added. No process follows chains just now: start `xchain run` or `xchain listen`",
    )

    assert "below the first" in client.post("/admin/do/backfill/", TARGET | {"first": 9, "last": 8}).text
    assert "no such chain" in client.post("/admin/do/verify/", {"target": "evm/5/main"}).text
    assert do(client, "backfill", first=10, last=30) == ("done", "chain 138: blocks 10-30 indexed")
    Chain.objects.get().parked.create(number=7, reason="<script> is no receipt")
    page = client.get("/admin/?live")
    assert "Gaps 5 blocks 5-9" in words(page)
    assert "Block 7: &lt;script&gt; is no receipt" in page.text
    term = Chain.objects.get().term
    assert "block 7 will be tried again" in do(client, "retry")[1]
    assert Chain.objects.get().term == term + 1

    (spoilt := Transaction.objects.last()).value += 1
    spoilt.save()
    state, outcome = do(client, "verify")
    assert (state, f"chain 138 block {spoilt.block_number}:" in outcome) == ("failed", True)
    assert do(client, "roll-back", keep=20, confirmed="") == ("done", "chain 138: removed blocks 21-30")
    assert LogEntry.objects.count() == Task.objects.count() == 6


def test_a_deep_reorg_shows_both_hashes_and_the_way_out(sqlite, node):
    backfill(node, "--reorg-limit", 2)
    client, stored = signed_in(), node.hashes()[36]
    node.reorg(5, 6)
    with pytest.raises(CommandError, match="halted"):
        backfill(node)

    page = client.get("/admin/?live").text
    sides = re.findall("<code>(0x.*?)<mark>(.*?)</mark>", page)
    assert list(map("".join, sides)) == [stored, node.hashes()[36]]
    assert "/admin/do/roll-back/?target=evm/138/main&amp;keep=35" in page
    state, outcome = do(client, "clear-halt")
    assert (state, "only a rollback" in outcome) == ("failed", True)
    assert do(client, "roll-back", keep=35, confirmed="")[1].endswith("removed blocks 36-40 and cleared the halt")


def test_a_task_can_be_stopped_and_does_not_run_for_ever(sqlite, node):
    backfill(node, "--to", 3)
    client, asked, over = signed_in(), threading.Event(), threading.Event()
    node.intercept = lambda request: asked.set() or (over.wait(60) and None)
    client.post("/admin/do/backfill/", TARGET)
    assert asked.wait(60)
    assert "Running Backfill chain 138 from block 0 to the head" in words(signed_in().get("/admin/"))
    assert "running already" in client.post("/admin/do/backfill/", TARGET).text
    stop = f"/admin/stop/{Task.objects.get().pk}/"
    assert (signed_in("verify").post(stop).status_code, client.post(stop).status_code) == (403, 302)
    assert ended()[0] == "stopped"
    over.set()

    Task.objects.update(state="running", seen_at=timezone.now() - timedelta(seconds=3))  # another server's
    assert "Running Backfill" in words(client.get("/admin/"))
    Task.objects.update(seen_at=timezone.now() - timedelta(seconds=30))
    assert "Interrupted Backfill" in words(client.get("/admin/"))


def test_lists_page_and_search_without_counting(database, node):
    backfill_all(node)
    client, alice = signed_in(), "0x" + ACCOUNTS[1].hex()
    sent = [tx for number in range(41) for tx in node.chain.entry(number)["block"]["transactions"]][::-1]

    def listed(model, **query):
        rows, path = [], f"/admin/indexer/{model}/"
        reply = client.get(path, query)
        while rows.extend(reply.context["cl"].result_list) or reply.context["cl"].older:
            reply = client.get(path + reply.context["cl"].older)
        return rows

    def hashes(**query):
        return ["0x" + row.hash.hex() for row in listed("transaction", **query)]

    with CaptureQueriesContext(connection) as asked:
        assert hashes() == hashes(chain=0) == [tx["hash"] for tx in sent]
        for model in admin.site._registry:
            if model._meta.app_label in ("indexer", "xchain", "admin"):
                path = f"/admin/{model._meta.app_label}/{model._meta.model_name}/"
                assert client.get(path, {"q": alice}).status_code == 200
    assert not [query for query in asked if re.search(r"COUNT\(|OFFSET", query["sql"])]
    with pytest.MonkeyPatch.context() as patch:
        for model in (Transaction, Token):
            patch.setattr(admin.site.get_model_admin(model), "list_per_page", 2)
        assert hashes(q=alice) == [tx["hash"] for tx in sent if alice in (tx["from"], tx["to"])]
        assert len(listed("token")) == Token.objects.count() > 2
    assert hashes(q=sent[9]["hash"].upper()) == [sent[9]["hash"]]
    assert hashes(q="1") == [tx["hash"] for tx in sent if tx["blockNumber"] == "0x1"]
    assert (len(listed("log", q=sent[-1]["hash"])), hashes(q="'; --")) == (8, [])
    assert [row.symbol for row in listed("token", q=Token.objects.get(symbol="DEMO").address.hex())] == ["DEMO"]
    assert client.get("/admin/indexer/block/?before=x").status_code == 302
    for path in ("auth/user/", "auth/user/add/", "auth/user/1/change/", "auth/group/add/", "authtoken/tokenproxy/add/"):
        assert client.get(f"/admin/{path}").status_code == 200


def test_one_missing_block_is_seen_and_time_left_follows_the_pace(monkeypatch):
    whole = range(20_000_000)
    (_, gap) = progress.bar(whole, indexed=[whole], gap=[range(10_000_000, 10_000_001)])
    assert (gap.x, float(gap.width) >= 2) == ("500.0", True)
    assert len(progress.bar(whole, gap=[range(n, n + 1) for n in whole[::2000]])) <= 1000

    def left_at(second, left):
        monkeypatch.setattr(time, "monotonic", lambda: second)
        return progress.seconds_left("a test", left)

    assert [left_at(0, 1000), left_at(10, 900), left_at(12, 5000), left_at(22, 4000)] == [None, 90, None, 40]
    assert [left_at(100, 7), left_at(120, 7)] == [None, float("inf")]


def test_commands_load_neither_the_console_nor_the_pages():
    script = (
        "import os, sys, django; os.environ['DJANGO_SETTINGS_MODULE'] = 'settings'; django.setup();"
        "import indexer.management.commands.backfill; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    heavy = {name for name in loaded.split() if name.startswith(("unfold.", "explorer_api.pages", "xchain.console."))}
    assert heavy == {"xchain.console.apps", "xchain.console.models"}
