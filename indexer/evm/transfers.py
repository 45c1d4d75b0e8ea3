"""Finds token transfers in logs. Each log is judged by its own shape; one that fits no standard yields none."""

from indexer.evm.hashes import keccak
from indexer.evm.records import Log

TRANSFER = keccak(b"Transfer(address,address,uint256)")
TRANSFER_SINGLE = keccak(b"TransferSingle(address,address,address,uint256,uint256)")
TRANSFER_BATCH = keccak(b"TransferBatch(address,address,address,uint256[],uint256[])")
TRANSFER_EVENTS = frozenset((TRANSFER, TRANSFER_SINGLE, TRANSFER_BATCH))
DEPOSIT = keccak(b"Deposit(address,uint256)")
WITHDRAWAL = keccak(b"Withdrawal(address,uint256)")

NOBODY = bytes(20)  # mints come from it, and burns go to it
ERC20, ERC721, ERC1155 = 20, 721, 1155

# Position in its batch, standard, token, sender, recipient, value, token id, operator.
Transfer = tuple[int, int, bytes, bytes, bytes, int, int | None, bytes | None]


def transfers_in(log: Log) -> list[Transfer]:
    topics, data = log.topics, log.data
    if len(topics) < 3:
        return []
    if topics[0] == TRANSFER:
        if len(topics) == 3 and len(data) == 32:
            return [(0, ERC20, log.address, topics[1][12:], topics[2][12:], int.from_bytes(data), None, None)]
        if len(topics) == 4 and not data:
            return [(0, ERC721, log.address, topics[1][12:], topics[2][12:], 1, int.from_bytes(topics[3]), None)]
    elif len(topics) == 4:
        operator, sender, recipient = (topic[12:] for topic in topics[1:])
        return [
            (position, ERC1155, log.address, sender, recipient, value, token_id, operator)
            for position, (token_id, value) in enumerate(_ids_and_values(topics[0], data))
        ]
    return []


def _ids_and_values(event: bytes, data: bytes) -> list[tuple[int, int]]:
    if event == TRANSFER_SINGLE and len(data) == 64:
        return [(_word(data, 0), _word(data, 32))]
    if event == TRANSFER_BATCH and len(data) >= 64:
        ids, values = _array(data, _word(data, 0)), _array(data, _word(data, 32))
        if len(ids) == len(values):
            return list(zip(ids, values, strict=True))
    return []


def _word(data: bytes, at: int) -> int:
    return int.from_bytes(data[at : at + 32])


def _array(data: bytes, at: int) -> list[int]:
    end = at + 32 + 32 * _word(data, at)
    return [_word(data, item) for item in range(at + 32, end, 32)] if end <= len(data) else []
