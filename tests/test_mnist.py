import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from idx_files import write_root

from rational_info.errors import InputError
from rational_info.experiments import mnist, mnist_figures
from rational_info.experiments.classifier import train_and_test
from rational_info.experiments.digits import load_digits
from rational_info.experiments.settings import MnistSettings


@pytest.fixture(scope="module")
def settings(device):
    return replace(MnistSettings.load(), accelerator=device.type, max_epochs=3, batch_size=32)


@pytest.fixture(scope="module")
def splits(tmp_path_factory):
    return load_digits(write_root(tmp_path_factory.mktemp("data")))


@pytest.fixture(scope="module")
def result(splits, settings):
    return mnist.run(splits, settings)


def test_wrong_labels_on_real_digits_turn_negative(settings):
    pytest.importorskip("mlxtend")
    summary = mnist.run(load_digits(), replace(settings, max_epochs=2)).summary()
    original, mismatched = summary["original"], summary["mismatched"]
    assert "mlxtend" in summary["dataset"]
    assert original["count"] + mismatched["count"] == 1000
    assert original["mean_bits"] > 2.8
    assert original["negative_fraction"] < 0.04
    assert mismatched["mean_bits"] < -7
    assert mismatched["negative_fraction"] > 0.94


def test_the_seed_decides_the_result(splits, settings, result):
    assert mnist.run(splits, settings).samples().equals(result.samples())
    other = mnist.run(splits, replace(settings, seed=1, max_epochs=1))
    assert other.training.epochs[1] != result.training.epochs[1]
    assert not other.samples()["label"].equals(result.samples()["label"])


def test_the_partition_moves_and_its_sum_does_not(result, device):
    epochs = result.training.epochs
    assert result.training.device == device.type
    assert [epoch.number for epoch in epochs] == [0, 1, 2, 3]
    assert [epoch.predictive_bits + epoch.residual_bits for epoch in epochs] == pytest.approx([math.log2(10)] * 4)
    assert epochs[0].predictive_bits < 0.1 < 2 < epochs[-1].predictive_bits


def test_training_stops_early_and_the_best_weights_are_tested(splits, settings):
    # Validation labels that contradict the training labels lose information in every epoch.
    contrary = splits.validation._replace(labels=(splits.validation.labels + 5) % 10)
    training = train_and_test(
        replace(splits, validation=contrary, test=contrary), replace(settings, max_epochs=9, patience=2)
    )
    assert (training.best_epoch, training.epochs[-1].number) == (1, 3)
    assert training.test.predictive.mean() == pytest.approx(training.epochs[1].predictive_bits, abs=1e-3)


@pytest.mark.parametrize("count", [3, 30])
def test_a_gallery_shows_the_extremes_under_their_own_captions(result, count):
    samples, images = result.groups()["mismatched"].tail(count), result.splits.test.images
    axes = mnist_figures.gallery("mismatched", samples, images, "bars").axes
    bits = samples["predictive_bits"]
    for ax, row in (axes[0], bits.idxmin()), (axes[8 + min(count, 8) - 1], bits.idxmax()):
        np.testing.assert_array_equal(ax.images[0].get_array(), images[row].numpy())
        label, original, predicted = samples.loc[row, ["label", "original_label", "predicted"]].astype(int)
        assert ax.get_title() == f"Label {label}\nOriginally {original}\nPredicted {predicted}"
        assert ax.get_xlabel().replace("−", "-") == f"{bits[row]:.1f} bits"


def test_every_figure_names_its_data(result):
    groups = result.groups()
    for figure in (
        mnist_figures.histogram(groups, "bars"),
        mnist_figures.gallery("original", groups["original"], result.splits.test.images, "bars"),
        mnist_figures.partition(result.training, "bars"),
    ):
        assert "bars" in [text.get_text() for text in figure.texts]


def test_relabeling_nothing_is_refused(splits, settings):
    with pytest.raises(InputError, match="mismatches 0 of 100"):
        mnist.run(splits, replace(settings, relabel_fraction=0.001))


def test_asking_for_a_missing_gpu_is_refused(splits, settings, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="no CUDA device"):
        mnist.run(splits, replace(settings, accelerator="cuda"))
