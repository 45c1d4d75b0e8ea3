from typing import Any

from rest_framework.authtoken.management.commands import drf_create_token

from xchain.core import commands, schema


class Command(commands.Command, drf_create_token.Command):
    """Django REST framework's own, on a database that is migrated first."""

    def handle(self, *args: Any, **options: Any) -> None:
        schema.prepare(logins=True)
        super().handle(*args, **options)
