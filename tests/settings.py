"""The product's settings, kept away from the data and environment of whoever runs the tests."""

import atexit
import os
import shutil
import tempfile

_OWN = ("SYNC_", "HUB_", "REPLICA_DB_", "XCHAIN_", "DATABASE_URL", "REDIS_URL", "CELERY_BROKER_URL", "SEARCH_URL")
for _name in [name for name in os.environ if name.startswith(_OWN)]:
    del os.environ[_name]
os.environ.update(XCHAIN_HOME=tempfile.mkdtemp(), XCHAIN_RETRY_SECONDS="0.002", XCHAIN_POLL_SECONDS="0.05")
atexit.register(shutil.rmtree, os.environ["XCHAIN_HOME"], ignore_errors=True)

from settings import *  # noqa: E402, F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
# One process opens many databases here.
CACHES["default"]["KEY_FUNCTION"] = "xchain.core.installation.cache_key"  # noqa: F405
