"""The floors of docs/architecture.md. Imports inside functions and for types count too."""

import ast
import inspect
import sys
from functools import cache
from pathlib import Path

import networkx as nx

from sgg_d2 import SceneGraphPredictor

ROOT = Path(__file__).parents[1] / "sgg_d2"
FLOORS = [
    "errors compat precision registry released utils",
    "structures",
    "config",
    "data debias layers",
    "modeling evaluation visualization",
    "checkpoint",
    "api calibration",
    "engine batch export audit serve",
    "topic compare deploy demo model_zoo lazy",
    "benchmark",
    "cli __main__",
]
FLOOR_OF = {name: floor for floor, names in enumerate(FLOORS) for name in names.split()}


@cache
def imports():
    """A graph from each module to those that it imports. The top __init__.py is left out."""
    files = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
        for file in ROOT.rglob("*.py")
        if file != ROOT / "__init__.py"
    }
    graph = nx.DiGraph()
    graph.add_nodes_from(files)
    for module, file in files.items():
        nodes = list(ast.walk(ast.parse(file.read_text())))
        blocks = [
            x for x in nodes if ast.unparse(getattr(x, "test", ast.Pass())) == "TYPE_CHECKING"
        ]
        for_types = {node for block in blocks for node in block.body}
        for node in nodes:
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            assert not getattr(node, "level", 0), f"{module} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for path in (prefix + alias.name for alias in node.names):
                if path.startswith("sgg_d2.") and path != "sgg_d2.__version__":
                    name = path.removeprefix("sgg_d2.")
                    target = name if name in files else name.rpartition(".")[0]
                    assert target in files, f"{module} imports {path} by way of another path"
                    graph.add_edge(module, target, for_types=node in for_types)
    return graph


def package_of(module):
    return module.partition(".")[0]


def test_every_package_has_a_floor():
    assert set(map(package_of, imports())) == set(FLOOR_OF)


def test_nothing_imports_from_a_higher_floor():
    floor = {module: FLOOR_OF[package_of(module)] for module in imports()}
    assert sorted((a, b) for a, b in imports().edges if floor[a] < floor[b]) == []


def test_neither_packages_nor_modules_import_each_other():
    """Only within a package may a module name the types of one that imports it."""
    modules = nx.DiGraph([(a, b) for a, b, x in imports().edges(data="for_types") if not x])
    for graph in (nx.relabel_nodes(imports(), package_of), modules):
        assert [x for x in nx.strongly_connected_components(graph) if len(x) > 1] == []


def test_a_prediction_enters_at_most_28_files():
    stored = Path(__file__).parent / "compatibility" / "version_1"
    predictor = SceneGraphPredictor.from_checkpoint(stored / "model.pth")
    predictor(stored / "scene.png")  # The first call also prepares weights.
    entered = set()
    sys.setprofile(lambda frame, event, _: event == "call" and entered.add(frame.f_code))
    try:
        predictor(stored / "scene.png")
    finally:
        sys.setprofile(None)
    files = {Path(code.co_filename) for code in entered}
    package = Path(inspect.getfile(SceneGraphPredictor)).parents[1]
    ours = {file.relative_to(package).as_posix() for file in files if package in file.parents}
    assert "modeling/predictors/motifs.py" in ours
    assert len(ours) <= 28, sorted(ours)
