import json
from html.parser import HTMLParser

import numpy as np
import pytest
import small_programs

import pysuper
from pysuper.cli import main
from pysuper.devices import DEVICES
from pysuper.draw import drawing
from pysuper.draw.page import write_page
from pysuper.draw.roofline import roofline


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data

    def values(self, *keys):
        return [value for key, value in self.attributes if key in keys]


def searched(document, folder):
    (folder / "graph.json").write_text(json.dumps(document))
    assert main(["search", str(folder / "graph.json"), "--out", str(folder), "--name", "k", "--json"]) == 0
    return Page(folder / "k.html")


def gated():
    return pysuper.trace(small_programs.gated, *small_programs.draw(small_programs.gated))


def test_a_search_writes_a_whole_page_in_which_names_stay_text(tmp_path, capsys):
    document = json.loads(gated().to_json())
    document["name"] = name = '</title><script src="x">*/\\'
    document["nodes"][0]["name"] = argument = "<img src=x onerror=1> */ \\"
    page = searched(document, tmp_path)
    report = json.loads(capsys.readouterr().out)

    assert page.tags.count("svg") == 4  # before, after, the kernel and the roofline
    assert not {"script", "img"} & set(page.tags) and name in page.text and argument in page.text
    assert all(each.startswith(("#", "data:")) for each in page.values("href", "src", "xlink:href"))
    ids = page.values("id")
    assert len(ids) == len(set(ids)) and {each[1:] for each in page.values("href") if each[0] == "#"} <= set(
        ids
    )
    for said in [*report["steps"], *report["verification"], *(e["difference"] for e in report["runners_up"])]:
        assert said in page.text
    cuda = (tmp_path / "k.cu").read_text()
    assert all(line in page.text for line in cuda.splitlines())
    assert not any("<img" in line.partition("//")[0] or line.endswith(" */ \\") for line in cuda.splitlines())


@pytest.mark.parametrize("function", [lambda x: x.T, lambda x: x[:0]])
def test_a_page_without_arithmetic_has_no_roofline(function, tmp_path):
    graph = pysuper.trace(function, pysuper.spec((8, 8), "float32"))
    assert "no arithmetic" in searched(json.loads(graph.to_json()), tmp_path).text


def test_without_the_extra_the_page_lacks_only_graphs(tmp_path, monkeypatch):
    monkeypatch.setattr(drawing, "find_spec", lambda name: None)
    best = small_programs.best(small_programs.gated)
    page = Page(write_page(best.export(tmp_path)[0], gated(), best, DEVICES["a100"]))
    assert page.tags.count("svg") == 1 and "[draw]" in page.text
    assert best.report.launches[0].programs[0] in page.text


def test_the_roofline_places_the_result():
    report, device = small_programs.best(small_programs.gated).report, DEVICES["a100"]
    plot = roofline(gated().kn, report, device)
    limit, _, result = plot.marks
    flops = 2 * 16 * 64 * 32
    assert limit.intensity == pytest.approx(flops / (2 * (16 * 64 + 64 * 32 + 16 * 32)))
    assert result.tflops == pytest.approx(flops / report.microseconds / 1e6)
    for mark in plot.marks:
        assert mark.tflops < mark.intensity * device.memory_gbps / 1e3
        assert (
            plot.x.start < plot.x(mark.intensity) < plot.x.end
            and plot.y.end < plot.y(mark.tflops) < plot.y.start
        )
    assert np.isclose(plot.x(100) - plot.x(10), plot.x(10) - plot.x(1), atol=0.2)
