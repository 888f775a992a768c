"""What editors and notebooks see."""

import ast
from pathlib import Path

import bs4
import numpy as np
import pytest
from torch import nn

import weightport
from tests.support.places import RESNET18
from weightport.model.results import Result


def test_editors_see_each_name_where_it_is_found_at_run_time():
    tree = ast.parse(Path(weightport.__file__).read_text())
    imports = [
        node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and "weightport" in node.module
    ]
    seen = {name.asname: node.module for node in imports for name in node.names}
    assert seen == {name: getattr(weightport, name).__module__ for name in weightport.__all__}
    assert seen.keys() == weightport._HOMES.keys()


def test_a_notebook_shows_a_result_as_tables_and_names_as_text():
    page = bs4.BeautifulSoup(weightport.inspect(RESNET18)._repr_html_(), "html.parser")
    assert page.find("td", string="architecture").next_sibling.text.startswith("ResNet-18")
    assert "<td" in weightport.formats()._repr_html_().partition("detectron2")[2]
    result = weightport.diff({"<b>w": np.arange(3.0)}, {"<script>": np.arange(3.0)})
    page = bs4.BeautifulSoup(result._repr_html_(), "html.parser")
    assert not page.script
    assert "<script>" in page.text
    assert "<script>" in repr(result)


def test_a_notebook_shows_a_findings_place_and_consequences():
    effect = weightport.Finding.error("exploding-activations", where="", message="Activations explode.")
    cause = weightport.Finding.error("input-scale", where="conv1_w", message="Wrong.", consequences=(effect,))
    page = Result(findings=(cause,))._repr_html_()
    assert "at conv1_w" in page
    assert "as a result [exploding-activations]: Activations explode." in page


def test_a_misspelt_keyword_is_named_where_no_layout_is_read(tmp_path):
    with pytest.raises(TypeError, match="dryrun"):
        weightport.convert({"w": np.ones(3)}, "safetensors", tmp_path / "out", keep_names=True, dryrun=True)


def test_a_table_takes_no_options_that_it_would_ignore(tmp_path):
    (table := tmp_path / "t.yaml").write_text("version: 2\ntensors: {weight: w}")
    with pytest.raises(weightport.WeightportError, match="network"):
        weightport.load_into(nn.Linear(3, 1, False), {"w": np.ones((1, 3), "f4")}, table, network="ema")
