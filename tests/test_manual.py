"""The examples, and the Python in the manual, run as written."""

import re
import runpy
from pathlib import Path

import pytest

from pysuper.cli import main

ROOT = Path(__file__).parent.parent
PRINTS = {
    "rmsnorm_matmul.py": r"1 launch.*Relative error: \d\.\de-04",
    "alibi_attention.py": r"1 launch.*rescaled",
    "serving.py": r"(\w+ +\d+\.\d us modelled\n){16}",
    "check_a_rewrite.py": r"centred_afterwards: equal.*centred_wrongly: different",
    "offload_convolutions.py": r"2 composites.*relu_1 covers mine.conv_bias_relu.*error: \d\.\de-07",
}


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
        "README.md",
        "docs/operators.md",
        "docs/usage.md",
        "docs/tuning.md",
        "docs/codegen.md",
        "docs/serving.md",
        "docs/verification.md",
        "docs/mirage.md",
        "docs/composites.md",
        "docs/drawing.md",
    ],
)
def test_the_python_on_a_page_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    exec(compile("\n".join(blocks), page, "exec"), {})


def test_the_manifest_on_its_page_is_the_example_and_runs(tmp_path):
    manifest = ROOT / "examples" / "manifest.json"
    assert manifest.read_text() in (ROOT / "docs" / "many-programs.md").read_text()
    assert main(["search", str(manifest), "--out", "kernels"]) == 0
    assert (tmp_path / "kernels" / "h100" / "rmsnorm_matmul_1.cu").exists()
