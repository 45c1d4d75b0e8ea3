"""What happened inside transactions."""

from django.db import models

from indexer.evm.traces import KINDS
from indexer.models.blocks import LINK, BlockRow, Transaction
from xchain.core.fields import BytesField, KeyedIndex, Uint256Field


class Trace(BlockRow):
    """All frames of the transaction that has the same key, packed: a row for each would cost ten times as much."""

    frames = BytesField()


class _FrameRow(BlockRow):
    transaction = models.ForeignKey(Transaction, **LINK)
    trace_address = models.TextField(help_text="Positions, separated by commas.")
    kind = models.SmallIntegerField(choices=dict(enumerate(KINDS)))

    class Meta:
        abstract = True


class InternalTransaction(_FrameRow):
    """A frame below the top that moved ether, or would have had it succeeded."""

    sender = BytesField(null=True)
    recipient = BytesField(null=True)
    value = Uint256Field(null=True)
    gas = Uint256Field(null=True)
    gas_used = Uint256Field(null=True)
    success = models.BooleanField()
    error = models.TextField(help_text="Empty if only a frame above it failed.")

    class Meta:
        indexes = [
            KeyedIndex(fields=["sender"], name="internal_sender"),
            KeyedIndex(fields=["recipient"], name="internal_recipient"),
        ]


class CreatedContract(_FrameRow):
    """A contract that another contract made."""

    creator = BytesField(null=True)
    address = BytesField()

    class Meta:
        indexes = [
            KeyedIndex(fields=["creator"], name="created_creator"),
            KeyedIndex(fields=["address"], name="created_address"),
        ]
