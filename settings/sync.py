"""The variables of xchain-sync, read by its rules: a number that does not parse means the default."""

import os
import re
import socket
from dataclasses import dataclass, field

from django.core.exceptions import ImproperlyConfigured

from settings.environment import listed, positive, text


def _number(name: str, default: int, lowest: int = 1) -> int:
    digits = re.match(r"-?\d{1,18}", text(name))
    return max(int(digits[0]), lowest) if digits else default


def _seconds(name: str, default_ms: int, lowest: int = 1) -> float:
    return _number(name, default_ms, lowest) / 1000


def _switch(name: str, default: bool = False) -> bool:
    return text(name).lower() != "false" if default else text(name).lower() == "true"


@dataclass(frozen=True)
class Login:
    host: str
    port: int
    user: str
    password: str = field(repr=False)


@dataclass(frozen=True)
class Pooling:
    size: int
    connect_seconds: float
    acquire_seconds: float
    snapshots: int

    @classmethod
    def read(cls, db_type: str, size: int) -> "Pooling":
        def number(name: str, default: int) -> int:
            return _number(f"{name}_{db_type.upper()}", _number(name, default))

        size = min(max(number("DB_POOL_SIZE", size), 2), 100)
        snapshots = min(max(_number("MAX_CONCURRENT_SNAPSHOTS", size - 2), 1), size - 1)
        return cls(
            size, number("DB_CONNECT_TIMEOUT", 10_000) / 1000, number("DB_ACQUIRE_TIMEOUT", 10_000) / 1000, snapshots
        )


class Sync:
    def __init__(self) -> None:
        self.enabled = bool(text("HUB_API_HOST")) and not text("XCHAIN_DEMO_HOME")
        self.mode = (text("SYNC_MODE").lower() or "server") if self.enabled else "server"
        if self.mode not in ("server", "client"):
            raise ImproperlyConfigured(f"SYNC_MODE must be server or client, not {self.mode!r}")
        self.port = _number("SYNC_API_PORT", 3006, 0)
        self.excluded = listed("SYNC_EXCLUDE")
        self.pooling = {"indexer": Pooling.read("indexer", 12), "decoder": Pooling.read("decoder", 6)}
        host = text("REPLICA_DB_HOST")
        password = os.environ.get("REPLICA_DB_PASS", "")
        self.replicas = (
            Login(host, _number("REPLICA_DB_PORT", 3306), text("REPLICA_DB_USER"), password) if host else None
        )
        self._read_hub()
        self._read_server()
        self._read_client()

    def _read_hub(self) -> None:
        scheme = "https" if text("HUB_PROTOCOL").lower() == "https" else "http"
        hubs = listed("HUB_VALIDATORS") or [f"{text('HUB_API_HOST')}:{_number('HUB_PORT', 10_000)}"]
        self.hubs = [hub if "://" in hub else f"{scheme}://{hub}" for hub in hubs]
        self.hub_key = text("HUB_API_KEY")
        self.hub_secrets_key = text("HUB_CONFIG_SECRETS_API_KEY")
        self.hub_repoll_seconds = _seconds("HUB_REPOLL_INTERVAL", 300_000)
        self.hub_wait_seconds = _seconds("MAX_HUB_WAIT_MS", 300_000, 0)

    def _read_server(self) -> None:
        self.poll_seconds = _seconds("BLOCK_POLL_INTERVAL", 100)
        self.status_seconds = _seconds("WS_STATUS_INTERVAL", 60_000)
        self.ping_seconds = _seconds("WS_PING_INTERVAL", 30_000)
        self.sockets_per_address = _number("WS_MAX_PER_IP", 100)
        self.queue_bytes = _number("WS_BACKPRESSURE_MAX_BYTES", 16 * 2**20)
        self.stall_seconds = _seconds("WS_BACKPRESSURE_STALL_MS", 30_000)
        self.download_stall_seconds = _seconds("SNAPSHOT_STALL_MS", 120_000)
        self.rates = {  # requests, seconds
            "general": (_number("SYNC_RATE_LIMIT_RPM", 500), 60),
            "full": (_number("SNAPSHOT_RATE_FULL", 12), 3600),
            "incremental": (_number("SNAPSHOT_RATE_INCR", 600), 3600),
            "transparency": (_number("TRANSPARENCY_RATE_LIMIT", 10), 60),
            "heartbeat": (120, 60),
            "pages": (_number("SYNC_PAGE_RATE_RPM", 30_000), 60),
        }
        self.trust_proxy = _switch("TRUST_PROXY")
        self.origins = listed("CORS_ORIGIN")
        self.epoch_size = _number("MERKLE_EPOCH_SIZE", 100)
        self.log_retention = _number("SYNC_META_RETENTION_BLOCKS", 0, 0)
        self.read_only = _switch("REPLICA_DB_READONLY") or text("REPLICA_DB_READONLY") == "1"
        self.max_replication_lag = _number("SYNC_REPLICA_MAX_LAG_S", 120, 0)
        self.heartbeat_seconds = _seconds("VALIDATOR_HEARTBEAT_TTL", 60_000)
        self.expected_validators = listed("EXPECTED_VALIDATORS")

    def _read_client(self) -> None:
        self.sources = listed("SYNC_SOURCES")
        self.upstream_key = text("SYNC_UPSTREAM_KEY")
        self.compare_sources = _switch("VERIFY_HASHES", True)
        self.halt_on_divergence = _switch("HALT_ON_DIVERGENCE", True)
        self.recompute = _switch("VERIFY_RECOMPUTE", True)
        self.check_state = _switch("VERIFY_STATE_HASH", True)
        self.confirm_seconds = _seconds("HASH_CONFIRM_TIMEOUT", 5000)
        self.rollback_depth = _number("MAX_ROLLBACK_DEPTH", 100)
        self.reconnect_seconds = _seconds("CLIENT_RECONNECT_DELAY", 1000)
        self.quorum = _number("SOURCE_QUORUM", 0, 0)
        self.strikes = _number("SOURCE_EVICT_THRESHOLD", 3)
        self.strike_window = _number("SOURCE_STRIKE_WINDOW", 200)
        self.retry_seconds = _seconds("BOOTSTRAP_RETRY_BASE_MS", 2000)
        self.longest_retry_seconds = _seconds("BOOTSTRAP_RETRY_MAX_MS", 60_000)
        self.event_bytes = _number("WS_MAX_PAYLOAD", 64 * 2**20)
        self.snapshot_bytes = _number("SNAPSHOT_MAX_CONTENT", 2**40)
        self.stale_seconds = _seconds("CLIENT_SOURCE_STALE_MS", 180_000)
        self.validator_id = text("VALIDATOR_ID") or socket.gethostname()
        self.audit_seconds = positive("XCHAIN_AUDIT_SECONDS", 15)
        self.full_audit_seconds = _seconds("COMPLETENESS_CHECK_INTERVAL", 3_600_000)
        self.idle = [name for name in ("INDEX_MAP_PARITY_CHECK", "TABLE_CONTENT_PARITY_CHECK") if _switch(name)]
        self.unsupported = _unsupported()


def _unsupported() -> dict[str, str]:
    """What the environment asks of a client that this release cannot do."""
    asked = {}
    for name in sorted(os.environ):
        if name == "VERIFY_STATE_COMMITMENT" and _switch(name):
            asked[name] = "recomputing the state commitment"
        elif name in ("VERIFY_CHECKPOINT_QUORUM", "CHECKPOINT_FRESHNESS_STRICT") and _switch(name):
            asked[name] = "checking a checkpoint's quorum"
        elif name.startswith("SYNC_BOOTSTRAP_DEPTH_") and _number(name, 0, 0):
            asked[name] = "a truncated replica"
        elif name.startswith("SYNC_MODE_") and text(name).lower() == "infra-only":
            asked[name] = "an infra-only replica"
    return asked
