#!/usr/bin/env python
"""Trains or evaluates a detector or a relation head. The same program as `sgg-d2 train`."""

import sys

from sgg_d2.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
