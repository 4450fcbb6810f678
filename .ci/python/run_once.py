"""A pytest plugin that leaves out the tests that passed in an earlier run.

With `-p run_once --passed FILE`, the tests listed in the file are deselected, and those that pass
are added to it. A test that skipped is not added, so a later run tries it again.
"""

from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--passed", type=Path, metavar="FILE", help="the tests that need not run")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    file = config.getoption("passed")
    passed = set(file.read_text(encoding="utf-8").splitlines()) if file.exists() else set()
    config.hook.pytest_deselected(items=[item for item in items if item.nodeid in passed])
    items[:] = [item for item in items if item.nodeid not in passed]


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    config, reports = terminalreporter.config, terminalreporter.stats.get("passed", [])
    if not hasattr(config, "workerinput"):  # xdist's main process has all the workers' reports.
        with config.getoption("passed").open("a", encoding="utf-8") as file:
            file.writelines(f"{report.nodeid}\n" for report in reports)
