"""Has a release fill every table, through its own commands, and saves the result. See `scripts/record-release`."""

import json
import os
import sys
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urljoin

import urllib3

from indexer.demo.chain import DemoChain
from indexer.demo.world import ACCOUNTS, COIN, NFT, SPLITTER
from indexer.evm.hashes import selector
from tests.support import opensearch, releases
from tests.support.api import Api
from tests.support.forge import hexed
from tests.support.nodes import Recorded
from tests.support.processes import eventually
from tests.support.releases import EPOCHS, INDEXED, LOGIN, REPLICATED, WITH_A_GAP
from tests.support.replicas import LISTS, QUICK

PARTIES = [{"name": name, "type": "address", "indexed": True} for name in ("from", "to")]
COIN_ABI = [
    {"name": "transfer", "inputs": [{"name": "to", "type": "address"}, {"name": "value", "type": "uint256"}]},
    {"name": "Transfer", "type": "event", "inputs": [*PARTIES, {"name": "value", "type": "uint256"}]},
]
NFT_ABI = [{"name": "mint", "inputs": [{"name": "to", "type": "address"}]}]

# The second ABI's history is left undecoded, as work for the next release.
BY_AN_OPERATOR = f"""
from django.contrib.auth.models import Group, Permission, User
from django.test import Client
from rest_framework.authtoken.models import Token
from indexer import registry
from indexer.abi.files import Abi
from indexer.models import Chain

user = User.objects.create_superuser(**{LOGIN})
group = Group.objects.create(name="operators")
group.permissions.add(Permission.objects.get(codename="view_chain"))
user.groups.add(group)
user.user_permissions.add(Permission.objects.get(codename="add_signature"))
Token.objects.create(user=user)
(client := Client(headers=dict(host="localhost"))).force_login(user)
client.post("/admin/auth/group/add/", dict(name="readers"))
client.post("/admin/do/resume/", dict(target="evm/{INDEXED}/main"))
registry.add(Chain.objects.get(chain_id={INDEXED}), {NFT}, Abi({NFT_ABI}, "Cards"), "public", verified=False)
"""


class NoSignatures(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"results": []}')


def entries(chain):
    """The demo has no factory, and no hash covers traces, so one is added."""
    found = [chain.entry(number) for number in range(chain.head + 1)]
    frame = found[1]["calls"][0]["result"]
    frame["calls"] = [frame | {"from": frame["to"], "to": "0x" + "c7" * 20}]
    return found


def blocks():
    """For each chain, its blocks at each time: the release sees all but the last."""
    found = {}
    for chain_id, length in ((INDEXED, 16), (WITH_A_GAP, 4), (REPLICATED, 4)):
        (chain := DemoChain(chain_id, chain_id=chain_id)).mine(length)
        found[chain_id] = [entries(chain)]
        for depth in (2, length // 2):
            chain.reorg(depth, depth + 1)
            found[chain_id].append(entries(chain))
    return found


def answers(api):
    """Of the routes that this release has, and that need no node."""
    coin, holder = hexed(COIN), hexed(ACCOUNTS[1])
    paths = [f"{name}?limit=1000" for name in (*LISTS, "tokens", "reorgs", "contracts", f"tokens/{coin}/holders")]
    paths += [f"transactions/{tx['hash']}/trace" for tx in api.all("transactions", block=1)]
    paths += [f"tokens/{coin}", f"tokens/{coin}/balances/{holder}?block=5", f"addresses/{holder}/tokens"]
    paths += [f"contracts/{coin}/abi", f"contracts/{hexed(SPLITTER)}", f"signatures/{hexed(selector('own(bool)'))}"]
    paths += [f"logs?address={coin}&event=Transfer&arg.to={holder}", f"transactions?address={coin}&function=transfer"]
    paths += [
        "statistics?period=minute",
        "search?q=demo",
        "search?q=transfer",
        f"/transparency/evm/{INDEXED}/main/proof/2",
    ]
    paths += [f"/api/v1/chains/{other}/transactions?limit=1000" for other in (WITH_A_GAP, REPLICATED)]
    urls = {path: urljoin(f"{api.url}/api/v1/chains/{INDEXED}/", path) for path in paths}
    replies = {path: urllib3.request("GET", url) for path, url in urls.items()}
    return {path: reply.json() for path, reply in replies.items() if reply.status != 404}


def test_record(new_database, spawn, tmp_path):
    checkout, times = Path(os.environ["RELEASE_CHECKOUT"]), blocks()
    (abi := tmp_path / "abi.json").write_text(json.dumps(COIN_ABI))
    files = {"blocks.json": {chain_id: each[-1] for chain_id, each in times.items()}}
    directory = HTTPServer(("127.0.0.1", 0), NoSignatures)
    threading.Thread(target=directory.serve_forever, daemon=True).start()
    services = {"SEARCH_URL": opensearch.url(), "XCHAIN_4BYTE_URL": f"http://127.0.0.1:{directory.server_port}"}

    def start(database, *arguments, **env):
        env = database.env | QUICK | EPOCHS | {"PYTHONPATH": str(checkout)} | env
        return spawn(sys.executable, checkout / "manage.py", *arguments, env=env)

    def run(database, *arguments, exits=0, **env):
        process = start(database, *arguments, **env).finish()
        assert process.returncode == exits, process.output

    for kind in ("sqlite", "postgresql"):
        with ExitStack() as stack:
            nodes = {at: stack.enter_context(releases.node_with(each[0], at)) for at, each in times.items()}
            source, database = new_database(migrated=False), new_database(kind, migrated=False)
            node = nodes[INDEXED]
            run(database, "backfill", "--rpc", node.url, "--rate-limit", 1000)
            run(database, "abi", "add", abi, "--chain", INDEXED, "--address", hexed(COIN), "--name", "Coin")
            run(database, "signature", "add", "own(bool)")
            worlds, node.chain = node.chain.worlds, Recorded(times[INDEXED][1])
            node.chain.worlds = worlds
            run(database, "backfill", "--rpc", node.url, **services)
            run(database, "reconcile", "--token", hexed(COIN))  # the node's balances are those of block 1

            nodes[WITH_A_GAP].on("eth_getBlockByNumber", 4, lambda block: block | {"gasLimit": "0x1"})
            run(database, "backfill", "--rpc", nodes[WITH_A_GAP].url, exits=1)
            run(source, "backfill", "--rpc", nodes[REPLICATED].url)
            run(database, "replicate", "--source", start(source, "serve", "--port", 0).url)

            run(database, "migrate")
            run(database, "shell", "--command", BY_AN_OPERATOR)
            server = start(database, "serve", "--port", 0)
            api = Api(server.url)
            eventually(lambda: not releases.empty_tables() & {"sync_epoch", "xchain_alert"})
            files[f"{kind}.json"] = answers(api)
            server.terminate()
            server.finish()
            assert not releases.empty_tables(), "give each new table a row here"
            files[kind] = releases.dump(database)
    releases.save(os.environ["RELEASE_NAME"], files)
