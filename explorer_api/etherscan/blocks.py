"""The block, transaction and gastracker modules."""

from collections import Counter
from collections.abc import Sequence

from explorer_api import queries
from explorer_api.coverage import EVERYTHING, coverage
from explorer_api.etherscan.base import Failure, Query, action, listed, texts
from explorer_api.presenters import Json
from explorer_api.views import blocks, traces
from indexer.evm.profiles import Profile
from indexer.models import CORE, Block

_MINED_ROWS, _MOST_MINED = 20, 1000  # each needs all its transactions read
_RECENT_BLOCKS = 5
_PERCENTILES = {"SafeGasPrice": 25, "ProposeGasPrice": 50, "FastGasPrice": 90}


@action("transaction")
def getstatus(query: Query) -> Json:
    found = blocks.find_transaction(query.chain, query.word("txhash"))
    frames = traces.trace(query.chain, found.hash)["results"] if found.success is not True else None
    top = frames[0] if frames else {}
    if found.success is None and not top:
        raise Failure("Error! The receipt has no status, and the transaction has no trace")
    failed = not top["success"] if found.success is None else not found.success
    return texts(isError=failed, errDescription=top.get("revert_reason") or top.get("error"))


@action("transaction")
def gettxreceiptstatus(query: Query) -> Json:
    """Empty before Byzantium, and for a transaction that is not in a block yet: clients poll this."""
    found = queries.transaction(query.chain, query.word("txhash"))
    query.coverage = coverage(query.chain, CORE, found.block_number if found else EVERYTHING)
    return texts(status=found and found.success)


@action("block")
def getblocknobytime(query: Query) -> str:
    query.coverage = coverage(query.chain, CORE, EVERYTHING)
    number = queries.block_at(query.chain, query.number("timestamp"), query.choice("closest", "before", "after"))
    if number is None:
        raise Failure("Error! No closest block found")
    return str(number)


def _rewards(query: Query, mined: Sequence[Block]) -> list[int]:
    if any(block.uncles or (block.difficulty or 0) > 2 for block in mined):
        raise Failure("Error! The rewards of proof-of-work blocks are not indexed")
    paid: Counter[int] = Counter()  # here, since SQLite cannot add such numbers
    for number, gas, tip in queries.tips(query.chain, mined):
        paid[number] += gas * tip
    return [paid[block.number] for block in mined]


@action("block")
def getblockreward(query: Query) -> Json:
    if not (block := queries.block(query.chain, query.block("blockno"))):
        raise blocks.absent(query.chain, "block")
    reward = _rewards(query, [block])[0]
    about = texts(blockNumber=block.number, timeStamp=block.timestamp, blockMiner=block.miner, blockReward=reward)
    return about | {"uncles": [], "uncleInclusionReward": "0"}


@action("account")
def getminedblocks(query: Query) -> list[Json]:
    if query.choice("blocktype", "blocks", "uncles") == "uncles":
        raise Failure("Error! Uncles are not indexed")
    if query.paging()[1] > _MOST_MINED:
        raise Failure(f"Error! Maximum offset is {_MOST_MINED}")
    mined = query.rows(queries.blocks(), order="desc", size=_MINED_ROWS, address=query.address())
    rewards = zip(mined, _rewards(query, mined), strict=True)
    return listed([texts(blockNumber=b.number, timeStamp=b.timestamp, blockReward=reward) for b, reward in rewards])


@action("gastracker")
def gasoracle(query: Query) -> Json:
    """The next base fee, plus percentiles of the tips in the latest blocks."""
    chain = query.chain
    recent, _ = queries.page(queries.blocks(), chain, limit=_RECENT_BLOCKS, order="desc")
    if not recent:
        raise Failure("Error! No block is indexed yet")
    query.coverage = coverage(chain, CORE, range(recent[-1].number, EVERYTHING.stop))
    busy = [block for block in recent if block.transaction_count] or queries.latest_busy_block(chain)
    tips = sorted(tip for _, _, tip in queries.tips(chain, busy)) or [0]
    base = _next_base_fee(recent[0]) if chain.profile == Profile.ETHEREUM.value else recent[0].base_fee_per_gas or 0
    return texts(
        LastBlock=recent[0].number,
        **{name: _gwei(base + tips[len(tips) * rank // 100]) for name, rank in _PERCENTILES.items()},
        suggestBaseFee=_gwei(base),
        gasUsedRatio=",".join(
            f"{(b.gas_used or 0) / (b.gas_limit or 1):.15f}".rstrip("0").rstrip(".") for b in recent[::-1]
        ),
    )


def _next_base_fee(block: Block) -> int:
    """By EIP-1559."""
    base, used, target = block.base_fee_per_gas or 0, block.gas_used or 0, (block.gas_limit or 0) // 2
    if not base or not target:
        return base
    change = base * abs(used - target) // target // 8
    return base + max(change, 1) if used > target else base - change


def _gwei(wei: int) -> str:
    return f"{wei // 10**9}.{wei % 10**9:09}".rstrip("0").rstrip(".")
