from typing import Any

from django.contrib.auth.management.commands import createsuperuser

from xchain.core import commands, schema


class Command(commands.Command, createsuperuser.Command):
    """Django's own, on a database that is migrated first."""

    requires_migrations_checks = False

    def handle(self, *args: Any, **options: Any) -> None:
        schema.prepare(logins=True)
        super().handle(*args, **options)
