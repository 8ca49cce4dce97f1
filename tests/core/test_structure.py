"""What keeps the package easy to find one's way in."""

import graphlib
import inspect
import pydoc

import grimp
import pytest

import profnb
from profnb.store import Store


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("profnb", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)


@pytest.mark.parametrize("part", ["", "plot", "view"])
def test_every_method_has_a_real_signature_and_help(part):
    run = profnb.open(profnb.sample())
    owner = getattr(run, part) if part else run
    names = [name for name in dir(owner) if name[0] != "_" and inspect.isfunction(getattr(type(owner), name))]
    assert len(names) > 10 and not isinstance(run, Store)
    for name in names:
        method = getattr(owner, name)
        assert not {"self", "store", "profile"} & set(inspect.signature(method).parameters), name
        assert inspect.getdoc(method) and "functools" not in pydoc.render_doc(method).splitlines()[0], name
