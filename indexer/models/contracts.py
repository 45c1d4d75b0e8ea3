"""ABIs, signatures, proxies, and what they decode."""

from django.db import models

from indexer.models.blocks import BlockRow
from indexer.models.chains import Chain
from indexer.models.tokens import Probed
from xchain.core.fields import BytesField, JsonTextField, KeyedIndex


class ContractAbi(models.Model):
    """One version of a contract's ABI. The latest is used."""

    class Source(models.TextChoices):
        VERIFICATION = "verification"
        SOURCIFY = "sourcify"
        PUBLIC = "public"

    chain = models.ForeignKey(Chain, models.CASCADE, related_name="abis", db_index=False)
    address = BytesField()
    version = models.IntegerField()
    name = models.TextField()
    source = models.CharField(max_length=16, choices=Source)
    verified = models.BooleanField(help_text="Someone has matched it to the contract's code.")
    abi = JsonTextField()
    added_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        verbose_name = "contract ABI"
        constraints = [models.UniqueConstraint(fields=["chain", "address", "version"], name="abi_version")]

    def __str__(self) -> str:
        return f"version {self.version} of 0x{self.address.hex()}"


class Signature(models.Model):
    """For all chains. A selector of 4 bytes is a function's or an error's; one of 32 is an event's."""

    selector = BytesField()
    text = models.TextField()
    source = models.CharField(max_length=16)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["selector", "text"], name="signature_once")]

    def __str__(self) -> str:
        return self.text


class Contract(Probed):
    """An address that was called or that logged, and was checked for being a proxy."""

    has_code = models.BooleanField()

    class Meta:
        indexes = [models.Index(fields=["chain", "read_at"], name="contract_read_at")]


class ProxyLink(models.Model):
    """From a proxy to its implementation or beacon, or from a beacon to its implementation."""

    chain = models.ForeignKey(Chain, models.CASCADE, related_name="links", db_index=False)
    proxy = BytesField()
    target = BytesField()
    kind = models.CharField(max_length=16)
    block = models.BigIntegerField(help_text="A block at which it held.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["chain", "proxy", "target", "block"], name="link_once")]
        indexes = [
            models.Index(fields=["chain", "target"], name="link_target"),
            models.Index(fields=["chain", "block"], name="link_block"),
        ]

    def __str__(self) -> str:
        return f"0x{self.proxy.hex()} to 0x{self.target.hex()}"


class Redecode(models.Model):
    """A contract whose stored decodings, from `next_block` on, predate its present ABI."""

    chain = models.ForeignKey(Chain, models.CASCADE, related_name="redecodes", db_index=False)
    address = BytesField()
    next_block = models.BigIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["chain", "address"], name="redecode_once")]

    def __str__(self) -> str:
        return f"0x{self.address.hex()} from block {self.next_block}"


class Lookup(models.Model):
    """A question that an outside service has answered, with a result or without."""

    question = models.CharField(primary_key=True, max_length=200)
    asked_at = models.DateTimeField(auto_now=True)

    def __str__(self) -> str:
        return self.question


class _Decoding(BlockRow):
    address = BytesField()
    name = models.TextField()
    arguments = models.JSONField()

    class Meta:
        abstract = True


class DecodedEvent(_Decoding):
    """Of the log that has the same key."""

    class Meta:
        indexes = [KeyedIndex(fields=["address"], name="event_address")]


class DecodedCall(_Decoding):
    """Of the transaction that has the same key."""

    class Meta:
        indexes = [KeyedIndex(fields=["address"], name="call_address")]


class Term(models.Model):
    """Finds a decoding by its name or by an argument's value (see `abi.terms`)."""

    pk = models.CompositePrimaryKey("key", "term")
    key = models.BigIntegerField()
    term = models.BigIntegerField()

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return f"term {self.term} of row {self.key}"


class EventTerm(Term):
    class Meta:
        indexes = [models.Index(fields=["term", "key"], name="event_term")]


class CallTerm(Term):
    class Meta:
        indexes = [models.Index(fields=["term", "key"], name="call_term")]
