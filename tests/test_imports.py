"""Imports point one way."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import jaxcap
from jaxcap.__main__ import COMMANDS

PACKAGE = Path(jaxcap.__file__).parent
LEVELS = [
    {"errors", "config", "cache", "clip", "batch", "files", "command", "shard"},
    {"layers", "devices", "cluster"},
    {"captioner", "weights", "decoding", "data", "vision", "metrics"},
    {"objectives", "features"},
    {"models"},
    {"config_files", "system", "checkpoints", "run", "preparation"},
    {"inference"},
    {"training", "reporting"},
    {*COMMANDS, "__init__", "__main__"},
]
LEVEL = {name: index for index, names in enumerate(LEVELS) for name in names}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_no_module_imports_from_above():
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imports(path):
            package, target, *_ = [*name.split("."), ""]
            assert package != "torch", path
            assert not (part in ("data", "metrics") and package in ("jax", "flax")), path
            if package == "jaxcap":
                assert LEVEL[target] <= LEVEL[part], f"{path} imports {name}"
                assert not (part == target == "models"), f"{path} imports another model"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_imports_no_jax(command):
    arguments = [sys.executable, "-X", "importtime", "-m", f"jaxcap.{command}", "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert f"usage: jaxcap {command}" in done.stdout
    assert "jaxlib" not in done.stderr
