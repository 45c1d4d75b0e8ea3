"""Chains, and how far each is indexed."""

from collections import defaultdict

from django.db import models

from indexer.evm.profiles import Profile
from indexer.evm.records import Check
from xchain.core import keys
from xchain.core.fields import BytesField, Uint256Field

CORE = "core"


class Chain(models.Model):
    ordinal = models.SmallIntegerField(primary_key=True, help_text="The top bits of its rows' keys.")
    chain_id = Uint256Field(unique=True)
    genesis_hash = BytesField(null=True)
    profile = models.CharField(max_length=16, default=Profile.ETHEREUM.value)
    rpc_urls = models.JSONField(default=list)
    ws_urls = models.JSONField(default=list)
    start = models.BigIntegerField(null=True, help_text="The block from which `run` fills history.")
    reorg_limit = models.BigIntegerField(null=True, help_text="Empty: the profile's own.")
    rate_limit = models.IntegerField(default=0, help_text="Calls a second; 0 for no limit.")
    unchecked = models.SmallIntegerField(default=0, help_text="The checks that a block may fail.")
    generation = models.BigIntegerField(default=0, help_text="Rises whenever blocks are removed.")
    head = models.BigIntegerField(null=True, help_text="The node's latest block, when last seen.")
    head_seen_at = models.DateTimeField(null=True)
    error = models.TextField(default="", help_text="Why the head cannot be followed just now.")
    halt = models.TextField(default="", help_text="Why nothing is written until a rollback.")
    skipped = models.JSONField(default=list, help_text="The stages that `run` leaves out.")
    trace_style = models.CharField(max_length=16, default="", help_text="Formats number calls apart, so it has one.")
    abi_revision = models.BigIntegerField(
        default=0, help_text="A random number that changes with its ABIs and proxies."
    )
    head_time = models.BigIntegerField(null=True, help_text="The timestamp of the node's latest block.")
    term = models.BigIntegerField(default=0, help_text="Rises to depose its leader.")
    leader = models.CharField(max_length=63, default="", help_text="The process that follows it.")
    paused = models.BooleanField(default=False, help_text="Whether it is left unfollowed.")

    mandate: int | None = None  # the term of the leader that this copy writes for; commands need none

    def __str__(self) -> str:
        return f"chain {self.chain_id}"

    @property
    def waived(self) -> Check:
        return Check(self.unchecked)

    @property
    def deepest_reorg(self) -> int:
        return Profile(self.profile).reorg_limit if self.reorg_limit is None else self.reorg_limit

    def finalized(self, tip: int | None) -> int | None:
        """The highest block, up to the stored `tip`, that no reorg may replace."""
        final = -1 if tip is None else min(max(tip, self.head or 0) - self.deepest_reorg, tip)
        return final if final >= 0 else None

    def key(self, block: int) -> int:
        return keys.pack(self.ordinal, block)

    def bounds(self, first: int = 0, last: int = keys.MAX_BLOCK) -> tuple[int, int]:
        return keys.bounds(self.ordinal, first, last)

    def address_key(self, address: bytes) -> bytes:
        """The primary key of a token or a contract."""
        return bytes([self.ordinal]) + address

    def progress(self) -> dict[str, list[range]]:
        """The spans that the core index and each stage have done, from one read."""
        done: dict[str, list[range]] = defaultdict(list)
        for stage, first, last in self.ranges.order_by("first").values_list("stage", "first", "last"):
            done[stage].append(range(first, last + 1))
        return done

    def indexed(self, stage: str = CORE) -> list[range]:
        return self.progress()[stage]


class IndexedRange(models.Model):
    """A run of stored blocks, each linked to the one before, or that a stage has done. Two ranges never touch."""

    chain = models.ForeignKey(Chain, models.CASCADE, related_name="ranges")
    stage = models.CharField(max_length=32, default=CORE)
    first = models.BigIntegerField()
    last = models.BigIntegerField()

    def __str__(self) -> str:
        return f"blocks {self.first}-{self.last}"


class ParkedBlock(models.Model):
    """A block that kept failing. It is a gap until a later try succeeds."""

    chain = models.ForeignKey(Chain, models.CASCADE, related_name="parked", db_index=False)
    number = models.BigIntegerField()
    reason = models.TextField()
    tried_at = models.DateTimeField(auto_now=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["chain", "number"], name="parked_once")]

    def __str__(self) -> str:
        return f"block {self.number}"


class Reorg(models.Model):
    chain = models.ForeignKey(Chain, models.CASCADE, related_name="reorgs")
    first = models.BigIntegerField(help_text="The lowest orphaned block.")
    depth = models.BigIntegerField()
    old_hash = BytesField(help_text="The hash that block had.")
    new_hash = BytesField()
    seen_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return f"reorg of depth {self.depth} at block {self.first}"


class Claim(models.Model):
    """A job for a Celery worker, from when it is planned until its result is read. The broker carries only its id."""

    id = models.UUIDField(primary_key=True)
    chain = models.SmallIntegerField(help_text="Its ordinal.")
    kind = models.CharField(max_length=32)
    first = models.BigIntegerField(null=True)
    last = models.BigIntegerField(null=True)
    queue = models.TextField()
    owner = models.CharField(max_length=63, help_text="The process that waits for it.")
    order = models.BinaryField()
    worker = models.CharField(max_length=63, default="")
    touched_at = models.DateTimeField(help_text="Its worker renews this while it works.")
    result = models.BinaryField(null=True)

    def __str__(self) -> str:
        return f"{self.kind} job"
