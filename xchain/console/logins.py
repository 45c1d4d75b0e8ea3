"""The way in. There is no default password: until an admin exists, each start prints a link that makes one."""

from django.apps import apps
from django.contrib.auth.management import create_permissions
from django.contrib.auth.models import User
from django.core import signing

from xchain.core import installation
from xchain.core.database import exclusive

_LINK_SECONDS = 24 * 3600


def add_permissions() -> None:
    """Django does so only after migrating its own tables, and commands migrate ours without them."""
    with exclusive("schema"):
        for label in ("xchain", "indexer"):
            create_permissions(apps.get_app_config(label), verbosity=0)


def has_admin() -> bool:
    return User.objects.filter(is_superuser=True).exists()


def _signer() -> signing.TimestampSigner:
    return signing.TimestampSigner(salt=f"first login of {installation.name()}", sep=".")


def welcome_path() -> str | None:
    return None if has_admin() else f"/admin/welcome/{_signer().sign('')[1:]}/"


def admits(token: str) -> bool:
    try:
        _signer().unsign(f".{token}", _LINK_SECONDS)
    except signing.BadSignature:
        return False
    return not has_admin()
