"""Why one block could not be indexed."""

from xchain.core.errors import XchainError


class BlockError(XchainError):
    """The cause alone: whoever reports it adds the chain and the block."""


class NotReady(BlockError):
    """The node does not have all of the block, and may later."""


class Invalid(BlockError):
    """The node's answer is malformed or fails a check."""
