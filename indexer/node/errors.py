"""What goes wrong with nodes. They word the same trouble in many ways, so codes and text are both read."""

import re

from xchain.core.errors import XchainError

_SLOW_DOWN = re.compile(r"rate.?limit|\brate\b|capacity|too many requests|per second|quota|request count", re.I)
_TOO_MUCH = re.compile(r"batch|too large|too big|size.* (limit|exceed)|timeout|timed out", re.I)
_NO_METHOD = re.compile(
    r"method.*(not (found|exist|available|enabled|supported|allowed)|disabled)|unsupported|\b(plan|tier)\b", re.I
)
_NO_HISTORY = re.compile(
    r"prun|historical|missing trie|state.* (unavailable|not available)|(header|block) not found", re.I
)
_FAILED_IN_EVM = re.compile(
    r"revert|opcode|out ?of ?gas|vm (execution )?error|jump|stack (und|ov)erflow|exceptional", re.I
)


class NodeError(XchainError):
    """A request as a whole got no usable answer."""


class Unusable(NodeError):
    """Nothing that speaks JSON-RPC is there, or it will not let us in."""


class Forbidden(Unusable):
    """A gateway turned the request away, as some do for methods that they do not pass on."""


class Throttled(NodeError):
    """The node asks us to slow down."""


class TooMuch(NodeError):
    """The request or its reply was too large, or took too long."""


class WrongChain(NodeError):
    """The URL serves another chain than the one indexed from it."""


class RpcError(NodeError):
    """The node answered one call with an error."""

    def __init__(self, code: int, message: str, node: str) -> None:
        super().__init__(code, message, node)
        self.code, self.message, self.node = code, message, node

    def __str__(self) -> str:
        return f"{self.node} answered with error {self.code}: {self.message}"

    @property
    def asks_to_slow_down(self) -> bool:
        if self.failed_in_evm:
            return False
        # -32005 means "slow down" on Infura, and "send less at once" on Besu and Nethermind.
        if self.code in (429, -32007, -32009) or _SLOW_DOWN.search(self.message):
            return True
        return self.code == -32005 and not self.asks_for_less

    @property
    def asks_for_less(self) -> bool:
        return not self.failed_in_evm and (self.code in (-32002, -32003) or bool(_TOO_MUCH.search(self.message)))

    @property
    def lacks_method(self) -> bool:
        known = self.code in (-32601, -32604, -32600, -32001, -32004) or _NO_METHOD.search(self.message)
        return bool(known) and not self.asks_for_less and not self.asks_to_slow_down

    @property
    def lacks_history(self) -> bool:
        return self.code == 4444 or bool(_NO_HISTORY.search(self.message))

    @property
    def failed_in_evm(self) -> bool:
        """A call reverted or halted. The contract chose the rest of the message, so it means nothing."""
        return self.code == 3 or bool(_FAILED_IN_EVM.search(self.message))
