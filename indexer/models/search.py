"""What the database remembers about the search engine."""

from django.db import models

from indexer.models.chains import Chain
from xchain.core.fields import BytesField


class SearchIndex(models.Model):
    """The engine's index that the search stage's progress is about."""

    chain = models.OneToOneField(Chain, models.CASCADE, primary_key=True, related_name="+")
    name = models.CharField(max_length=255)
    orphans_from = models.BigIntegerField(null=True, help_text="Documents from this block on are yet to be deleted.")

    def __str__(self) -> str:
        return self.name


class Resend(models.Model):
    """A contract whose documents, from `next_block` on, predate its present ABI."""

    chain = models.ForeignKey(Chain, models.CASCADE, related_name="resends")
    address = BytesField(db_index=True)
    next_block = models.BigIntegerField(default=0)

    def __str__(self) -> str:
        return f"documents of 0x{self.address.hex()} from block {self.next_block}"
