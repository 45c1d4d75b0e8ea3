"""Django settings. Operators set environment variables, as docs/configuration.md lists them."""

from typing import Any

from settings import environment as env
from settings.sync import Sync

env.read_file()

from settings.api import *  # noqa: E402, F403
from settings.search import *  # noqa: E402, F403
from settings.web import *  # noqa: E402, F403

HOME = env.home()
SECRET_KEY = env.secret("XCHAIN_SECRET_KEY") or env.secret_key(HOME)
DATABASES = {"default": env.database(HOME)}
DEMO_HOME = env.text("XCHAIN_DEMO_HOME")  # set by `xchain run --demo` alone

API_KEY = env.text("SYNC_API_KEY")
PUBLIC = env.switch("XCHAIN_PUBLIC")
SYNC = Sync()
DEFAULT_HOST = "0.0.0.0" if env.text("HUB_API_HOST") else "127.0.0.1"
UNSUPPORTED = SYNC.idle

# Only an open, private server has something to lose to a web page that points its own name at loopback.
_hosts = env.listed("XCHAIN_ALLOWED_HOSTS") or (["*"] if API_KEY or PUBLIC else [])
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", *_hosts]

POLL_SECONDS = env.positive("XCHAIN_POLL_SECONDS", 2)
RETRY_SECONDS = env.positive("XCHAIN_RETRY_SECONDS", 1)
RPC_TIMEOUT_SECONDS = env.positive("XCHAIN_RPC_TIMEOUT_SECONDS", 60)
RECONCILE_SECONDS = env.positive("XCHAIN_RECONCILE_SECONDS", 60)
SOURCIFY_URL = env.url("XCHAIN_SOURCIFY_URL", "https", "http").rstrip("/")
FOURBYTE_URL = env.url("XCHAIN_4BYTE_URL", "https", "http").rstrip("/")
MAX_REPLY_BYTES = int(env.positive("XCHAIN_MAX_REPLY_MB", 128) * 2**20)

CACHES: dict[str, Any] = {"default": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"}}
CHANNEL_LAYERS: dict[str, Any] = {}
if REDIS_URL := env.url("REDIS_URL", "redis", "rediss", "unix"):
    CACHES["default"] = {
        "BACKEND": "django_redis.cache.RedisCache",
        "LOCATION": REDIS_URL,
        "KEY_FUNCTION": "xchain.core.installation.cache_key",
        "OPTIONS": {"SOCKET_CONNECT_TIMEOUT": 0.25, "SOCKET_TIMEOUT": 0.25},
    }
    CHANNEL_LAYERS["default"] = {
        "BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer",
        "CONFIG": {"hosts": [REDIS_URL], "prefix": "xchain"},
    }

BROKER_URL = env.url("CELERY_BROKER_URL", "amqp", "amqps", "pyamqp", "redis", "rediss")
if BROKER_URL and DATABASES["default"]["ENGINE"].endswith("sqlite3"):
    BROKER_URL, UNSUPPORTED = "", [*UNSUPPORTED, "CELERY_BROKER_URL, without PostgreSQL,"]
ALERT_WEBHOOK_URL = env.url("XCHAIN_ALERT_WEBHOOK_URL", "https", "http")
if SYNC.trust_proxy:
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")

ROOT_URLCONF = "xchain.urls"
ASGI_APPLICATION = "xchain.asgi.application"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
USE_I18N = False

_LOG_FORMATS = {
    "text": {"format": "%(asctime)s %(levelname)s %(message)s", "datefmt": "%Y-%m-%d %H:%M:%S"},
    "json": {
        "()": "pythonjsonlogger.json.JsonFormatter",
        "fmt": "%(levelname)s %(name)s %(process)d %(message)s",
        "rename_fields": {"levelname": "level", "name": "logger"},
        "timestamp": "time",
    },
}
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"chosen": _LOG_FORMATS[env.choice("XCHAIN_LOG_FORMAT", *_LOG_FORMATS)]},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "chosen"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "xchain": {"level": "INFO"},
        "indexer": {"level": "INFO"},
        "sync": {"level": "INFO"},
        "psycopg.pool": {"level": "ERROR"},  # its warnings repeat errors that are reported anyway
        "django.request": {"level": "ERROR"},
        "django.security.DisallowedHost": {"level": "CRITICAL"},
        # These libraries log whole URLs, credentials included.
        **{name: {"level": "CRITICAL"} for name in ("urllib3", "web3", "websockets")},
        "channels_redis": {"level": "CRITICAL"},  # it logs a traceback every second while Redis is away
        "sqlglot": {"level": "CRITICAL"},  # it quotes what a source sent
    },
}
