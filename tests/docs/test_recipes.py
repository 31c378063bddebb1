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
    assert all(exemplar["text"] for exemplar in names["topic"].exemplars)
    assert "Tokyo" in set(names["regions"].nlargest(10, "people")["city"])
    assert names["memberships"].argmax(axis=1).tolist() == names["new"]["cluster"].tolist()
