"""The examples, and the Python in the manual, run as written."""

import argparse
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import pysuper
from pysuper.cli import COMMANDS, main

ROOT = Path(__file__).parent.parent
PRINTS = {
    "rmsnorm_matmul.py": r"1 launch.*Relative error: \d\.\de-04",
    "alibi_attention.py": r"1 launch.*rescaled",
    "serving.py": r"(\w+ +\d+\.\d us modelled\n){16}",
    "top_p_sampling.py": r"expansion of a sort.*same token as NumPy: True",
    "linear_attention.py": r"mamba2: .* chunks.*: \de-03.*deltanet: .* chunks.*: \de-03",
    "packed_prefill.py": r"2 launches.*times assume.*computed 1\d% of the tiles.*error: \d\.\de-0[34]",
    "mixture_of_experts.py": r"group the rows.*Decode: 2 launches, .*e-03.*Prefill: \d launches, .*e-03",
    "check_a_rewrite.py": r"centred_afterwards: equal.*centred_wrongly: different",
    "offload_convolutions.py": r"2 composites.*relu_1 covers mine.conv_bias_relu.*error: \d\.\de-07",
}
WITHOUT_EXTRAS = """
from importlib.machinery import PathFinder
find, extras = PathFinder.find_spec, "cupy distributed onnx pygraphviz scipy torch triton".split()
PathFinder.find_spec = lambda name, *rest: None if name in extras else find(name, *rest)
"""


def python_on(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    return "\n".join(blocks)


@pytest.fixture(autouse=True)
def scratch_folder_and_no_gpu(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYSUPER_SIMULATE", "1")


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_prints_what_it_promises(example, capsys):
    runpy.run_path(example, run_name="__main__")
    assert re.search(PRINTS[example.name], capsys.readouterr().out, re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [
        "docs/tracing.md",
        "docs/operators.md",
        "docs/usage.md",
        "docs/tuning.md",
        "docs/gpus.md",
        "docs/steering.md",
        "docs/training.md",
        "docs/codegen.md",
        "docs/serving.md",
        "docs/data-dependent.md",
        "docs/grouped-products.md",
        "docs/verification.md",
        "docs/mirage.md",
        "docs/composites.md",
        "docs/drawing.md",
        "docs/search.md",
        "docs/rewrites.md",
        "docs/blackwell.md",
    ],
)
def test_the_python_on_a_page_runs(page):
    exec(compile(python_on(page), page, "exec"), {})


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_first_pages_need_no_extra(page, tmp_path):
    command = [sys.executable, "-c", WITHOUT_EXTRAS + python_on(page)]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert list(tmp_path.glob("kernels/*.cu"))


def test_the_page_of_forms_has_what_each_stage_prints(request):
    path, forms = ROOT / "docs" / "forms.md", runpy.run_path(ROOT / "docs" / "forms.py")["forms"]()
    listing = re.compile(r"(<!-- ([\w ]+) -->\n```\w+\n).*?```", re.DOTALL)
    page, count = listing.subn(lambda found: f"{found[1]}{forms[found[2]].rstrip()}\n```", path.read_text())
    if request.config.getoption("--update-snapshots"):
        path.write_text(page)
    assert (count, page) == (len(forms), path.read_text())


def test_the_manifest_on_its_page_is_the_example_and_runs(tmp_path):
    manifest = ROOT / "examples" / "manifest.json"
    assert manifest.read_text() in (ROOT / "docs" / "many-programs.md").read_text()
    assert main(["search", str(manifest), "--out", "kernels"]) == 0
    assert (tmp_path / "kernels" / "h100" / "rmsnorm_matmul_1.cu").exists()


def test_the_reference_has_every_name_command_and_flag():
    quoted = " ".join(re.findall(r"`([^`\n]+)`", (ROOT / "docs" / "reference.md").read_text()))
    names = {*pysuper.__all__, *COMMANDS} - {*pysuper.mirage.__all__, "__version__"}
    for command in COMMANDS.values():
        command.add_arguments(parser := argparse.ArgumentParser(add_help=False))
        names |= set(re.findall(r"--[\w-]+", parser.format_usage()))
    assert names - set(re.findall(r"[\w-]+", quoted)) == set()


def test_the_command_in_the_reference_runs(tmp_path):
    (command,) = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "reference.md").read_text(), re.DOTALL)
    words = shlex.split(command.replace("\\\n", ""))
    assert main([each.replace("examples/", f"{ROOT}/examples/") for each in words[1:]]) == 0
    assert (tmp_path / "kernels" / "rmsnorm_matmul.cu").exists()


def test_every_link_leads_to_a_file_and_a_heading():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / (file or page.name)
            assert target.exists(), (page.name, file)
            if heading:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in titles]
                assert heading in anchors, (page.name, file, heading)
