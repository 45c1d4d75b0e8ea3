"""Reads and checks the environment variables."""

import io
import math
import os
import re
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import environ
import platformdirs
from django.core.exceptions import ImproperlyConfigured

_FILE_BYTES = 2**20
_SETS_HUB = re.compile(rb"(?:\A|[\r\n])[^#\r\n]{0,20}HUB_API_HOST")


def read_file() -> None:
    """The working directory's `.env`, for a sync service alone: any other `.env` is some other program's."""
    if text("XCHAIN_DEMO_HOME") or not Path(".env").is_file():
        return
    try:
        with Path(".env").open("rb") as file:
            content = file.read(_FILE_BYTES + 1)
    except OSError as error:
        if text("HUB_API_HOST"):
            raise ImproperlyConfigured(f"cannot read .env: {error.strerror}") from None
        return
    # Told from the bytes, so that a file of ours that cannot be read is an error. UTF-16 has NULs between them.
    if text("HUB_API_HOST") or _SETS_HUB.search(content.replace(b"\0", b"")):
        values = _variables(content)
        if text("HUB_API_HOST") or values.get("HUB_API_HOST"):
            for name in values.keys() - os.environ.keys():
                try:
                    os.environ[name] = values[name]
                except (ValueError, OSError) as error:
                    raise ImproperlyConfigured(f"cannot set {name!a} from .env: {type(error).__name__}") from None


def _variables(content: bytes) -> dict[str, str]:
    """No message quotes the file, which holds passwords."""
    from dotenv.parser import parse_stream

    if len(content) > _FILE_BYTES:
        raise ImproperlyConfigured(f".env is larger than {_FILE_BYTES >> 20} MiB")
    try:
        lines = list(parse_stream(io.StringIO(content.decode("utf-8-sig"), newline=None)))
    except UnicodeDecodeError as error:
        number = content.count(b"\n", 0, error.start) + 1
        raise ImproperlyConfigured(f".env must be UTF-8 text, and its line {number} is not") from None
    for line in lines:
        if line.error or (line.key and line.value is None):
            written = line.original.string
            number = line.original.line + written[: -len(written.lstrip())].count("\n")
            raise ImproperlyConfigured(f"line {number} of .env is not of the form NAME=value, or has a stray quote")
    return {line.key: line.value or "" for line in lines if line.key}


def text(name: str) -> str:
    return os.environ.get(name, "").strip()


def switch(name: str) -> bool:
    value = text(name).lower()
    if value not in ("", "true", "false"):
        raise ImproperlyConfigured(f"{name} must be true or false, not {value!r}")
    return value == "true"


def choice(name: str, default: str, *others: str) -> str:
    if (value := text(name).lower() or default) not in (default, *others):
        raise ImproperlyConfigured(f"{name} must be {' or '.join((default, *others))}, not {value!r}")
    return value


def secret(name: str) -> str:
    if 0 < len(text(name)) < 32:
        raise ImproperlyConfigured(f"{name} must be at least 32 random characters")
    return text(name)


def positive(name: str, default: float) -> float:
    with suppress(ValueError):
        if 0 < (value := float(text(name) or default)) < math.inf:
            return value
    raise ImproperlyConfigured(f"{name} must be a number above 0, not {text(name)!r}")


def listed(name: str) -> list[str]:
    return [item.strip() for item in text(name).split(",") if item.strip()]


def url(name: str, *schemes: str) -> str:
    value = text(name)
    with suppress(ValueError):
        if not value or urlsplit(value).scheme in schemes:
            return value
    # The value is left out: it may hold a password.
    raise ImproperlyConfigured(f"{name} must be a URL that starts with {' or '.join(s + '://' for s in schemes)}")


def home() -> Path:
    path = Path(text("XCHAIN_HOME") or platformdirs.user_data_dir("xchain", appauthor=False)).expanduser().absolute()
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ImproperlyConfigured(f"cannot make the folder {path} (XCHAIN_HOME): {error.strerror}") from None
    return path


def secret_key(folder: Path) -> str:
    path = folder / "secret-key"
    try:
        if not path.exists():
            # Linked into place whole, so that processes that start together read the same key.
            with tempfile.NamedTemporaryFile("w", dir=folder) as draft, suppress(FileExistsError):
                draft.write(secrets.token_urlsafe(48))
                draft.flush()
                os.fsync(draft.fileno())
                os.link(draft.name, path)
        return path.read_text().strip()
    except OSError as error:
        raise ImproperlyConfigured(f"cannot keep a secret key in {folder} (XCHAIN_HOME): {error.strerror}") from None


def session_name() -> str:
    """One for each process, by which the others end its sessions if it hangs with a lock."""
    return f"xchain-{secrets.token_hex(8)}"


def database(folder: Path) -> dict[str, Any]:
    address = url("DATABASE_URL", "postgresql", "postgres", "sqlite")
    config: dict[str, Any] = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(folder / "xchain.sqlite3")}
    if address:
        try:
            config = environ.Env.db_url_config(address)
        except ValueError:
            raise ImproperlyConfigured("DATABASE_URL is malformed; percent-encode symbols in its password") from None
        if config.get("NAME") in (None, "", ":memory:"):
            raise ImproperlyConfigured("DATABASE_URL must name a database")
    if config["ENGINE"].endswith("sqlite3"):
        pragmas = "PRAGMA synchronous=FULL; PRAGMA cache_size=-8192; PRAGMA journal_size_limit=134217728"
        defaults = {"transaction_mode": "IMMEDIATE", "timeout": 600, "init_command": pragmas}
    else:
        # The pool closes one spare session every `max_idle` seconds. By default, a burst's would stay for hours.
        defaults = {"pool": {"min_size": 1, "max_size": 24, "max_idle": 5, "timeout": 15}, "connect_timeout": 10}
        defaults |= {
            "keepalives_idle": 10,
            "keepalives_interval": 5,
            "keepalives_count": 3,
        }  # notice a host that is gone
        config["OPTIONS"] = config.get("OPTIONS", {}) | {"application_name": session_name()}
    return config | {"OPTIONS": defaults | config.get("OPTIONS", {}), "CONN_HEALTH_CHECKS": True}
