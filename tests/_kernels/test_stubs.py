import inspect
from pathlib import Path

import pytest

from skfacebayes._kernels import _cpu, kernels


def load_stub(module):
    """Execute the stub of `module`, and return what it declares."""
    path = Path(module.__file__).with_name(module.__name__.rpartition(".")[2] + ".pyi")
    namespace = {"__name__": "stub"}
    exec(path.read_text("utf-8"), namespace)
    constants = dict.fromkeys(namespace["__annotate__"](1)) if module is kernels else {}
    return constants | {
        name: value
        for name, value in namespace.items()
        if getattr(value, "__module__", None) == "stub"
    }


def describe_members(namespace):
    """Map each public name to its parameters, to its members, or to None."""
    members = {}
    for name, value in namespace.items():
        if name.startswith("_") or inspect.ismodule(value):
            continue
        if inspect.isclass(value):
            members[name] = describe_members(vars(value))
        elif callable(value):
            parameters = inspect.signature(value).parameters.values()
            members[name] = [(p.name, p.kind, p.default is p.empty) for p in parameters]
        else:
            members[name] = None
    return members


@pytest.mark.parametrize("module", [kernels, _cpu])
def test_a_stub_matches_its_module(module):
    assert describe_members(load_stub(module)) == describe_members(vars(module))
