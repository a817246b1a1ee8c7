import pytest

from onnxgraft.model import load
from onnxgraft.model.graph.index import captures
from onnxgraft.model.graph.lookup import find_node, find_site
from onnxgraft.model.graph.sites import all_sites
from support.models import BRANCHES, parse
from support.shared import public_models


def test_captures_are_what_bodies_read_from_outside():
    assert set(captures(parse(BRANCHES).graph.nodes[1])) == {"h", "w"}


@pytest.mark.parametrize("path", public_models(sample=100))
def test_references_find_the_same_things_in_another_copy(path):
    model, copy = load(path), load(path)
    for site, twin in zip(all_sites(model), all_sites(copy), strict=True):
        assert find_site(copy, site.scope).graph is twin.graph
        assert find_site(copy, site.label).graph is twin.graph
        for node, expected in list(zip(site.graph.nodes, twin.graph.nodes, strict=True))[:50]:
            assert find_node(copy, site.reference(node), site.scope)[1] is expected
