#!/usr/bin/env python3
"""Installs what a task needs into .venv/, then runs it. See docs/development.md."""

import sys

# Before the other imports, which an older Python cannot read.
if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit(
        "build.py needs Python 3.11 or later, and this is " + sys.version.split()[0] + ". Get one with: "
        "sudo apt-get install python3.11 python3.11-venv, or from https://www.python.org/downloads/"
    )

from tools.commands import main

if __name__ == "__main__":
    sys.exit(main())
