"""Loaded once by the process that workers are forked from, so that each starts at once."""

import gc
import importlib
import signal

import django

from xchain.core.workers import JOB_MODULES

signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the main process
gc.disable()
django.setup()
for module in JOB_MODULES:
    importlib.import_module(module)
gc.freeze()
gc.enable()
