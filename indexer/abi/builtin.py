"""What decodes with nothing registered."""

from functools import cache

from indexer.abi.types import Fragment, from_text

# Fixed by standards, names included.
_STANDARD = """
event Transfer(address indexed from, address indexed to, uint256 value)
event Transfer(address indexed from, address indexed to, uint256 indexed tokenId)
event Approval(address indexed owner, address indexed spender, uint256 value)
event Approval(address indexed owner, address indexed approved, uint256 indexed tokenId)
event ApprovalForAll(address indexed owner, address indexed operator, bool approved)
event TransferSingle(address indexed operator, address indexed from, address indexed to, uint256 id, uint256 value)
event TransferBatch(address indexed operator,address indexed from,address indexed to,uint256[] ids,uint256[] values)
event URI(string value, uint256 indexed id)
event Upgraded(address indexed implementation)
event BeaconUpgraded(address indexed beacon)
event AdminChanged(address previousAdmin, address newAdmin)
event OwnershipTransferred(address indexed previousOwner, address indexed newOwner)
error Error(string message)
error Panic(uint256 code)
"""

_COMMON = """
transfer(address,uint256)
transferFrom(address,address,uint256)
approve(address,uint256)
increaseAllowance(address,uint256)
decreaseAllowance(address,uint256)
permit(address,address,uint256,uint256,uint8,bytes32,bytes32)
balanceOf(address)
balanceOf(address,uint256)
allowance(address,address)
totalSupply()
name()
symbol()
decimals()
owner()
ownerOf(uint256)
supportsInterface(bytes4)
mint(address,uint256)
burn(uint256)
burnFrom(address,uint256)
deposit()
withdraw(uint256)
deposit(uint256,address)
withdraw(uint256,address,address)
redeem(uint256,address,address)
safeTransferFrom(address,address,uint256)
safeTransferFrom(address,address,uint256,bytes)
safeTransferFrom(address,address,uint256,uint256,bytes)
safeBatchTransferFrom(address,address,uint256[],uint256[],bytes)
setApprovalForAll(address,bool)
transferOwnership(address)
renounceOwnership()
grantRole(bytes32,address)
revokeRole(bytes32,address)
pause()
unpause()
upgradeTo(address)
upgradeToAndCall(address,bytes)
multicall(bytes[])
multicall(uint256,bytes[])
aggregate3((address,bool,bytes)[])
execute(bytes,bytes[],uint256)
execTransaction(address,uint256,bytes,uint8,uint256,uint256,uint256,address,address,bytes)
getReserves()
swap(uint256,uint256,address,bytes)
swap(address,bool,int256,uint160,bytes)
swapExactTokensForTokens(uint256,uint256,address[],address,uint256)
swapExactETHForTokens(uint256,address[],address,uint256)
swapExactTokensForETH(uint256,uint256,address[],address,uint256)
error ERC20InsufficientBalance(address,uint256,uint256)
error ERC20InsufficientAllowance(address,uint256,uint256)
error ERC721NonexistentToken(uint256)
error OwnableUnauthorizedAccount(address)
error AccessControlUnauthorizedAccount(address,bytes32)
error EnforcedPause()
event Deposit(address indexed,uint256)
event Withdrawal(address indexed,uint256)
event Sync(uint112,uint112)
event Swap(address indexed,uint256,uint256,uint256,uint256,address indexed)
event Swap(address indexed,address indexed,int256,int256,uint160,uint128,int24)
event Mint(address indexed,uint256,uint256)
event Burn(address indexed,uint256,uint256,address indexed)
event Paused(address)
event Unpaused(address)
event Initialized(uint8)
event Initialized(uint64)
event RoleGranted(bytes32 indexed,address indexed,address indexed)
event RoleRevoked(bytes32 indexed,address indexed,address indexed)
"""


def _by_selector(lines: str) -> dict[bytes, list[Fragment]]:
    found: dict[bytes, list[Fragment]] = {}
    for fragment in map(from_text, lines.strip().splitlines()):
        found.setdefault(fragment.selector, []).append(fragment)
    return found


@cache
def standard() -> dict[bytes, list[Fragment]]:
    return _by_selector(_STANDARD)


@cache
def common() -> dict[bytes, list[Fragment]]:
    return _by_selector(_COMMON)
