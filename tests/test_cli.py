import errno
import json
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from fsspec.implementations.local import LocalFileOpener
from idx_files import write_root
from typer.testing import CliRunner

from rational_info import cli
from rational_info.errors import InputError
from rational_info.files import write_files

EARLIER = {"summary.json": "earlier", "notes.txt": "mine"}
QUICK = "--data data --config quick.yaml"


@pytest.fixture(autouse=True)
def out(tmp_path, monkeypatch, device):
    """The default output folder, with earlier results, in a working folder that holds small data and a config."""
    monkeypatch.chdir(tmp_path)
    write_root(tmp_path / "data")
    Path("quick.yaml").write_text(f"max_epochs: 2\nbatch_size: 32\naccelerator: {device.type}")
    Path("misspelt.yaml").write_text("sede: 1")
    out = Path("results/mnist")
    out.mkdir(parents=True)
    for name, text in EARLIER.items():
        (out / name).write_text(text)
    return out


def mnist(arguments):
    return CliRunner().invoke(cli.app, f"mnist {arguments}", catch_exceptions=False)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_a_run_writes_and_prints_figures_that_agree(out):
    run = mnist(QUICK)
    assert run.exit_code == 0
    pictures = {"histogram.png", "gallery-original.png", "gallery-mismatched.png", "partition.png"}
    assert {path.name for path in out.iterdir()} == {*pictures, "report.html", "samples.csv", *EARLIER}
    assert b'<img src="data:image/png' in (out / "report.html").read_bytes()
    assert all((out / name).read_bytes().startswith(b"\x89PNG") for name in pictures)
    assert {path.name for path in Path().iterdir()} == {"data", "results", "quick.yaml", "misspelt.yaml"}

    summary, samples = json.loads((out / "summary.json").read_text()), pd.read_csv(out / "samples.csv")
    for group, query in ("original", "label == original_label"), ("mismatched", "label != original_label"):
        bits = samples.query(query)["predictive_bits"]
        expected = {"count": len(bits), "mean_bits": bits.mean(), "negative_fraction": (bits < 0).mean()}
        assert summary[group] == pytest.approx(expected, abs=1e-5)
        assert f"{bits.mean():.2f}" in run.stdout
    for text in summary["dataset"], "Epoch  2", "5,521", "99.15%":
        assert text in run.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--config misspelt.yaml", "Did you mean 'seed'?"),
        ("--config [red]absent.yaml", "Cannot read [red]absent.yaml: No such file"),
        ("--config data", "Cannot read data"),
        ("--data absent", "No MNIST in absent"),
        ("--data quick.yaml", "No MNIST in quick.yaml"),
        ("--download", "Add --data DIR"),
        (f"{QUICK} --out quick.yaml", "Cannot write results into quick.yaml: it is a file"),
        (f"{QUICK} --out quick.yaml/below", "Give --out a writable folder"),
    ],
)
def test_a_mistake_gets_one_line_before_any_training(out, arguments, message):
    run = mnist(arguments)
    assert run.exit_code == 1
    assert message in run.stderr
    assert run.stderr.count("\n") == 1
    assert "Epoch" not in run.stdout
    assert contents(out) == EARLIER


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_stopping_in_mid_training_fails_and_keeps_earlier_results(out, monkeypatch, stop):
    monkeypatch.setattr(cli.mnist, "_print_epoch", lambda epoch: epoch.number == 1 and signal.raise_signal(stop))
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores Ctrl-C
    try:
        run = mnist(QUICK)
    finally:
        signal.signal(signal.SIGINT, inherited)
    assert run.exit_code == 130
    assert "Interrupted" in run.stderr
    assert contents(out) == EARLIER


def test_a_full_disk_replaces_nothing(out, monkeypatch):
    def write_unless_large(file, content):
        if len(content) > 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        file.f.write(content)

    monkeypatch.setattr(LocalFileOpener, "write", write_unless_large)
    with pytest.raises(InputError, match="No space left"):
        write_files(out, {"summary.json": b"new", "histogram.png": b"large"})
    assert contents(out) == EARLIER


def test_a_folder_in_the_way_replaces_nothing(out):
    (out / "histogram.png").mkdir()
    with pytest.raises(InputError, match="png is a folder"):
        write_files(out, {"summary.json": b"new", "histogram.png": b"new"})
    assert (out / "summary.json").read_text() == "earlier"


def test_the_experiment_runs_as_a_script(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["mnist.py", "--data", "absent"])
    with pytest.raises(SystemExit, match="1"):
        runpy.run_path(str(Path(__file__).parents[1] / "experiments" / "mnist.py"), run_name="__main__")
    assert "No MNIST in absent" in capsys.readouterr().err


def test_help_loads_no_slow_library():
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-c",
        "from rational_info.cli import main; main()",
        "mnist",
        "--help",
    ]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "torchvision root" in run.stdout
    assert "typer" in imported
    assert not imported & {"lightning", "matplotlib", "pandas", "torch"}


def test_a_double_colon_is_part_of_a_folders_name(tmp_path):
    (tmp_path / "run").write_text("mine")
    write_files(tmp_path / "run::1", {"summary.json": b"new"})
    assert ((tmp_path / "run").read_text(), contents(tmp_path / "run::1")) == ("mine", {"summary.json": "new"})
