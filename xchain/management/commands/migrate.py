from typing import Any

from django.core.management.commands import migrate

from xchain.core import commands, schema


class Command(commands.Command, migrate.Command):
    """Django's own, after the refusal of another program's database."""

    def handle(self, *args: Any, **options: Any) -> None:
        schema.prepare()
        super().handle(*args, **options)
