from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).resolve().parents[2] / "docs" / "notebooks"


def outputs_of(name, folder, monkeypatch, check):
    """Run the notebook, and then the code `check` in the same kernel."""
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(NOTEBOOKS / name, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "commit notebooks without outputs"
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def shown(outputs, kind):
    return [output["data"][kind] for output in outputs if kind in output.get("data", {})]


def test_topics(shared_data, tmp_path, monkeypatch):
    monkeypatch.setenv("BANKING77", str(shared_data / "real" / "banking77.parquet"))
    outputs = outputs_of("topics.ipynb", tmp_path, monkeypatch, "assert run.summary['n_clusters'] > 20")
    assert len(shown(outputs, "image/png")) == 2
    assert any("12 clusters in 13,083 rows" in html for html in shown(outputs, "text/html"))
    assert any(output.get("name") == "stdout" and "neighbours: " in output["text"] for output in outputs)


def test_decision_graph(tmp_path, monkeypatch):
    check = "assert (coarse.n_clusters_, chosen.n_clusters_) == (4, 5) and chosen.cluster_sizes_.min() > 140"
    assert len(shown(outputs_of("decision_graph.ipynb", tmp_path, monkeypatch, check), "image/png")) == 4
