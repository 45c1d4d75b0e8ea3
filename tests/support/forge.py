"""Builds valid blocks with chosen contents, from other people's libraries alone."""

import rlp
from eth_account import Account
from eth_utils import keccak
from trie import HexaryTrie

SENDER = Account.from_key(keccak(b"forge"))
TOKEN, ALICE, BOB = ("0x" + digit * 40 for digit in "1ab")


def hexed(data):
    return "0x" + bytes(data).hex()


def raw(text):
    return bytes.fromhex(text[2:])


def word(value):
    return f"0x{int(value, 16) if isinstance(value, str) else value:064x}"


def topic(signature):
    return hexed(keccak(text=signature))


def log(*topics, data=(), address=TOKEN):
    data = data if isinstance(data, str) else "0x" + "".join(word(value)[2:] for value in data)
    return {"address": address, "topics": [word(value) for value in topics], "data": data}


def root(values):
    trie = HexaryTrie({})
    for index, value in enumerate(values):
        trie[rlp.encode(index)] = value
    return trie.root_hash


def _bloom(logs):
    bits = 0
    for item in (item for log in logs for item in (log["address"], *log["topics"])):
        digest = keccak(raw(item))
        for at in (0, 2, 4):
            bits |= 1 << int.from_bytes(digest[at : at + 2]) % 2048
    return bits.to_bytes(256)


def block(transactions=(), *, parent=None, withdrawals=(), extra_data=b"", chain_id=138):
    """Each transaction is a dict of the fields that differ from a plain one, and its "logs"."""
    number = int(parent["block"]["number"], 16) + 1 if parent else 0
    txs, receipts, encoded_txs, encoded_receipts, every_log = [], [], [], [], []
    for index, given in enumerate(transactions):
        fields = {
            "nonce": number * 1000 + index,
            "gas": 21000,
            "gasPrice": 1,
            "to": raw(TOKEN),
            "value": 0,
            "data": b"",
        }
        fields |= {name: value for name, value in given.items() if name != "logs"}
        signed, logs, spent = (
            SENDER.sign_transaction(fields | {"chainId": chain_id}),
            given.get("logs", []),
            21000 * (index + 1),
        )
        numbers = {name: hex(fields[name]) for name in ("nonce", "gas", "gasPrice", "value")}
        txs.append(
            numbers
            | {"hash": hexed(signed.hash), "from": SENDER.address.lower(), "to": hexed(fields["to"]), "type": "0x0"}
            | {"input": hexed(fields["data"]), "v": hex(signed.v), "r": hex(signed.r), "s": hex(signed.s)}
        )
        receipts.append(
            {
                "transactionHash": hexed(signed.hash),
                "status": "0x1",
                "gasUsed": hex(21000),
                "cumulativeGasUsed": hex(spent),
            }
            | {"logs": [log | {"logIndex": hex(at)} for at, log in enumerate(logs, len(every_log))]}
            | {"logsBloom": hexed(_bloom(logs))}
        )
        every_log += logs
        encoded_txs.append(bytes(signed.raw_transaction))
        items = [[raw(log["address"]), list(map(raw, log["topics"])), raw(log["data"])] for log in logs]
        encoded_receipts.append(rlp.encode([1, spent, _bloom(logs), items]))
    header = {
        "parentHash": raw(parent["block"]["hash"]) if parent else bytes(32),
        "sha3Uncles": keccak(rlp.encode([])),
        "miner": raw(BOB),
        "stateRoot": bytes(32),
        "transactionsRoot": root(encoded_txs),
        "receiptsRoot": root(encoded_receipts),
        "logsBloom": _bloom(every_log),
        "difficulty": 0,
        "number": number,
        "gasLimit": 2**64 - 1,
        "gasUsed": 21000 * len(txs),
        "timestamp": 1_700_000_000 + number,
        "extraData": extra_data,
        "mixHash": bytes(32),
        "nonce": bytes(8),
        "baseFeePerGas": 0,
        "withdrawalsRoot": root([rlp.encode([n, n, raw(ALICE), n]) for n in withdrawals]),
    }
    made = {name: hex(value) if isinstance(value, int) else hexed(value) for name, value in header.items()}
    made |= {"hash": hexed(keccak(rlp.encode(list(header.values())))), "transactions": txs, "uncles": []}
    made["withdrawals"] = [
        {"index": hex(n), "validatorIndex": hex(n), "address": ALICE, "amount": hex(n)} for n in withdrawals
    ]
    return {"block": made, "receipts": [receipt | {"blockHash": made["hash"]} for receipt in receipts]}


def with_proxy(node, proxy, implementation):
    """Has the node give that EIP-1967 slot."""
    result = node.result

    def with_storage(method, params):
        if method == "eth_getStorageAt":
            is_proxy = params[0] == hexed(proxy) and params[1].startswith("0x3608")
            return word(hexed(implementation) if is_proxy else 0)
        return result(method, params)

    node.result = with_storage
    return node
