"""Other people's Etherscan clients."""

import json
import shutil

import pytest

from tests.clients.asking import ON_SQLITE
from tests.support.anvil import foundry
from tests.support.processes import ROOT, Process


@ON_SQLITE
def test_cast_reads_an_abi_and_a_creation(served, tmp_path):
    url = f"{served.url}/chains/138/api"
    (tmp_path / "foundry.toml").write_text(f'[etherscan]\nxchain = {{ key = "sesame", chain = 138, url = "{url}" }}\n')

    def cast(*arguments):
        process = Process((foundry("cast", "clients"), *arguments), tmp_path, {"HOME": str(tmp_path)}).finish()
        return process.returncode, process.output

    code, interface = cast("interface", served.coin, "--chain", 138)
    assert (code, "interface Coin" in interface, "function mint(address to, uint256 value)" in interface) == (
        0,
        True,
        True,
    ), interface
    created = cast("creation-code", served.coin, "--rpc-url", served.anvil.url)
    assert created == (0, served.entries[1][0]["transactions"][0]["input"] + "\n")
    explorer = ("--chain", 138, "--explorer-api-url", url, "--explorer-url", served.url, "--etherscan-api-key")
    assert "not verified" in cast("source", served.cards, *explorer, "sesame")[1]
    assert "invalid api key" in cast("source", served.cards, *explorer, "wrong")[1].lower()


@ON_SQLITE
def test_ethers_gets_from_it_what_it_gets_from_the_node(served):
    if not (shutil.which("node") and (ROOT / ".cache/clients/node_modules/ethers").exists()):
        pytest.skip("needs ethers: npm install --prefix .cache/clients ethers")
    script = (ROOT / "tests/support/ethers_client.mjs", ROOT / ".cache/clients", served.url, served.anvil.url)
    process = served.spawn("node", *script, served.coin, served.alice, served.paid).finish()
    assert process.returncode == 0, process.output
    answers = json.loads(process.output)
    assert answers["ours"] == answers["nodes"]
    assert (answers["ours"]["coins"], answers["ours"]["reason"]) == (str(2**200 - 5), "balance too low")
    assert (len(answers["history"]), answers["nothing"]) == (13, [[], [], None])
    assert "does not send transactions" in answers["refusal"]
