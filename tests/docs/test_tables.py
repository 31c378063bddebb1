import re
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs" / "tables.md"


def test_the_flights_recipe_gives_segments_that_can_be_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
        exec(code, names)
    model, flights = names["run"].estimator, names["flights"]
    assert 3 <= model.n_clusters_ <= 12
    assert len({profile[0].text for profile in model.profiles_}) == model.n_clusters_
    assert names["run"].clusters.profile[0][0]["text"] == model.profiles_[0][0].text
    delays = [trait for profile in model.profiles_ for trait in profile[:2] if trait.column == "dep_delay"]
    assert max(trait.median for trait in delays) > 30
    assert model.is_noise_[flights.dep_delay > 120].mean() < 0.15
