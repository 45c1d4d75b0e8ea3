"""Call trees, from recorded replies and from anvil."""

import json
import time

import pytest
import zstandard

from indexer import chains, stages
from indexer.demo.node import Refusal
from indexer.evm import traces
from indexer.evm.errors import BlockError
from indexer.models import Chain
from indexer.stages.runner import Runner
from tests.support import forge, shared
from tests.support.databases import contents
from tests.support.processes import backfill, backfill_all, command

BY_HASH = "debug_traceBlockByHash"


def read_flat(flat):
    hashes = list(dict.fromkeys(forge.raw(t["transactionHash"]) for t in flat if t.get("transactionHash")))
    return traces.from_flat(json.dumps(flat).encode(), forge.raw(flat[0]["blockHash"]), hashes)


def read_tree(tree):
    return traces.from_call_tracer(json.dumps(tree).encode(), [forge.raw(t.get("txHash", "0x")) for t in tree])


def described(transactions):
    """Transaction, trace address, kind, from, to, value and success of each frame."""

    def hexed(address):
        return address and forge.hexed(address)

    return [
        (index, address, traces.KINDS[f.kind], hexed(f.sender), hexed(f.recipient), f.amount, f.success)
        for index, frames in enumerate(transactions)
        for f, address in zip(frames, traces.trace_addresses(frames), strict=True)
    ]


def walk_tree(tree):
    """The same, by plain recursion over the node's JSON."""

    def walk(index, call, address, success):
        kind, success = call["type"].lower(), success and not call.get("error")
        value = 0 if kind in ("delegatecall", "staticcall") else int(call.get("value") or "0x0", 16)
        to = None if kind.startswith("create") and call.get("error") else call.get("to")
        yield index, address, kind, call.get("from"), to, value, bool(success)
        for position, child in enumerate(call.get("calls") or []):
            yield from walk(index, child, [*address, position], success)

    return [frame for index, entry in enumerate(tree) for frame in walk(index, entry["result"], [], True)]


def walk_flat(flat):
    flat = [trace for trace in flat if trace["type"] != "reward"]
    errors = {(t["transactionPosition"], *t["traceAddress"]) for t in flat if t.get("error")}
    for trace in flat:
        action, result, place = (
            trace["action"],
            trace.get("result") or {},
            (trace["transactionPosition"], *trace["traceAddress"]),
        )
        kind = (
            action.get("callType") or action.get("creationMethod") or trace["type"].replace("suicide", "selfdestruct")
        )
        value = 0 if kind in ("delegatecall", "staticcall") else int(action.get("value") or action["balance"], 16)
        to = action.get("to") or action.get("refundAddress") or (None if trace.get("error") else result["address"])
        success = not any(place[:length] in errors for length in range(1, len(place) + 1))
        yield place[0], trace["traceAddress"], kind, action.get("from") or action["address"], to, value, success


def ether_moved(frames):
    moving = ("call", "create", "create2", "selfdestruct")
    return [
        (index, sender, to, value)
        for index, at, kind, sender, to, value, ok in frames
        if at and ok and value and kind in moving
    ]


def recorded(name):
    return {path.parent.name: shared.read(path) for path in sorted(shared.path("evm").glob(f"*/*/{name}.json.gz"))}


def besu(style):
    cases = {path.stem: json.loads(path.read_text()) for path in sorted(shared.path("evm/besu-traces").iterdir())}
    return {name: case[style]["response"]["result"] for name, case in cases.items() if style in case}


def test_every_recorded_trace_gives_the_right_frames():
    flat, trees = recorded("traces") | besu("trace_block"), recorded("calls") | besu("callTracer")
    assert (len(flat), len(trees)) == (25, 33)
    for name, reply in flat.items():
        assert described(read_flat(reply)) == list(walk_flat(reply)), name
    for name, reply in trees.items():
        if name != "mainnet-1011973":
            assert described(read_tree(reply)) == walk_tree(reply), name
        assert [traces.unpack(traces.pack(f, zstandard.ZstdCompressor())) for f in read_tree(reply)] == read_tree(reply)


def test_both_formats_give_the_same_ether_moved():
    flat, trees = recorded("traces") | besu("trace_block"), recorded("calls") | besu("callTracer")
    moved = 0
    for name in sorted(flat.keys() & trees.keys() - {"mainnet-1011973"}):
        moved += len(expected := ether_moved(described(read_flat(flat[name]))))
        assert ether_moved(described(read_tree(trees[name]))) == expected, name
    assert moved


def test_an_old_tracer_s_bare_selfdestruct_has_an_unknown_amount_not_zero():
    ((call, selfdestruct),) = read_tree(recorded("calls")["mainnet-1011973"])
    assert (selfdestruct.sender, selfdestruct.amount, selfdestruct.carries_ether) == (call.recipient, None, True)


def test_frames_equal_ethereum_etl_s():
    flat = recorded("traces")
    for name, rows in recorded("expected_traces").items():
        frames = [frame for own in read_flat(flat[name]) for frame in own]
        rows = [row for row in rows if row["trace_type"] != "reward"]
        for f, row in zip(frames, rows, strict=True):
            ours = (forge.hexed(f.sender), forge.hexed(f.recipient), f.amount, f.gas, f.success, forge.hexed(f.input))
            gas, success = None if row["gas"] in ("", None) else int(row["gas"]), int(row["status"]) == 1
            assert ours == (
                row["from_address"],
                row["to_address"],
                int(row["value"]),
                gas,
                success,
                row["input"] or "0x",
            )


@pytest.mark.parametrize(
    ("name", "count"), [("mainnet-16899757", 53), ("mainnet-11098450", 17), ("polygon-38102393", 31)]
)
def test_frames_under_a_failed_one_count_as_undone(name, count):
    frames = [frame for own in read_tree(shared.read(f"evm/blocks/{name}/calls.json.gz")) for frame in own]
    assert sum(not frame.success and not frame.error for frame in frames) == count


def test_calls_nested_to_the_evm_s_limit(no_collection):
    call = json.dumps({"type": "CALL", "from": forge.ALICE, "to": forge.BOB, "calls": []})[:-2]
    (frames,) = traces.from_call_tracer(f'[{{"result": {call * 1025}{"]}" * 1025}}}]'.encode(), [b""])
    assert traces.trace_addresses(frames)[-1] == [0] * 1024
    with pytest.raises(BlockError, match="malformed"):
        traces.from_call_tracer(f'[{{"result": {call * 9000}{"]}" * 9000}}}]'.encode(), [b""])


@pytest.mark.parametrize("dropped", [0, 1, -2])
def test_a_flat_trace_with_a_hole_is_refused(dropped):
    flat = besu("trace_block")["09-nested-calls"]
    del flat[dropped]
    with pytest.raises(BlockError, match="holes"):
        read_flat(flat)


def test_recorded_blocks_through_backfill_and_the_api(database, spawn, api):
    for style, walk in (("calls", walk_tree), ("traces", walk_flat)):
        names = [name for name in recorded(style) if shared.path(f"evm/blocks/{name}").exists()]
        folders = [shared.path(f"evm/blocks/{name}") for name in names]
        api.chain_id += 1
        url = shared.replay(
            spawn, *folders, "--chain-id", api.chain_id, *["--without", "trace_block"] * (style == "calls")
        )
        for name in names:
            number, expected = name.rpartition("-")[2], list(walk(shared.read(f"evm/blocks/{name}/{style}.json.gz")))
            backfill_all(url, "--from", number, "--to", number, "--skip-stage", "tokens")
            rows = api.all("internal-transactions", block=number)
            assert [(r["transaction_index"], r["from"], r["to"], int(r["value"])) for r in rows] == ether_moved(
                expected
            )
            made = [to for _, at, kind, _, to, _, ok in expected if at and ok and kind.startswith("create")]
            assert [row["address"] for row in api.all("created-contracts", block=number)] == made
            hash = shared.block(name)["block"]["transactions"][expected[-1][0]]["hash"]
            frames = api.get(f"transactions/{hash}/trace")["results"]
            assert [f["trace_address"] for f in frames] == [f[1] for f in expected if f[0] == expected[-1][0]]
        assert api.chain()["stages"]["traces"]["unavailable"] == []


@pytest.mark.parametrize("method", ["trace_block", BY_HASH, "debug_traceBlockByNumber", "trace_transaction"])
def test_each_method_of_a_real_node(sqlite, anvil, node, api, tmp_path, method):
    def forward(name, params):
        if "trace" in name and name != method:
            raise Refusal(-32604, "Method not enabled")
        reply = anvil.web3.provider.make_request(name, params)
        if "error" in reply:
            raise Refusal(reply["error"]["code"], reply["error"]["message"])
        return reply["result"]

    machine, coin, payee = anvil.deploy("Machine"), anvil.deploy("Coin"), anvil.accounts[5]
    before = anvil.web3.eth.get_balance(payee)
    ran = anvil.send(machine.functions.run(payee), value=100)["transactionHash"].to_0x_hex()
    failed = anvil.send(coin.functions.transfer(payee, 1))["transactionHash"].to_0x_hex()
    node.result = forward
    backfill_all(node)

    me, payee = machine.address.lower(), payee.lower()
    children = api.all("created-contracts", address=me)
    first, second = (child["address"] for child in children)
    moved = [
        (row["kind"][:6], row["from"], row["to"], row["value"])
        for row in api.all("internal-transactions", transaction=ran)
    ]
    assert moved == [
        ("call", me, payee, "1"),
        ("create", me, first, "2"),
        ("create", me, second, "3"),
        ("selfde", second, payee, "3"),
    ]
    received = api.all("internal-transactions", address=payee)
    assert sum(int(row["value"]) for row in received) == anvil.web3.eth.get_balance(anvil.accounts[5]) - before
    assert anvil.rpc("eth_getCode", first, "latest") != "0x"
    undone = [row for row in api.all("internal-transactions", include_failed="true") if not row["success"]]
    assert [(r["trace_address"], r["value"], r["error"]) for r in undone] == [
        ([1], "10", "execution reverted"),
        ([1, 0, 0], "4", None),
    ]

    assert api.get(f"transactions/{failed}/trace")["results"][0]["revert_reason"] == "balance too low"
    (tmp_path / "abi.json").write_text(json.dumps(machine.abi))
    command("abi", "add", tmp_path / "abi.json", "--chain", 138, "--address", me)
    frames = api.get(f"transactions/{ran}/trace")["results"]
    assert [frame["revert_reason"] for frame in frames if frame["error"]] == ["Refused", "division by zero"]
    assert frames[2]["revert"]["args"] == {"who": payee, "amount": "10"}
    assert (frames[-2]["kind"], frames[-2]["value"], frames[-2]["decoded"]["args"]) == (
        "delegatecall",
        "0",
        {"by": "1"},
    )


def without_traces(node, answer, below=10**9):
    def edit(method, params, result):
        return answer() if method.startswith("debug_") and node._number(params[0]) < below else result

    node.edit = edit


def refusal(code, message):
    def refuse():
        raise Refusal(code, message)

    return refuse


@pytest.mark.parametrize(
    "answer", [list, lambda: None, refusal(-32000, "required historical state unavailable"), refusal(-32000, "oops")]
)
def test_old_traces_that_are_gone_are_unavailable_not_none(database, new_node, api, caplog, answer):
    node = new_node(80)
    edge = node.busy_block(40)
    without_traces(node, answer, below=edge + 1)
    backfill_all(node)

    assert api.chain()["stages"]["traces"] == {
        "on": True,
        "ranges": [[0, 80]],
        "pending": 0,
        "unavailable": [[1, edge]],
    }
    assert api.get(f"internal-transactions?block={edge}")["coverage"]["status"] == "unavailable"
    assert api.get("internal-transactions")["coverage"] == {
        "status": "partial",
        "first": 0,
        "last": 80,
        "unavailable": [[1, edge]],
    }
    assert api.get("internal-transactions?block=80")["coverage"]["status"] == "complete"
    old = api.get(f"transactions/{api.all('transactions', block=edge)[0]['hash']}/trace")
    assert (old["results"], old["coverage"]["status"]) == (None, "unavailable")
    assert caplog.text.count("traces are unavailable") == 1
    assert api.fetch("/health")[0] == 200

    node.requests.clear()
    backfill_all(node)
    assert len(node.calls(BY_HASH)) == 1  # whether the node has changed


def test_traces_turned_on_later_on_the_node(database, new_database, node, api):
    without_traces(node, refusal(-32601, "the method does not exist"))
    backfill_all(node)
    assert api.get("internal-transactions")["coverage"]["status"] == "unavailable"
    assert "unavailable for blocks 0-40" in command("status")

    node.behave()
    backfill_all(node)
    assert api.get("internal-transactions")["coverage"]["status"] == "complete"
    late = contents()
    new_database()
    backfill_all(node)
    assert late == contents()
    assert late["InternalTransaction"]


def test_traces_that_come_back_are_fetched_without_a_restart(sqlite, node, api, monkeypatch):
    without_traces(node, refusal(-32601, "the method does not exist"))
    backfill(node)
    (access,) = chains.connect([node.url], chains.Choices(), following=True)
    runner = Runner(access, [stages.BY_NAME["traces"]], count=1)

    def coverage():
        runner.catch_up(range(41), lambda done, total: None)
        return api.get("internal-transactions")["coverage"]["status"]

    assert coverage() == "unavailable"
    node.behave()
    assert coverage() == "unavailable"
    monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic: now() + 601)
    assert coverage() == "complete"


def test_a_stand_by_without_traces_does_not_make_them_unavailable(sqlite, new_node, api):
    able, unable, slips = new_node(1), new_node(1), [refusal(-32603, "internal error")]
    without_traces(unable, refusal(-32601, "the method does not exist"))
    able.edit = lambda method, params, result: slips.pop()() if method == BY_HASH and slips else result
    backfill_all(able, "--rpc", unable.url, "--workers", 1)
    assert (slips, api.get("internal-transactions")["coverage"]["status"]) == ([], "complete")


def test_a_gateway_that_forbids_trace_methods(sqlite, node, api):
    node.intercept = lambda request: "trace" in json.dumps(request) and (403, b"<h1>Forbidden</h1>")
    backfill_all(node)
    assert api.chain()["stages"]["traces"]["unavailable"] == [[0, 40]]
    assert sum("trace" in json.dumps(request) for request in node.requests) < 20


def test_a_vague_error_does_not_take_away_a_method_that_has_worked(sqlite, node, api):
    def edit(method, params, result):
        if method == BY_HASH and len(node.calls(BY_HASH)) > 20 and slips:
            raise Refusal(slips.pop(), "resource not found")
        return result

    node.edit, slips = edit, [-32001]
    backfill_all(node, "--workers", 1)
    assert (slips, node.calls("debug_traceBlockByNumber"), api.chain()["stages"]["traces"]["unavailable"]) == (
        [],
        [],
        [],
    )


def test_traces_that_are_late_or_of_another_block_are_asked_for_again(sqlite, new_database, node, new_node):
    backfill_all(node)
    expected, fork = contents(), new_node(seed=9).chain
    slips = [lambda result: [], lambda result: fork.entry(1)["calls"], lambda result: None]
    node.edit = lambda method, params, result: slips.pop()(result) if method == BY_HASH and slips else result
    new_database()
    backfill_all(node)
    assert contents() == expected


def test_a_reorg_between_a_block_and_its_traces(database, new_database, node):
    backfill(node)
    pending = [(10, 10)]
    node.intercept = lambda request: "trace" in json.dumps(request) and pending and node.reorg(*pending.pop())
    backfill_all(node)
    after = contents()
    new_database()
    backfill_all(node)
    assert (pending, after) == ([], contents())


def test_one_chain_keeps_one_format(sqlite, node, api):
    backfill_all(node, "--to", 20)
    Chain.objects.update(trace_style="trace")
    backfill_all(node)
    assert api.chain()["stages"]["traces"]["unavailable"] == [[21, 40]]
