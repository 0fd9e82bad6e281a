"""Rules about the source that import-linter cannot state."""

import ast
import graphlib

import pytest

from skzinb._families import FAMILIES, Family
from tests.helpers import ROOT

TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_text("utf-8"))
    for path in (ROOT / "skzinb").rglob("*.py")
}


def nodes(kind, *layers):
    return [
        (name, node)
        for name, tree in TREES.items()
        if name.startswith(tuple(f"skzinb.{layer}" for layer in layers))
        for node in ast.walk(tree)
        if isinstance(node, kind)
    ]


def test_no_modules_import_one_another():
    graph = {name: set() for name in TREES}
    for name, node in nodes(ast.ImportFrom, ""):
        graph[name] |= {
            inner if (inner := f"{node.module}.{alias.name}") in TREES else node.module for alias in node.names
        }
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) >= len(TREES)


@pytest.mark.parametrize("layer", ["_analysis", "plotting"])
def test_analyses_read_no_private_attribute_but_their_own(layer):
    private = [(name, node) for name, node in nodes(ast.Attribute, layer) if node.attr[0] == "_" != node.attr[-1]]
    assert private
    assert [(name, node.attr) for name, node in private if ast.unparse(node.value) not in ("self", "cls")] == []


def test_no_later_layer_asks_which_family_it_has():
    classes = {base.__name__ for family in FAMILIES.values() for base in family.__mro__ if issubclass(base, Family)}
    layers = "_solver", "_model", "_report", "_analysis", "plotting"
    checks = [node.args[1] for _, node in nodes(ast.Call, *layers) if ast.unparse(node.func) == "isinstance"]
    assert checks
    assert not classes & {node.id for check in checks for node in ast.walk(check) if isinstance(node, ast.Name)}
    assert "family.name" not in {ast.unparse(node)[-11:] for _, node in nodes(ast.Attribute, *layers)}
