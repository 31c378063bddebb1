import re
import shlex
from pathlib import Path

from samples import run_cli

RECIPES = Path(__file__).resolve().parents[2] / "docs" / "recipes.md"


def test_the_recipes_run_as_written(shared_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").symlink_to(shared_data)
    names = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", RECIPES.read_text(encoding="utf-8"), re.DOTALL):
        if language == "python":
            exec(code, names)
        else:
            for command in code.replace("\\\n", "").splitlines():
                result = run_cli(*shlex.split(command)[1:])
                assert result.returncode == 0, result.stderr
    assert names["by_topic"]["name"][0] == "Our largest topic"
    assert names["by_topic"]["tickets"].sum() == names["run"].summary["n_rows"]
    topics = names["topics"].set_index("cluster")
    assert topics["name"][0] == "Our largest topic" and (topics["change"] == "new").sum() >= 4
    assert len(names["unfamiliar"]) == 5
    assert names["curated"]["cluster"].value_counts().max() == 20
    assert set(names["curated"]["cluster"]) == set(topics.index)
    assert {"Jakarta", "Karachi"} <= set(names["cities"]["name"]) and not names["cities"]["is_noise"].any()
    assert "Tokyo" in set(names["metros"]["city"])
    assert names["memberships"].argmax(axis=1).tolist() == names["segments"].estimator.labels_.tolist()
