"""What processes tell each other about themselves. None of it is needed to rebuild the index."""

from django.db import models


class Process(models.Model):
    """A running xchain process. It removes its row when it stops, so an old row is of one that died or hangs."""

    name = models.CharField(primary_key=True, max_length=63, help_text="Also that of its PostgreSQL sessions.")
    role = models.CharField(max_length=16)
    label = models.TextField(help_text="Its host and process id; for a worker, its Celery node.")
    details = models.JSONField(default=dict)
    seen_at = models.DateTimeField()

    class Meta:
        verbose_name_plural = "processes"

    def __str__(self) -> str:
        return f"{self.role} {self.label}"


class Tally(models.Model):
    """Counts of one minute. Writers only add rows, so none waits for another; `metrics.compact` merges them."""

    minute = models.BigIntegerField(help_text="Since 1970. All that is older than the charts is kept as minute 0.")
    counts = models.JSONField()

    def __str__(self) -> str:
        return f"minute {self.minute}"


class Alert(models.Model):
    name = models.CharField(max_length=32)
    subject = models.TextField()
    severity = models.CharField(max_length=8)
    summary = models.TextField()
    since = models.DateTimeField()
    state = models.CharField(max_length=8, help_text="pending, firing or resolved.")
    delivered = models.BooleanField(default=False, help_text="Whether the webhook knows of this state.")

    def __str__(self) -> str:
        return f"{self.severity}: {self.summary}"


class Pace(models.Model):
    """When a rate limit next lets a call through."""

    name = models.CharField(primary_key=True, max_length=32)
    free_at = models.FloatField()

    def __str__(self) -> str:
        return self.name
