import re

import pytest
from samples import as_table, blobs

import peakscale
from peakscale.pipeline.methods import METHODS


def listed(section):
    return sorted(re.findall(r"^(\w+) : .+\n    \S", section, re.MULTILINE))


@pytest.mark.parametrize("name", [method.estimator for method in METHODS.values()])
def test_every_parameter_and_fitted_attribute_is_listed_once(name):
    model = getattr(peakscale, name)(n_clusters=2).fit(as_table(blobs(100)[0]))
    _, parameters, attributes = re.split(r"\n(?:Parameters|Attributes)\n-+\n", type(model).__doc__)
    public = [member for member in dir(model) if member.endswith("_") and not member.startswith("_")]
    assert listed(parameters) == sorted(model.get_params())
    assert listed(attributes) == [member for member in public if hasattr(model, member)]


def test_parameters_are_described_in_pythons_terms():
    text = peakscale.DPC.__doc__
    assert "metric : {'euclidean', 'cosine', 'haversine'}, default='euclidean'\n" in text
    assert "center_rows : sequence of int, default=None\n" in text
    assert "By default `dc_quantile` sets it." in text
