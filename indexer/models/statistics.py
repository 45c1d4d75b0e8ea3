"""Rollups by minute, hour and day. Rows are loaded as tuples, so the order of fields must match `indexer.rollups`."""

from django.db import models

from indexer.models.blocks import LINK
from indexer.models.chains import Chain
from xchain.core.fields import BytesField, Uint256Field

MINUTE, HOUR, DAY = 60, 3600, 86_400
PERIODS = {"minute": MINUTE, "hour": HOUR, "day": DAY}

# A minute has few enough events to sort when asked. All counts are above 0: that term keeps planners from taking the
# ranking index for queries that do not spell it out.
RANKED = ~models.Q(period=MINUTE) & models.Q(logs__gt=0)


class OfBucket(models.Model):
    """A row about one minute, hour or day. Every unique index must hold `start`, by which TimescaleDB partitions."""

    chain = models.ForeignKey(Chain, **LINK)
    period = models.IntegerField(help_text="The bucket's length in seconds.")
    start = models.BigIntegerField(help_text="Unix time.")

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return f"{self._meta.verbose_name} of the {self.period} seconds from {self.start}"


class Rollup(OfBucket):
    """A bucket that has blocks. Means are kept as a sum and a count, so that parts can be added."""

    pk = models.CompositePrimaryKey("chain", "period", "start")
    active_addresses = models.BigIntegerField()
    first_block = models.BigIntegerField()
    last_block = models.BigIntegerField()
    blocks = models.BigIntegerField()
    transactions = models.BigIntegerField()
    logs = models.BigIntegerField()
    gas_used = Uint256Field()
    gas_limit = Uint256Field()
    base_fee_sum = Uint256Field()
    base_fee_count = models.BigIntegerField()
    gas_price_sum = Uint256Field()
    gas_price_count = models.BigIntegerField()
    block_time_sum = Uint256Field()
    block_time_count = models.BigIntegerField()
    gas_price_min = Uint256Field(null=True)
    gas_price_max = Uint256Field(null=True)

    class Meta:
        indexes = [models.Index(fields=["chain", "last_block"], name="rollup_last_block")]


class ActiveAddress(OfBucket):
    """An address that sent or was sent a transaction in an hour or a day. A minute's are counted afresh."""

    pk = models.CompositePrimaryKey("chain", "period", "start", "address")
    address = BytesField()
    first_block = models.BigIntegerField(help_text="Reorgs take blocks from the top, so it stays while this one does.")


class EventCount(OfBucket):
    pk = models.CompositePrimaryKey("chain", "period", "start", "address", "topic0")
    address = BytesField()
    topic0 = BytesField(help_text="Empty for logs without topics.")
    logs = models.BigIntegerField()

    class Meta:
        indexes = [
            models.Index(
                fields=["chain", "period", "start", "-logs", "address", "topic0"], name="event_rank", condition=RANKED
            )
        ]
