"""`run` and `serve`, as processes."""

import json
import os
import signal
import threading
from contextlib import suppress

import psutil
import pytest
import rlp
from eth_account import Account
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect
from websockets.sync.server import serve

from indexer.demo.chain import DemoChain
from tests.support import forge, shared
from tests.support.api import Api
from tests.support.databases import POSTGRES
from tests.support.nodes import ScriptedNode, free_port
from tests.support.processes import XCHAIN, backfill, eventually

pytestmark = pytest.mark.cold


def has_all(api, node):
    return api.chain().get("ranges") == [[0, node.chain.head]] and api.hashes() == node.hashes()


def test_the_demo_is_a_living_chain_that_leaves_the_user_s_data_alone(spawn, tmp_path):
    env = {"XCHAIN_HOME": str(tmp_path / "mine"), "DATABASE_URL": f"{POSTGRES}_absent", "TMPDIR": str(tmp_path)}
    demo = spawn(*XCHAIN, "run", "--demo", "--port", 0, env=env)
    api = Api(demo.url)
    eventually(lambda: api.chain()["reorgs"] and not api.chain()["gaps"])

    assert {transfer["standard"] for transfer in api.all("token-transfers")} == {"erc20", "erc721", "erc1155"}
    assert {tx["success"] for tx in api.all("transactions")} == {True, False}
    demo.terminate()
    assert demo.finish(10).returncode == 0
    assert [path.name for path in tmp_path.iterdir() if path.suffix != ".log"] == []


def test_the_demo_s_signatures_and_roots_hold_for_other_libraries():
    chain = DemoChain(3)
    chain.mine(12)
    prices = {"0x0": ["gasPrice"], "0x1": ["gasPrice"], "0x2": ["maxPriorityFeePerGas", "maxFeePerGas"]}
    for entry in map(chain.entry, range(13)):
        encoded = []
        for tx in entry["block"]["transactions"]:
            head = [int(tx[name], 16) for name in ("chainId", "nonce", *prices[tx["type"]], "gas")]
            call = [forge.raw(tx["to"] or "0x"), int(tx["value"], 16), forge.raw(tx["input"])]
            signature, kind = [int(tx[name], 16) for name in "vrs"], int(tx["type"], 16)
            typed = bytes([kind]) + rlp.encode([*head, *call, [], *signature])
            encoded.append(typed if kind else rlp.encode([*head[1:], *call, *signature]))
            assert Account.recover_transaction(encoded[-1]).lower() == tx["from"]
        assert forge.hexed(forge.root(encoded)) == entry["block"]["transactionsRoot"]
        assert [call["txHash"] for call in entry["calls"]] == [tx["hash"] for tx in entry["block"]["transactions"]]


def test_the_head_comes_first_and_chains_are_remembered(database, new_node, spawn):
    nodes, history_may_start = {138: new_node(200), 7: new_node(30, chain_id=7)}, threading.Event()
    nodes[138].intercept = lambda request: (
        isinstance(request, list) and len(request) > 4 and not history_may_start.wait(60)
    )
    urls = [option for node in nodes.values() for option in ("--rpc", node.url)]
    server = spawn(*XCHAIN, "run", *urls, "--port", 0, env=database.env)
    eventually(lambda: Api(server.url).chain().get("ranges") == [[200, 200]])
    nodes[138].mine(2)
    eventually(lambda: Api(server.url).chain()["ranges"] == [[200, 202]])
    assert Api(server.url).chain()["gaps"] == [[0, 199]]
    eventually(lambda: has_all(Api(server.url, 7), nodes[7]))
    server.terminate()
    assert server.finish(10).returncode == 0

    history_may_start.set()
    nodes[7].reorg(4, 6)
    server = spawn(*XCHAIN, "run", "--port", 0, env=database.env)
    for chain_id, node in nodes.items():
        eventually(lambda: has_all(Api(server.url, chain_id), node))


def test_run_indexes_recorded_mainnet_blocks(database, spawn):
    names = ["mainnet-19433902", "mainnet-19433903"]
    url = shared.replay(spawn, *(shared.path(f"evm/blocks/{name}") for name in names), "--chain-id", 1)
    api = Api(spawn(*XCHAIN, "run", "--rpc", url, "--port", 0, env=database.env).url, 1)
    eventually(lambda: api.chain()["ranges"] == [[19433902, 19433903]])
    for name in names:
        api.assert_has(**shared.block(name))


def test_run_outlasts_an_outage_a_wrong_chain_and_a_bad_block(sqlite, node, spawn):
    api = Api(spawn(*XCHAIN, "run", "--rpc", node.url, "--from", 10, "--port", 0, env=sqlite.env).url)
    eventually(lambda: api.chain()["ranges"] == [[10, 40]])
    node.stop()
    eventually(lambda: "cannot reach" in (api.chain()["error"] or ""))
    assert api.fetch("/health")[0] == 503

    with ScriptedNode(DemoChain(chain_id=5), node.server_port) as again:
        eventually(lambda: "now serves chain 5" in api.chain()["error"])
        again.on("eth_getBlockByNumber", 42, lambda block: block | {"gasUsed": "0x1"})
        node.mine(4)
        again.chain = node.chain
        eventually(lambda: api.chain()["parked"])
        assert (api.chain()["ranges"], api.chain()["error"]) == ([[10, 41], [43, 44]], None)

        again.behave()
        eventually(lambda: api.fetch("/health")[0] == 200)
        assert api.hashes() == node.hashes()[10:]


def test_a_node_that_stands_still_is_left_for_one_that_moves(sqlite, new_node, spawn):
    stalled, moving = new_node(), new_node(45)
    server = spawn(*XCHAIN, "run", "--rpc", stalled.url, "--rpc", moving.url, "--port", 0, env=sqlite.env)
    eventually(lambda: has_all(Api(server.url), moving))


def test_new_heads_reconnects(sqlite, node, spawn):
    sessions = []

    def session(socket):
        for message in socket:
            assert isinstance(message, str)  # Besu ignores binary frames
            request = json.loads(message)
            socket.send(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": "0x8a"}))
            if request["method"] == "eth_subscribe":
                sessions.append(socket)

    with serve(session, "127.0.0.1", 0) as heads:
        threading.Thread(target=heads.serve_forever, daemon=True).start()
        ws = f"ws://me:hunter2@127.0.0.1:{heads.socket.getsockname()[1]}/SECRETKEY"
        env = sqlite.env | {"XCHAIN_POLL_SECONDS": "600"}
        server = spawn(*XCHAIN, "run", "--rpc", node.url, "--ws", ws, "--port", 0, env=env)
        for count in (1, 2):
            server.says("(?s)" + "subscribed.*" * count)
            eventually(lambda: has_all(Api(server.url), node))
            node.mine()
            notice = {
                "subscription": "0x8a",
                "result": node.chain.entry(node.chain.head)["block"] | {"transactions": []},
            }
            sessions[-1].send(json.dumps({"jsonrpc": "2.0", "method": "eth_subscription", "params": notice}))
            eventually(lambda: has_all(Api(server.url), node))
            sessions[-1].send("[" * 200_000) if count == 1 else sessions[-1].close(1011)
        server.says("(?s)" + "subscribed.*" * 3)
        server.kill()
    assert "connecting again" in server.output
    assert "hunter2" not in server.output
    assert "SECRETKEY" not in server.output


@pytest.mark.parametrize("mode", [["backfill"], ["run", "--port", "0"]], ids=["backfill", "run"])
@pytest.mark.parametrize("stop", ["Ctrl-C", "kill -9"])
def test_stopping_is_quick_and_leaves_no_process(database, new_node, spawn, mode, stop):
    node, over = new_node(200), threading.Event()
    node.intercept = lambda request: isinstance(request, list) and not over.wait(60)
    process = spawn(*XCHAIN, *mode, "--rpc", node.url, env=database.env)
    eventually(lambda: sum(isinstance(request, list) for request in node.requests) > 1)
    family = psutil.Process(process.pid).children(recursive=True)

    os.killpg(process.pid, signal.SIGINT) if stop == "Ctrl-C" else process.kill()

    def alive(member):
        with suppress(psutil.NoSuchProcess):
            return member.status() != psutil.STATUS_ZOMBIE

    assert process.finish(10).returncode == (-9 if stop == "kill -9" else 130 if mode == ["backfill"] else 0)
    eventually(lambda: not any(map(alive, family)), 10)
    over.set()
    assert "Traceback" not in process.output


def test_serve_answers_loopback_names_alone(sqlite, node, spawn):
    backfill(node)
    api = Api(spawn(*XCHAIN, "serve", "--port", 0, env=sqlite.env).url)
    assert api.url.startswith("http://127.0.0.1:")
    assert api.hashes() == node.hashes()
    assert api.fetch("blocks", Host="rebound.example")[0] == 400
    assert api.fetch("/health", Host="rebound.example")[0] == 400
    with pytest.raises(InvalidStatus, match="403"):
        connect(api.url.replace("http", "ws"), origin="http://rebound.example", proxy=None)


@pytest.mark.parametrize("mode", [["serve"], ["run", "--demo"]], ids=["serve", "run"])
@pytest.mark.parametrize(("options", "env"), [(["--host", "0.0.0.0"], {}), ([], {"HUB_API_HOST": "localhost"})])
def test_it_will_not_listen_beyond_loopback_without_a_key(sqlite, spawn, mode, options, env):
    refused = spawn(*XCHAIN, *mode, *options, "--port", 0, env=sqlite.env | env).finish()
    assert refused.returncode == 1
    assert "SYNC_API_KEY" in refused.output
    assert "XCHAIN_PUBLIC=true" in refused.output


@pytest.mark.parametrize(("env", "keyless"), [({"SYNC_API_KEY": "sesame"}, 401), ({"XCHAIN_PUBLIC": "true"}, 200)])
def test_with_either_setting_it_listens_widely(sqlite, spawn, env, keyless):
    url = spawn(*XCHAIN, "serve", "--host", "0.0.0.0", "--port", 0, env=sqlite.env | env).url
    api = Api(url.replace("0.0.0.0", "127.0.0.1"))
    assert api.fetch("/health", Host="index.example")[0] == keyless
    assert api.fetch("/health", Host="index.example", Authorization="Bearer sesame")[0] == 200


def test_a_port_in_use_and_nothing_to_follow_are_explained(sqlite, node, spawn):
    taken = spawn(*XCHAIN, "serve", "--port", node.server_port, env=sqlite.env).finish()
    assert (taken.returncode, "choose another with --port" in taken.output) == (1, True)
    idle = spawn(*XCHAIN, "run", "--port", free_port(), env=sqlite.env).finish()
    assert (idle.returncode, "Add --rpc URL" in idle.output) == (1, True)
