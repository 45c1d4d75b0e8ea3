"""The `xchain` command."""

import gc
import os
import sys
import tempfile
from contextlib import ExitStack

USAGE = """\
usage: xchain COMMAND [OPTIONS]

  run --demo            index and serve a built-in chain, in a temporary database
  run --rpc URL         follow a chain, fill its history and serve it
  run                   with HUB_API_HOST set: serve or replicate XChain's databases
  run --source URL      be a live, verifying replica of other xchain servers
  serve                 serve the index, without indexing
  listen [--rpc URL]    follow chains without serving, or stand by for another process
  worker                do jobs that come through CELERY_BROKER_URL
  backfill --rpc URL    index a range of blocks and exit
  replicate             bring replicas to their sources' tip and exit
  status                show heads, indexed ranges, gaps and halts
  verify                check stored rows against their block hashes
  rollback              remove everything above a block
  halt clear            let a halted replica go on
  reconcile             correct token balances against balanceOf
  abi add               register a contract's ABI, and decode its history
  signature add|import  add to the signature database
  export LIST           write a list as CSV, JSON Lines or Parquet
  search rebuild        fill a new index at SEARCH_URL from the stored blocks
  createsuperuser       add a login for /admin/
  drf_create_token NAME print that login's token, for writes by REST

`xchain COMMAND --help` lists a command's options.
"""


def main() -> None:
    arguments = sys.argv[1:]
    if arguments in ([], ["-h"], ["--help"], ["help"]):
        sys.stdout.write(USAGE)
        return
    if arguments == ["--version"]:
        from importlib.metadata import version

        sys.stdout.write(f"xchain {version('xchain')}\n")
        return
    os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
    with ExitStack() as cleanup:
        if arguments[0] == "run" and "--demo" in arguments:
            # Before the settings load, so that the user's own data is never opened.
            home = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="xchain-demo-", ignore_cleanup_errors=True))
            os.environ.update(XCHAIN_HOME=home, XCHAIN_DEMO_HOME=home, DATABASE_URL="")
            os.environ.update(REDIS_URL="", CELERY_BROKER_URL="", SEARCH_URL="", XCHAIN_ALERT_WEBHOOK_URL="")
        try:
            _dispatch(arguments)
        except KeyboardInterrupt:
            sys.exit(130)


def _dispatch(arguments: list[str]) -> None:
    gc.disable()  # imports make no garbage, and searching for it costs a tenth of the start
    import django
    from django.core.exceptions import ImproperlyConfigured
    from django.core.management import execute_from_command_line

    try:
        django.setup()
    except ImproperlyConfigured as error:
        sys.exit(f"xchain: {error}")
    gc.freeze()
    gc.enable()
    execute_from_command_line(["xchain", *arguments])
