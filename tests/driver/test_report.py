import dataclasses
import json
import re

import pytest
from small_programs import best, gated, with_workspace

from pysuper.devices import DEVICES
from pysuper.report import SCREENFUL, WIDTH, Report


def test_it_tells_the_time_and_each_launch():
    report = best(gated).report
    text, (launch,) = str(report), report.launches
    assert text.startswith(f"gated for a100: 1 launch, {report.microseconds:.1f} us modelled")
    assert "measured" not in text
    (row,) = [line.split() for line in text.splitlines() if line.startswith(f"{launch.entry} ")]
    assert row[1:4] == [str(launch.grid[0]), str(launch.block[0]), str(launch.registers)]


def test_the_limit_counts_each_input_and_output_once():
    report = best(gated).report
    assert (report.limit.bytes, report.limit.flops) == (2 * (16 * 64 + 64 * 32 + 16 * 32), 2 * 16 * 64 * 32)
    a100 = DEVICES["a100"]
    moving = report.limit.bytes / a100.memory_gbps / 1e3
    assert report.limit.microseconds == pytest.approx(a100.launch_microseconds + moving)
    assert report.limit.microseconds <= report.microseconds <= report.unfused_microseconds


def test_the_unfused_program_keeps_an_activation_with_its_product():
    assert best(gated).report.unfused_launches == 1


def test_runners_up_are_in_order_and_say_why_they_lost():
    report = best(with_workspace).report
    times = [each.microseconds for each in report.runners_up]
    assert times == sorted(times)
    assert len({each.difference for each in report.runners_up}) == len(report.runners_up) > 0
    for each in report.runners_up:
        causes = "needs|takes|is no better" if each.microseconds >= report.microseconds else "takes|gains"
        assert re.match(f"it ({causes})", each.lost_because)


def test_it_names_the_steps_and_lists_each_kernel_under_its_exported_name(tmp_path):
    result = best(with_workspace)
    text, plan = result.report.explain(), json.loads(result.export(tmp_path)[2].read_text())
    assert set(result.report.steps) == {step for each in result.report.launches for step in each.steps}
    assert all(step in text for step in result.report.steps)
    for launch in plan["launches"]:
        listing = text.partition(f"\n\n{launch['entry']}")[2]
        assert all(f"{each['buffer']}[" in listing for each in launch["args"] if each["buffer"][:3] == "out")
        assert "grid" in listing or "whole" in listing


def test_a_long_report_is_cut_to_a_screen_and_explained_in_full():
    report = best(with_workspace).report
    long = dataclasses.replace(report, launches=report.launches * 50, steps=[f"step {n}" for n in range(50)])
    lines = str(long).splitlines()
    assert len(lines) <= SCREENFUL
    assert max(map(len, lines)) <= WIDTH
    assert "step 49" in long.explain()
    assert "tensor cores" in long.explain()


def test_json_holds_all_of_it():
    report = best(with_workspace).report
    fields = json.loads(report.to_json())
    assert (fields["format"], fields["timing"]) == (1, "modelled")
    assert Report.from_json(report.to_json()) == report
