"""The Gaussian experiment, against its closed forms and the published tables."""

import json
import math

import pytest
from typer.testing import CliRunner

from rational_info.cli import app
from rational_info.experiments.gaussian import worked_tables


def invoke(tmp_path, settings):
    (tmp_path / "config.yaml").write_text(settings)
    return CliRunner().invoke(app, ["gaussian", "--config", f"{tmp_path}/config.yaml", "--out", f"{tmp_path}/out"])


def test_the_command_reproduces_the_paper(tmp_path):
    result = invoke(tmp_path, "runs: 150000")
    assert result.exit_code == 0, result.output
    assert "Lindley" in result.output
    assert len(list((tmp_path / "out").glob("*.png"))) == 6
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["mutual_information_bits"] == pytest.approx(math.log2(41))
    assert summary["first_view_min_bits"] == pytest.approx(math.log2(41) - 40 / 41 / math.log(2), abs=1e-3)
    assert summary["mean_bits"] == pytest.approx([math.log2(41)] * 4, abs=0.02)
    assert summary["negative_fraction"] == pytest.approx([0, 0.00046, 0.0040, 0.0074], rel=0.35)
    assert summary["realization"]["laplace_scale_bits"] == pytest.approx(1.425, abs=0.015)
    examples = summary["example_bits"]
    assert examples["inconsistent"][1] < -30 < examples["minimum"][-1] < -5 < 15 < examples["maximum"][-1]
    assert summary["inconsistent_probability_bound"] == pytest.approx(2 ** examples["inconsistent"][1], abs=0, rel=1e-9)


def test_a_bad_setting_is_named(tmp_path):
    result = invoke(tmp_path, "noise: 0")
    assert result.exit_code == 1
    assert "'noise' must be" in result.output


def test_worked_tables():
    paper, slides = worked_tables().values()
    assert paper["KL"] == pytest.approx([3.02, 10.44, 13.46, 3.02, 0.07, 3.09], abs=0.01)
    assert paper["Lindley"] == pytest.approx([3.02, 0.30, 3.32] * 2, abs=0.01)
    assert paper["Proposed"] == pytest.approx([-7.11, 10.44, 3.32, 3.25, 0.07, 3.32], abs=0.01)
    assert slides["KL"] == pytest.approx([1.87, 0.72, 2.59, 1.87, 4.78, 6.65], abs=0.01)
    assert slides["Lindley"] == pytest.approx([1.87, 1.45, 3.32] * 2, abs=0.01)
    assert slides["Proposed"] == pytest.approx([2.60, 0.72, 3.32, -1.46, 4.78, 3.32], abs=0.01)
