"""Fails if something that a new machine lacks can still be found."""

import shutil
import sys
from contextlib import suppress

from sgg_d2.topic.evaluation.java import find_java
from sgg_d2.topic.text.wordnet import WordNet
from sgg_d2.utils.imports import MissingDependencyError

found = [name for name in ("chromium", "chromedriver", "git") if shutil.which(name)]
for name, find in (("Java", find_java), ("WordNet", WordNet)):
    with suppress(MissingDependencyError):
        find()
        found.append(name)
if found:
    sys.exit(f"error: could not hide {', '.join(found)}")
