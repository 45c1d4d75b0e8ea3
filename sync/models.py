"""What the index's own database holds for replication."""

from django.db import models

from indexer.models import Chain
from xchain.core.fields import BytesField


class Replication(models.Model):
    """A chain that is copied from sync servers, in place of being read from a node."""

    chain = models.OneToOneField(Chain, models.CASCADE, primary_key=True, related_name="+")
    sources = models.JSONField(default=list)
    anchor = models.TextField(default="", help_text="A node that is asked for block hashes.")
    pinned_number = models.BigIntegerField(null=True)
    pinned_hash = BytesField(null=True)
    dropped = models.JSONField(default=dict, help_text="For each source that was caught lying, how.")
    disputed = models.JSONField(default=dict, help_text="For each source that was outvoted, on what.")
    notes_from = models.TextField(default="", help_text="The source of what no header commits to.")

    def __str__(self) -> str:
        return f"replica of {self.chain}"

    @property
    def active(self) -> list[str]:
        return [url for url in self.sources if url not in self.dropped]


class Epoch(models.Model):
    """A Merkle root over block hashes. It counts only while the chain's hashing progress covers its blocks."""

    chain = models.ForeignKey(Chain, models.CASCADE, related_name="+", db_index=False)
    epoch = models.BigIntegerField()
    start_block = models.BigIntegerField()
    end_block = models.BigIntegerField()
    merkle_root = models.CharField(max_length=64)
    leaf_count = models.IntegerField()
    created_at = models.DateTimeField(auto_now=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["chain", "epoch"], name="epoch_once")]

    def __str__(self) -> str:
        return f"epoch {self.epoch}"
