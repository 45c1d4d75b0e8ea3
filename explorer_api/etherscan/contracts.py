"""The contract module. It has ABIs and creations, and no source code."""

import json

from explorer_api import queries
from explorer_api.coverage import EVERYTHING, coverage
from explorer_api.etherscan.base import NO_DATA, Failure, Query, action, listed, texts
from explorer_api.presenters import Json
from indexer import registry
from indexer.evm import traces
from indexer.models import ContractAbi, CreatedContract, Trace, Transaction
from indexer.stages.traces import Traces

_UNVERIFIED = "Contract source code not verified"
_MOST_CONTRACTS = 5


def _registered(query: Query) -> ContractAbi | None:
    return query.chain.abis.filter(address=query.address()).order_by("version").last()


@action("contract")
def getabi(query: Query) -> str:
    if not (found := _registered(query)):
        raise Failure(_UNVERIFIED)
    return json.dumps(found.abi, separators=(",", ":"))


@action("contract")
def getsourcecode(query: Query) -> list[Json]:
    found, address = _registered(query), query.address()
    # A beacon stands between a proxy and its code.
    code = next(
        (link.target for link in registry.links_from(query.chain, [address])[address] if link.kind != "beacon"), None
    )
    return [
        texts(
            SourceCode=None,
            ABI=json.dumps(found.abi, separators=(",", ":")) if found else _UNVERIFIED,
            ContractName=found and found.name,
            CompilerVersion=None,
            OptimizationUsed=0 if found else None,
            Runs=0 if found else None,
            ConstructorArguments=None,
            EVMVersion="Default",
            Library=None,
            LicenseType="Unknown",
            Proxy=bool(code),
            Implementation=code,
            SwarmSource=None,
        )
    ]


@action("contract")
def getcontractcreation(query: Query) -> list[Json]:
    made = {a: queries.creation(query.chain, a) for a in query.addresses("contractaddresses", _MOST_CONTRACTS)}
    if not all(made.values()):
        query.coverage = coverage(query.chain, Traces.name, EVERYTHING)
    return listed([_creation(address, row) for address, row in made.items() if row], NO_DATA)


def _creation(address: bytes, row: Transaction | CreatedContract) -> Json:
    if isinstance(row, Transaction):
        sent, factory, code = row, None, row.input
    else:
        sent, factory = row.transaction, row.creator
        frames = traces.unpack(Trace.objects.get(pk=sent.pk).frames)
        code = frames[traces.trace_addresses(frames).index(list(map(int, row.trace_address.split(","))))].input
    return texts(
        contractAddress=address,
        contractCreator=sent.sender,
        txHash=sent.hash,
        blockNumber=sent.block_number,
        timestamp=sent.block.timestamp,
        contractFactory=factory,
        creationBytecode=code,
    )


@action("contract", "verifysourcecode", "checkverifystatus", "verifyproxycontract", "checkproxyverification")
def verification(query: Query) -> None:
    raise Failure("Error! This server does not verify contracts. Its operator can register an ABI with: xchain abi add")
