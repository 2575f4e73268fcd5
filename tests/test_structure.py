import ast
import doctest
import importlib.util
import inspect
import pkgutil
from pathlib import Path

import pytest

import skfacebayes as sfb

# As in the map of doc/contributing.rst: each imports only those before it.
LAYERS = [
    "_utils",
    "_kernels",
    "_geometry",
    "_image",
    "_model",
    "_detection",
    "_io",
    "_annotations",
    "_drawing",
    "_tracking",
    "_anonymize",
    "_evaluation",
    "_training",
    "inspection",
    "_batch",
    "_cli",
]
ROOT = Path(sfb.__file__).parent


def find_imported_layers(source, package):
    """Return the layers that a module of `package` imports, at any depth."""
    modules = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            name = "." * node.level + (node.module or "")
            modules.add(importlib.util.resolve_name(name, package))
    # The top-level package exports every layer, so only the last may import it.
    parts = [[*module.split("."), LAYERS[-1]] for module in modules]
    return {layer for top, layer, *_ in parts if top == "skfacebayes"}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from ..._io.image_reader import Page", {"_io"}),
        ("from .base import Stage", {"_model"}),
        ("def f():\n    import numpy, skfacebayes._tracking.track", {"_tracking"}),
        ("from ... import Face", {"_cli"}),
    ],
)
def test_every_form_of_import_is_found(source, expected):
    assert find_imported_layers(source, "skfacebayes._model.stages") == expected


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_earlier_ones(layer):
    paths = [*ROOT.glob(f"{layer}.py"), *ROOT.glob(f"{layer}/**/*.py")]
    assert paths
    for path in paths:
        package = ".".join(path.parent.relative_to(ROOT.parent).parts)
        imported = find_imported_layers(path.read_text("utf-8"), package)
        assert imported <= set(LAYERS[: LAYERS.index(layer) + 1]), path


def test_every_module_lies_in_a_layer():
    names = {module.name for module in pkgutil.iter_modules([str(ROOT)])}
    assert names - {"__main__"} == set(LAYERS)


def test_importing_the_package_imports_no_layer(run_python):
    output = run_python("""
        import sys, skfacebayes
        print([name for name in sys.modules if name.startswith("skfacebayes.")])
    """)
    assert output.strip() == "[]"


def test_detection_imports_no_decoder(run_python):
    output = run_python("""
        import sys, numpy as np, skfacebayes as sfb
        sfb.detect_faces(np.eye(64))
        print({"tifffile", "imagecodecs", "pillow_heif", "joblib"} & set(sys.modules))
    """)
    assert output.strip() == "set()"


@pytest.mark.parametrize("name", sfb.__all__)
def test_a_public_name_has_readable_help(name):
    public = getattr(sfb, name)
    assert public.__doc__
    if inspect.isfunction(public):
        assert "numpy._typing" not in str(inspect.signature(public))
        assert "Union[" not in str(inspect.signature(public))


@pytest.mark.parametrize(
    "module",
    sorted(
        ".".join(path.relative_to(ROOT.parent).with_suffix("").parts)
        for path in ROOT.rglob("*.py")
        if ">>> " in path.read_text("utf-8")
    ),
)
def test_docstring_examples(module):
    result = doctest.testmod(importlib.import_module(module))
    assert result.attempted and not result.failed
