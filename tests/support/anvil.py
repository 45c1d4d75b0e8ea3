"""Foundry's anvil: a real node."""

import json
import shutil

import pytest
from web3 import Web3

from tests.support.processes import ROOT


def foundry(tool, folder):
    installed = ROOT.glob(f".cache/{folder}/node_modules/@foundry-rs/{tool}-*/bin/{tool}")
    if not (program := next(installed, None) or shutil.which(tool)):
        pytest.skip(f"needs {tool}: npm install --prefix .cache/{folder} @foundry-rs/{tool}")
    return program


class Anvil:
    def __init__(self, spawn):
        self.process = spawn(foundry("anvil", "anvil"), "--chain-id", 138, "--port", 0)
        address = self.process.says(r"Listening on (\S+)\n")[1]
        self.url, self.ws_url = f"http://{address}", f"ws://{address}"
        self.web3 = Web3(Web3.HTTPProvider(self.url))
        self.accounts = self.web3.eth.accounts
        self.compiled = json.loads((ROOT / "tests/contracts/compiled.json").read_text())

    def rpc(self, method, *params):
        reply = self.web3.provider.make_request(method, list(params))
        assert "result" in reply, reply
        return reply["result"]

    def send(self, call, sender=0, **fields):
        sent = call.transact({"from": self.accounts[sender], "gas": 3_000_000} | fields)
        return self.web3.eth.wait_for_transaction_receipt(sent, poll_latency=0.005)

    def deploy(self, name, *arguments):
        contract = self.web3.eth.contract(**self.compiled[name])
        return contract(self.send(contract.constructor(*arguments))["contractAddress"])

    def entries(self):
        for number in map(hex, range(self.web3.eth.block_number + 1)):
            yield self.rpc("eth_getBlockByNumber", number, True), self.rpc("eth_getBlockReceipts", number)

    def hashes(self):
        return [block["hash"] for block, _ in self.entries()]
