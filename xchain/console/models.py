from django.db import models


class Task(models.Model):
    """An action that an operator started from the console."""

    RUNNING, DONE, FAILED, STOPPED = "running", "done", "failed", "stopped"

    action = models.CharField(max_length=16)
    title = models.TextField()
    operator = models.TextField()
    state = models.CharField(max_length=8, default=RUNNING)
    outcome = models.TextField(default="")
    done = models.BigIntegerField(default=0, help_text="Blocks.")
    total = models.BigIntegerField(default=0, help_text="Blocks; 0 where they are not counted.")
    stop_asked = models.BooleanField(default=False)
    started_at = models.DateTimeField(auto_now_add=True)
    seen_at = models.DateTimeField(help_text="When it ended, or when its process last gave a sign of life.")

    class Meta:
        default_permissions = ["view"]
        permissions = [
            ("connect_chain", "Can add a chain by its URL"),
            ("pause_chain", "Can pause and resume a chain"),
            ("backfill_chain", "Can backfill, and retry parked blocks"),
            ("roll_back", "Can roll back"),
            ("verify", "Can verify stored rows"),
            ("clear_halt", "Can clear a halt"),
        ]

    def __str__(self) -> str:
        return self.title
