"""Loaded once by the process that workers are forked from, so that each starts at once."""

import gc
import importlib
import signal

import django

signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the main process
gc.disable()
django.setup()
for module in ("indexer.history", "indexer.stages.runner", "sync.evm.replica"):
    importlib.import_module(module)
gc.freeze()
gc.enable()
