"""The way in. There is no default password: until an admin exists, each start offers a link that makes one."""

import sys
import tempfile
from pathlib import Path

from django.apps import apps
from django.conf import settings
from django.contrib.auth.management import create_permissions
from django.contrib.auth.models import User
from django.core import signing

from xchain.core import installation
from xchain.core.database import exclusive

_LINK_SECONDS = 24 * 3600
_LINK_FILE = "first-login"


def add_permissions() -> None:
    """Django does so only after migrating its own tables, and commands migrate ours without them."""
    with exclusive("schema"):
        for label in ("xchain", "indexer"):
            create_permissions(apps.get_app_config(label), verbosity=0)


def has_admin() -> bool:
    return User.objects.filter(is_superuser=True).exists()


def _signer() -> signing.TimestampSigner:
    return signing.TimestampSigner(salt=f"private first login of {installation.name()}", sep=".")


def welcome_path() -> str | None:
    return None if has_admin() else f"/admin/welcome/{_signer().sign('')[1:]}/"


def invitation(url: str) -> str:
    """What to print of the link. Logs travel further than they should, so only a terminal is shown it."""
    if sys.stdout.isatty():
        return f"Create the console's first login at {url}"
    try:
        with tempfile.NamedTemporaryFile("w", dir=settings.HOME, delete=False) as draft:  # for its owner alone
            print(url, file=draft)
        path = Path(draft.name).replace(settings.HOME / _LINK_FILE)
    except OSError:
        return "Create the console's first login with: xchain createsuperuser"
    return f"The link that creates the console's first login is in {path}"


def admits(token: str) -> bool:
    try:
        _signer().unsign(f".{token}", _LINK_SECONDS)
    except signing.BadSignature:
        return False
    return not has_admin()
