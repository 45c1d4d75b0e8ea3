"""Every REST route: its schema, its number of queries, and odd requests."""

import http.client
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import jsonschema
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import resolve

from explorer_api.views.base import ROUTES
from tests.clients.asking import ON_SQLITE, TRANSFER, columns, rest


def test_an_address_by_rest(served):
    summary = rest(served, f"addresses/{served.bob}")
    assert summary["ether"]["balance"] == str(int(served.anvil.rpc("eth_getBalance", served.bob, "latest"), 16))
    assert [summary[name] for name in ("nonce", "is_contract", "first_block", "last_block")] == ["2", False, 6, 14]
    coin = rest(served, f"addresses/{served.coin}")
    assert (coin["is_contract"], coin["name"], coin["token"]["symbol"], coin["creation"]["creator"]) == (
        True,
        "Coin",
        "COIN",
        served.alice,
    )
    assert rest(served, f"addresses/{served.bob}/balance?block=1")["balance"] == str(10**22)
    history = rest(served, f"addresses/{served.carol}/history?order=asc")["results"]
    assert columns(history, "type", "value", "token_id") == [
        ("token_transfer", "1", "5"), ("internal_transaction", "1", None), ("internal_transaction", "3", None)
    ]  # fmt: skip
    for token, expected in (
        (served.cards, [("5", served.carol, "1"), ("77", served.bob, "1"), (str(2**255), served.alice, "1")]),
        (served.items, [("1", served.alice, "10"), ("2", served.bob, "3"), ("2", served.alice, "17")]),
    ):
        rows, page = [], {"next": f"tokens/{token}/nfts?limit=1"}
        while page["next"]:
            rows += (page := rest(served, page["next"]))["results"]
        assert columns(rows, "token_id", "owner", "balance") == expected
    assert len(rest(served, f"token-transfers?token={served.cards}&token_id=5")["results"]) == 2


# SELECTs, with the caches of ABIs warm. Every list is asked for in one page.
QUERIES = {
    "/api/v1/chains": 2,
    "": 2,
    "reorgs": 3,
    "blocks": 3,
    "blocks?address={miner}": 3,
    "blocks/6": 2,
    "block-by-time?timestamp=4000000000": 4,
    "transactions": 4,
    "transactions?address={alice}": 4,
    "transactions?address={coin}&function=transfer&arg.to={bob}": 6,
    "transactions/{paid}": 6,
    "transactions/{ran}/trace": 5,
    "logs": 4,
    "logs?address={cards}&topic2={bob}": 5,
    "logs?address={coin}&arg.to={bob}": 5,
    "token-transfers?address={alice}": 3,
    "withdrawals": 3,
    "internal-transactions?address={carol}": 3,
    "created-contracts": 3,
    "addresses/{coin}": 7,
    "addresses/{alice}/balance": 1,
    "addresses/{alice}/history": 5,
    "addresses/{alice}/tokens": 4,
    "tokens": 3,
    "tokens/{coin}": 4,
    "tokens/{coin}/holders": 5,
    "tokens/{cards}/nfts": 4,
    "tokens/{coin}/balances/{bob}": 4,
    "tokens/{cards}/owners/5": 4,
    "balance-corrections": 3,
    "contracts": 3,
    "contracts/{coin}": 6,
    "contracts/{coin}/abi": 2,
    "signatures/0xa9059cbb": 2,
    "search?q={paid}": 7,
    "search?q=coin": 13,
    "statistics?period=minute": 3,
    "statistics/logs?address={coin}": 4,
    "statistics/events": 5,
    "account.balance&address={alice}": 1,
    "account.balancemulti&address={alice},{bob}": 1,
    "account.txlist&address={alice}": 4,
    "account.txlistinternal&address={carol}": 3,
    "account.tokentx&address={alice}": 4,
    "account.tokenbalance&address={alice}&contractaddress={coin}": 4,
    "account.addresstokenbalance&address={alice}": 4,
    "account.getminedblocks&address={miner}": 4,
    "logs.getLogs&address={cards}": 3,
    "contract.getabi&address={coin}": 2,
    "contract.getsourcecode&address={coin}": 3,
    "contract.getcontractcreation&contractaddresses={coin}": 3,
    "transaction.getstatus&txhash={failed}": 6,
    "transaction.gettxreceiptstatus&txhash={failed}": 3,
    "block.getblocknobytime&timestamp=4000000000": 3,
    "block.getblockreward&blockno=6": 3,
    "token.tokeninfo&contractaddress={coin}": 3,
    "token.tokenholderlist&contractaddress={coin}": 5,
    "token.tokenholdercount&contractaddress={coin}": 5,
    "stats.tokensupply&contractaddress={coin}": 1,
    "gastracker.gasoracle": 4,
    "proxy.eth_blockNumber": 1,
}


def test_each_endpoint_fits_its_schema_and_takes_a_fixed_number_of_queries(served, api):
    served.database.use()
    counted, reached = {}, set()
    for name in QUERIES:
        path = name.format(**vars(served), miner=served.entries[1][0]["miner"])
        path = re.sub(r"^([a-z]+)\.", r"/v2/api?module=\1&action=", path)
        assert api.get(path).get("status") != "0", name
        with CaptureQueriesContext(connection) as queries:
            body = api.get(path)
        counted[name] = sum(query["sql"].startswith(("SELECT", "(SELECT")) for query in queries)
        if not path.startswith("/v2"):
            route = resolve(urlsplit(urljoin("/api/v1/chains/138/", path)).path).func.cls.route
            jsonschema.Draft202012Validator(route.returns).validate(body)
            reached.add(route.path)
    assert counted == QUERIES | ({"search?q=coin": 15} if served.database.url else {})
    assert reached == {path for path, route in ROUTES.items() if route.post is not route}


def test_schemathesis_finds_no_failure_and_no_reply_outside_the_schema(served, tmp_path):
    real = {
        "chain_id": [138],
        "block": ["0", "6", "15"],
        "hash": [served.paid, served.failed, served.ran],
        "address": [served.coin, served.cards, served.items, served.machine, served.bob],
        "holder": [served.alice, served.bob],
        "token_id": ["2", "5"],
        "selector": [TRANSFER],
    }
    (tmp_path / "schemathesis.toml").write_text(
        "".join(f"[dictionaries.{name}]\nvalues = {json.dumps(values)}\n" for name, values in real.items())
        + "[parameters]\n"
        + "".join(f'"path.{name}" = {{ dictionary = "{name}", probability = 0.95 }}\n' for name in real)
    )
    examples = int(os.environ.get("SCHEMATHESIS_EXAMPLES", 4))
    phases = "fuzzing" if examples <= 4 else "coverage,fuzzing"
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    run = subprocess.run(
        [
            Path(sys.executable).with_name("schemathesis"), "run", f"{served.url}/api/v1/schema", f"--checks={checks}",
            "--header=Authorization: Bearer sesame", f"--phases={phases}", "--seed=1",
            "--generation-database=none",
            f"--max-examples={examples}", "--suppress-health-check=all", "--no-color",
        ],
        cwd=tmp_path, capture_output=True, text=True, check=False,
    )  # fmt: skip
    assert run.returncode == 0, run.stdout + run.stderr
    assert "Traceback" not in served.server.output


@ON_SQLITE
def test_a_large_body_is_refused_before_it_is_read(served):
    def post(path, body=None, **headers):
        link = http.client.HTTPConnection(urlsplit(served.url).netloc, timeout=10)
        link.request("POST", path, body, headers)
        reply = link.getresponse()
        return reply.status, json.load(reply).get("code")

    abi = f"/api/v1/chains/138/contracts/{served.coin}/abi"
    assert post("/v2/api", **{"content-length": str(10**12)}) == (413, "too_large")
    assert post("/v2/api", iter([b"x" * 2**20] * 4)) == (413, "too_large")
    assert post(abi, b"x" * 2**22) == (401, "not_authenticated")
    assert post(abi, **{"content-length": str(34 * 2**20)}) == (413, "too_large")
