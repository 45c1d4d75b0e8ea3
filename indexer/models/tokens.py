"""Tokens and who holds them."""

from hashlib import blake2b

from django.db import models

from indexer.models.blocks import LINK, BlockRow, TokenTransfer
from indexer.models.chains import Chain
from xchain.core.fields import BytesField, KeyedIndex, Uint256Field


class Probed(models.Model):
    """An address that the node has been asked about."""

    key = BytesField(primary_key=True)  # Chain.address_key
    chain = models.ForeignKey(Chain, **LINK)
    address = BytesField()
    first_block = models.BigIntegerField(help_text="Where it was first seen.")
    read_at = models.BigIntegerField(null=True, help_text="The block whose state was read; empty after its reorg.")

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return f"0x{self.address.hex()}"


class Token(Probed):
    standard = models.SmallIntegerField(null=True, choices=TokenTransfer.STANDARDS, help_text="Empty: no token.")
    wraps_ether = models.BooleanField(help_text="Its Deposit and Withdrawal events change balances.")
    unindexed_ids = models.BooleanField(help_text="An early ERC-721, whose transfers look like ERC-20's.")
    name = models.TextField(null=True)  # noqa: DJ001 (unknown is not empty)
    symbol = models.TextField(null=True)  # noqa: DJ001
    decimals = models.SmallIntegerField(null=True)
    total_supply = Uint256Field(null=True)

    class Meta:
        indexes = [models.Index(fields=["chain", "read_at"], name="token_read_at")]


def account_key(ordinal: int, token: bytes, holder: bytes, token_id: int | None) -> bytes:
    """Stands for a holder's balance of a token or of one id. Without a holder, for the ownership of an ERC-721 id."""
    named = token + holder if token_id is None else token + holder + token_id.to_bytes(32)
    return bytes([ordinal]) + blake2b(named, digest_size=16).digest()


class Holding(models.Model):
    """The present state of one account."""

    account = BytesField(primary_key=True)
    standard = models.SmallIntegerField(choices=TokenTransfer.STANDARDS)
    token = BytesField()
    token_id = Uint256Field(null=True)
    holder = BytesField()
    balance = Uint256Field(null=True, help_text="Empty where transfers cannot tell.")
    changed = models.BigIntegerField(help_text="The key of its latest balance change.")

    class Meta:
        indexes = [
            models.Index(fields=["token", "balance", "account"], name="holding_token"),
            models.Index(fields=["holder", "account"], name="holding_holder"),
            models.Index(
                fields=["token", "token_id", "balance", "account"],
                name="holding_id",
                condition=models.Q(token_id__isnull=False),
            ),
        ]

    def __str__(self) -> str:
        return f"0x{self.holder.hex()} in 0x{self.token.hex()}"


class Tally(models.Model):
    """A count over a token's holdings."""

    key = BytesField(primary_key=True)  # stages.tallies.key
    count = models.BigIntegerField()

    def __str__(self) -> str:
        return f"{self.count} in 0x{self.key[1:21].hex()}"


class BalanceChange(BlockRow):
    """An account's state after a block."""

    previous = models.BigIntegerField(null=True, help_text="The key of the change before it.")
    account = BytesField()
    balance = Uint256Field(null=True)
    owner = BytesField(null=True, help_text="Of an ERC-721 id.")

    class Meta:
        indexes = [KeyedIndex(fields=["account"], name="change_account")]


class BalanceCorrection(BlockRow):
    """Where `balanceOf` differed from the sum. It has the key of the balance change that put it right."""

    token = BytesField()
    token_id = Uint256Field(null=True)
    holder = BytesField()
    summed = Uint256Field(null=True)
    actual = Uint256Field()

    class Meta:
        indexes = [
            KeyedIndex(fields=["token"], name="correction_token"),
            KeyedIndex(fields=["holder"], name="correction_holder"),
        ]
