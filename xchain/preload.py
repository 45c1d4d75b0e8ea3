"""Loaded once by the process that workers are forked from, so that each starts at once."""

import atexit
import gc
import importlib
import os
import shutil
import signal

import django

from xchain.core.workers import JOB_MODULES, SOCKET_FOLDER

signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the main process
atexit.register(shutil.rmtree, os.environ.get(SOCKET_FOLDER, ""), ignore_errors=True)
gc.disable()
django.setup()
for module in JOB_MODULES:
    importlib.import_module(module)
gc.freeze()
gc.enable()
