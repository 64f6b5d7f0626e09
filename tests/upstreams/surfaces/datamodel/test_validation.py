import copy
import random

import pytest

from tests.support.clients.surfaces import entity, field
from upstreams.surfaces.datamodel.validation import InvalidModel, parse_model
from upstreams.surfaces.tools.generate import generate_tools


def faults(model):
    with pytest.raises(InvalidModel) as refusal:
        parse_model(model)
    return [pointer for pointer, _ in refusal.value.faults]


def vector(**members):
    return field("v", "list[float]", {"type": "vector", "vector_dim": 3, **members})


@pytest.mark.parametrize(
    ("bad", "member"),
    [
        ({"type": "str"}, "name"),
        ({"name": "x"}, "type"),
        (field("1st"), "name"),
        (field("x\n"), "name"),
        (field("id"), "name"),
        (field("x", is_key_component="yes"), "is_key_component"),
        (field("x", "str", "fuzzy"), "redis_indices/0/type"),
        (field("x", "int", "tag"), "redis_indices/0/type"),
        (field("x", "int", "text"), "redis_indices/0/type"),
        (field("x", "str", "numeric"), "redis_indices/0/type"),
        (field("x", "str", "geo"), "redis_indices/0/type"),
        (field("x", "str", {"type": "text", "weight": -1}), "redis_indices/0/weight"),
        (field("x", "str", {"type": "tag", "source_field": "id"}), "redis_indices/0/source_field"),
        (field("x", redis_indices=[{"type": "tag"}, {"type": "text"}]), "redis_indices"),
        (field("x", redis_indices=[{}]), "redis_indices/0/type"),
        (field("x", "list[float]", "vector"), "redis_indices/0/vector_dim"),
        (vector(vector_dim=0), "redis_indices/0/vector_dim"),
        (vector(source_field="v"), "redis_indices/0/source_field"),
        (vector(distance_metric="manhattan"), "redis_indices/0/distance_metric"),
        (field("x", allowed_values=["a"]), "allowed_values"),
        *(
            (field("x", "str", "tag", allowed_values=values), "allowed_values")
            for values in ([], ["a", "a"], [" "], [1], ["é" * 129], list(map(str, range(129))))
        ),
    ],
)
def test_a_fault_in_a_field_is_named_by_its_pointer(bad, member):
    assert faults({"entities": [entity("A", "a:{id}", bad)]}) == [f"/entities/0/fields/1/{member}"]


def link(**members):
    return {"name": "r", "target": "A", "source_field": "id", **members}


@pytest.mark.parametrize(
    ("changes", "member"),
    [
        ({"name": "a"}, "name"),
        ({"fields": [], "redis_key_template": None}, "fields"),
        ({"document_type": "xml"}, "document_type"),
        ({"acl_field_mappings": []}, "acl_field_mappings"),
        *(
            ({"redis_key_template": template}, "redis_key_template")
            for template in ("{id}", "b:", "b:{nobody}", "a:{id}", "a:b:{id}", 7)
        ),
        ({"relationships": [link(target="Z")]}, "relationships/0/target"),
        ({"relationships": [link(source_field="z")]}, "relationships/0/source_field"),
        ({"relationships": [link(), link()]}, "relationships/1/name"),
    ],
)
def test_a_fault_in_an_entity_is_named_by_its_pointer(changes, member):
    model = {"entities": [entity("A", "a:{id}"), entity("B", "b:{id}") | changes]}
    assert faults(model) == [f"/entities/1/{member}"]


def test_a_model_is_refused_whole_when_empty_or_too_large():
    assert faults({}) == faults({"entities": []}) == ["/entities"]
    assert faults({"entities": [entity("A", "a:{id}")], "title": "x" * 2**20}) == [""]


def test_a_model_as_an_sdk_dumps_it_is_accepted():
    sku = field("sku", "str | None", "TAG", is_key_component=True, mutable=False, description=None)
    fields = [sku, field("blob", "dict[str, Any]", redis_indices=[], allowed_values=None)]
    model = parse_model({"entities": [{"name": "PolicyDoc", "fields": fields}], "entity_count": 9})

    assert model["PolicyDoc"].template.key_of("7") == "policydoc:7"
    assert "filter_policydoc" in generate_tools(model)


def test_any_damage_to_a_model_gives_faults_or_tools_and_never_a_crash():
    fields = field("t", "str", "text"), field("g", "str", "tag", allowed_values=["a"])
    whole = {"entities": [entity("A", "a:{id}", *fields, vector(), relationships=[link()])]}
    junk = [None, True, -1, 1.5, "", "id", "vector", [], [[]], [{}], {}]
    chance = random.Random(6)
    refused = 0
    for _ in range(2000):
        node = model = copy.deepcopy(whole)
        while True:
            step = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not isinstance(node[step], dict | list) or chance.random() < 0.15:
                break
            node = node[step]
        node[step] = chance.choice(junk)
        try:
            assert generate_tools(parse_model(model))
        except InvalidModel as refusal:
            refused += bool(refusal.faults)
    assert 1000 < refused < 2000
