import gzip
import hashlib
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import torch
from idx_files import idx_bytes, write_root
from torchvision.datasets import MNIST

from rational_info.errors import InputError
from rational_info.experiments.digits import Digits, load_digits, relabel
from rational_info.experiments.settings import MnistSettings


@pytest.fixture
def root(tmp_path):
    return write_root(tmp_path / "data")


def load_settings(folder, content):
    (folder / "mine.yaml").write_bytes(content)
    return MnistSettings.load(folder / "mine.yaml")


@pytest.mark.parametrize(
    ("content", "changes"),
    [
        (b"# nothing", {}),
        (b"seed: 7\ndropout: 0", {"seed": 7, "dropout": 0}),
        (b"learning_rate: 1e-4", {"learning_rate": 0.0001}),
    ],
)
def test_a_config_overrides_only_the_keys_it_names(tmp_path, content, changes):
    assert load_settings(tmp_path, content) == replace(MnistSettings.load(), **changes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"learnign_rate: 0.1", "unknown setting, 'learnign_rate'. Did you mean 'learning_rate'"),
        (b"3: 4", "unknown setting, 3. The settings are: seed, "),
        (b"max_epochs: 0", "'max_epochs' must be a whole number from 1 .*, not 0"),
        (b"max_epochs: 2.5", "not 2.5"),
        (b"max_epochs: yes", "not True"),
        (b"seed:", "'seed' must be .*, not None"),
        (b"seed: -1", "not -1"),
        (b"learning_rate: .nan", "not nan"),
        (b"learning_rate: fast", "not 'fast'"),
        (b"dropout: 1", "'dropout' must be"),
        (b"accelerator: tpu", "auto, cpu or cuda"),
        (b"seed: 1\n\tdropout: 0", "mine.yaml is not valid YAML at line 2"),
        (b"seed: 2020-13-45", "not valid YAML"),
        (b"\x89PNG", "not valid YAML"),
        (b"seed=1", "does not map settings to values"),
    ],
)
def test_a_bad_config_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        load_settings(tmp_path, content)


def test_a_root_is_split_five_to_one_and_its_test_set_stays_in_order(root):
    splits = load_digits(root)
    assert (len(splits.train.labels), len(splits.validation.labels)) == (300, 60)
    assert len(torch.cat([splits.train.images, splits.validation.images]).unique(dim=0)) == 360
    assert torch.equal(splits.test.images, MNIST(root, train=False).data)
    assert not torch.equal(splits.train.images, load_digits(root, seed=1).train.images)


def test_other_files_are_not_called_mnist(root):
    assert load_digits(root).name == "Files that differ from the published MNIST (460 digits)"


def test_relabeling_half_mismatches_45_percent_evenly():
    digits = Digits(torch.empty(0), torch.zeros(100_000, dtype=torch.long))
    shares = relabel(digits, 0.5, seed=0).labels.bincount() / 100_000
    assert shares.tolist() == pytest.approx([0.55] + [0.05] * 9, abs=0.003)
    assert not digits.labels.any()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("train-images-idx3-ubyte", b"", "cut short"),
        ("train-images-idx3-ubyte", idx_bytes(np.zeros((9, 28, 28)))[:-1], "cut short"),
        ("train-images-idx3-ubyte", idx_bytes(np.zeros((0, 28, 28))), "cut short"),
        ("train-images-idx3-ubyte", idx_bytes(np.zeros(9)), "not an IDX file"),
        ("t10k-images-idx3-ubyte", idx_bytes(np.zeros((9, 32, 32))), r"measure \(32, 32\)"),
        ("t10k-labels-idx1-ubyte", b"<html>Not found</html>", "not an IDX file"),
        ("t10k-labels-idx1-ubyte", idx_bytes(np.zeros(99)), "99 labels for 100 images"),
        ("t10k-labels-idx1-ubyte", idx_bytes(np.full(100, 10)), "the label 10,"),
    ],
    ids=["empty", "truncated", "no images", "labels as images", "wrong size", "web page", "too few labels", "no digit"],
)
def test_a_damaged_file_is_named(root, name, content, cause):
    (root / "MNIST" / "raw" / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} is damaged: .*{cause}.*--download"):
        load_digits(root)


@pytest.fixture
def mirror(root, monkeypatch):
    """The folder that a loopback server offers to torchvision in place of its mirrors."""
    folder, resources = root / "MNIST" / "raw", []
    for path in sorted(folder.iterdir()):
        packed = gzip.compress(path.read_bytes())
        path.with_suffix(".gz").write_bytes(packed)
        resources.append((f"{path.name}.gz", hashlib.md5(packed).hexdigest()))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(MNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/"])
        monkeypatch.setattr(MNIST, "resources", resources)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield folder
        server.shutdown()


@pytest.mark.usefixtures("mirror")
def test_nothing_is_fetched_until_asked(root, tmp_path):
    with pytest.raises(InputError, match=r"train-images-idx3-ubyte is missing\. Add --download"):
        load_digits(tmp_path / "new")
    assert not (tmp_path / "new").exists()
    assert torch.equal(load_digits(tmp_path / "new", download=True).test.images, load_digits(root).test.images)


def test_a_failed_download_names_its_cause_and_can_be_resumed(mirror, tmp_path):
    archive = mirror / "train-labels-idx1-ubyte.gz"
    archive.rename(tmp_path / "aside")
    with pytest.raises(InputError, match=r"Could not download .*404"):
        load_digits(tmp_path / "new", download=True)
    (tmp_path / "aside").rename(archive)
    assert len(load_digits(tmp_path / "new", download=True).train.labels) == 300
