import shutil

import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--no-skips", action="store_true", help="fail a test that is skipped, unless it needs a GPU"
    )
    parser.addoption("--update-snapshots", action="store_true", help="rewrite the pinned kernels")
    parser.addoption(
        "--sizes", default="1", help="seeds of random tile sizes for the generator: N or FIRST:END"
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("nvcc") and not shutil.which("nvcc"):
        pytest.skip("nvcc is not on PATH")


def fail_if_skipped(node, report):
    excused = hasattr(report, "wasxfail") or node.get_closest_marker("gpu")
    if report.skipped and node.config.getoption("--no-skips") and not excused:
        report.outcome, report.longrepr = "failed", f"--no-skips: {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return fail_if_skipped(item, (yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_if_skipped(collector, (yield))


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSUPER_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("PYSUPER_SIMULATE", raising=False)
        yield
