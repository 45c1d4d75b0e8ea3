#!/usr/bin/env python3
"""The `xchain` command, for use in a checkout."""

from xchain.cli import main

if __name__ == "__main__":
    main()
