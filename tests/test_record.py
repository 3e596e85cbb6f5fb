"""The recorder, `score` and the record's values."""

import copy
import math
import tracemalloc

import numpy as np
import pytest
import torch
from lightning_runs import Fit, Model, assert_frozen_record, bits, dataset, index_of, loader
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Subset, default_collate

import rational_info as ri
from rational_info.recording import epoch, pipeline


def record_of(epochs, labels, ids=None, **options):
    recorder = ri.Recorder(**options)
    ids = torch.arange(len(labels)) if ids is None else ids
    for logits in epochs:
        for rows in torch.randperm(len(labels)).split(16):
            recorder.update(ids[rows], logits[rows], labels[rows])
        recorder.end_epoch()
    return recorder.record()


def test_a_plain_loop_gives_the_callbacks_record(tmp_path, device):
    expected = Fit(tmp_path, device, Model(learning_rate=0.1), loader(), max_epochs=3).callback.record()
    model, recorder = Model(learning_rate=0.1).to(device), ri.Recorder()
    optimizer = model.configure_optimizers()
    for _ in range(3):
        for inputs, labels in loader():
            inputs, labels = inputs.to(device), labels.to(device)
            recorder.update(index_of(inputs), logits := model(inputs), labels)
            optimizer.zero_grad()
            F.cross_entropy(logits, labels).backward()
            optimizer.step()
        recorder.end_epoch()
    for name in "ids", "labels", "history", "predictive", "probabilities", "epochs":
        np.testing.assert_array_equal(getattr(recorder.record(), name), getattr(expected, name))


def test_averages_discount_untrained_and_memorizing_epochs(device):
    epochs, labels = 3 * torch.randn(4, 400, 5), torch.randint(5, (400,))
    epochs[1:] = 0.1 * epochs[1:] + 6 * F.one_hot(labels, 5)
    epochs[1:3, :40] = epochs[1:3, :40].roll(1, 2)  # the first is firm but random, and the last disputes nothing
    record = record_of(epochs.to(device), labels.to(device))
    probabilities = epochs.double().softmax(2).numpy()
    margins = probabilities.max(2) - probabilities[:, range(400), labels]
    weights = np.maximum((margins[[0, 0, 1, 2]] * margins).mean(1), 1e-9) ** 3
    confusions = np.histogram2d(labels, probabilities[0].argmax(1), 5)[0] / 400
    by_chance = confusions.sum(0) @ confusions.sum(1)
    kappa = (confusions.trace() - by_chance) / (1 - by_chance)
    weights[0] = weights[1] ** 2 / weights[0] * max(kappa / 0.25, 0.01) ** 6
    weights /= [1, 2, 3, 4]
    weights /= weights.sum()
    assert weights[1:3].sum() > 0.998
    history = np.stack([bits(logits, labels) for logits in epochs], 1)
    np.testing.assert_allclose(record.epoch_weights, weights, rtol=1e-4, atol=1e-20)
    np.testing.assert_allclose(record.history, history, atol=1e-5)
    np.testing.assert_allclose(record.predictive, history @ weights, atol=1e-5)
    np.testing.assert_allclose(record.probabilities, np.tensordot(weights, probabilities, 1), atol=1e-6)
    np.testing.assert_array_equal(record.predicted, epochs[2].argmax(1))
    frame = record.to_frame()
    np.testing.assert_allclose(frame[["mean", "variability"]].T, [history.mean(1), history.std(1)], atol=1e-5)


def test_many_classes_are_cut_to_the_label_its_rivals_and_the_rest(device):
    labels, epochs = torch.randint(300, (60,)), 4 * torch.randn(60, 300) + torch.randn(5, 60, 300)
    epochs[:, :30] += 20 * F.one_hot(labels[:30], 300)
    record = record_of(epochs.to(device), labels.to(device))
    exact = np.tensordot(record.epoch_weights, epochs.double().softmax(2).numpy(), 1)
    kept = np.take_along_axis(exact, record.top_classes, 1)
    assert record.probabilities.shape == (60, 9)
    assert all(len(set(row)) == 9 for row in record.top_classes)
    np.testing.assert_array_equal(record.top_classes[:, 0], labels)
    np.testing.assert_allclose(record.label_probability, exact[range(60), labels], rtol=1e-4)
    np.testing.assert_allclose(exact[range(60), record.predicted], exact.max(1), atol=0.05)
    assert (kept - record.probabilities).mean() < 0.002
    assert (record.probabilities <= kept + 1e-6).all()
    np.testing.assert_allclose(record.probabilities.sum(1) + record.remaining_mass, 1, atol=1e-5)
    assert (record.remaining_mass - (1 - kept.sum(1))).mean() < 0.01


@pytest.mark.parametrize("classes", [3, 40])
def test_samples_that_come_and_go(classes, device):
    recorder, expected, earlier = ri.Recorder(), np.full((30, 6), np.nan), []
    labels, sums = torch.randint(classes, (30,)), np.zeros((6, 30))
    for number in range(6):
        ids, logits = torch.randperm(30)[:8], torch.randn(8, classes)
        recorder.update(10**12 - 7 * ids, logits.to(device), labels[ids].to(device))
        recorder.update(10**12 - 7 * ids[:3], -logits[:3].to(device), labels[ids[:3]].to(device))  # second visits
        recorder.end_epoch()
        expected[ids, number], sums[number, ids] = bits(logits, labels[ids]), logits.softmax(1)[range(8), labels[ids]]
        if number % 2:
            earlier.append((recorder.record(), expected[:, : number + 1].copy()))
    for record, history in earlier:  # a record does not change when its recorder goes on
        rows = (10**12 - record.ids) // 7
        assert rows.tolist() == np.flatnonzero(~np.isnan(history).all(1)).tolist()[::-1]
        np.testing.assert_allclose(record.history, history[rows], atol=1e-5)
    weights = record.epoch_weights * ~np.isnan(record.history)
    np.testing.assert_allclose(record.label_probability, (weights * sums.T[rows]).sum(1) / weights.sum(1), rtol=1e-4)


def test_an_endless_epoch_keeps_first_visits_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(epoch, "_COMPACT_FROM", 2000)
    monkeypatch.setattr(pipeline, "_MOST_BATCHES", 2)
    recorder, labels, first = ri.Recorder(), torch.randint(3, (500,)), torch.randn(500, 3)
    recorder.update(range(500), first, labels)
    recorder.update(range(500), first, labels)
    tracemalloc.start()
    for _ in range(200):
        recorder.update(np.arange(500), torch.randn(500, 3), labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    recorder.end_epoch()
    assert peak < 1e6  # all visits would take 4 MB
    np.testing.assert_allclose(recorder.record().predictive, bits(first, labels), atol=1e-5)


def test_extreme_and_missing_values(device):
    inf, nan = math.inf, math.nan
    logits = torch.tensor([[0, -inf], [-inf, 0], [3e8, 3e8], [nan, 0], [0, 1]], device=device)
    record = record_of([logits, logits], torch.tensor([0, 0, 0, 0, -1], device=device), ignore_index=-1)
    assert record.ids.tolist() == [0, 1, 2]
    np.testing.assert_allclose(record.predictive, [1, -inf, 0], atol=1e-6)
    np.testing.assert_allclose(record.variability, [0, inf, 0], atol=1e-6)
    np.testing.assert_allclose(record.probabilities, [[1, 0], [0, 1], [0.5, 0.5]], atol=1e-6)


def test_soft_labels(device):
    logits, labels = torch.randn(20, 4, device=device), torch.rand(20, 4, device=device).softmax(1)
    labels[3] = 0
    record, kept = record_of([logits], labels), np.delete(np.arange(20), 3)
    parts = ri.label_information(logits, labels)
    np.testing.assert_array_equal(record.labels, labels.argmax(1).cpu()[kept])
    np.testing.assert_allclose([record.predictive, record.total], torch.stack(parts[::2]).cpu()[:, kept], atol=1e-6)
    with pytest.raises(ValueError, match="give the class frequencies"):
        record_of([logits], labels, prior="empirical")


def test_a_prediction_equal_to_the_empirical_prior_is_not_negative(device):
    labels = torch.tensor([0] * 7 + [1] * 2 + [2], device=device)
    logits = torch.tensor([0.7, 0.2, 0.1], device=device).log().expand(10, 3)
    assert not record_of([logits], labels, prior="empirical").predictive.any()


@pytest.mark.parametrize(
    ("batches", "error", "says"),
    [
        ([([0.5], 3, [0])], TypeError, "integers or all strings"),
        ([([0, "a"], 3, [0, 0])], TypeError, "integers or all strings"),
        ([([0], 3, [0]), (["a"], 3, [0])], TypeError, "changed from one to the other"),
        ([([0], 3, [0]), None, (["a"], 3, [0])], TypeError, "changed from one to the other"),
        ([([0], 3, [0, 1])], ValueError, "an id for each sample"),
        ([([0], 3, [3])], ValueError, r"0\.\.2"),
        ([([0], 3, [0]), ([1], 4, [0])], ValueError, "3 classes and now have 4"),
        ([(["a", "a"], 3, [0, 1])], ValueError, "'a' had label 0 and now has label 1"),
        ([([7], 3, [0]), None, ([7], 3, [2])], ValueError, "7 had label 0 and now has label 2"),
        ([([], 3, [])], LookupError, "Nothing is recorded yet"),
    ],
)
def test_bad_input_is_named(batches, error, says, device):
    def run():
        for batch in [*batches, None]:
            if batch is None:
                recorder.end_epoch()
            else:
                ids, classes, labels = batch
                labels = torch.tensor(labels, dtype=torch.long, device=device)
                recorder.update(ids, torch.zeros(len(labels), classes, device=device), labels)
        recorder.record()

    recorder = ri.Recorder()
    with pytest.raises(error, match=says):
        run()


def test_score_evaluates_and_leaves_the_model_as_it_was(device):
    model = nn.Sequential(Model().network, nn.Dropout(), nn.Dropout().eval()).to(device)
    data = DataLoader(Subset(dataset(), range(49, -1, -1)), 8, True, num_workers=1, multiprocessing_context="fork")
    record = ri.score(model, data)
    assert_frozen_record(record, torch.utils.data.TensorDataset(*(part.flip(0) for part in dataset().tensors)))
    np.testing.assert_array_equal(record.base_ids, np.arange(49, -1, -1))
    assert [layer.training for layer in model] == [True, True, False]
    assert type(data) is DataLoader
    assert_frozen_record(ri.score(model, list(loader())), dataset())


def test_score_with_a_step(device):
    model = Model().to(device)
    data = loader(shuffle=True, collate_fn=lambda samples: dict(zip("xy", default_collate(samples), strict=True)))
    with pytest.raises(TypeError, match="step=lambda batch"):
        ri.score(model, data)
    assert_frozen_record(ri.score(model, data, step=lambda b: {"logits": model(b["x"]), "target": b["y"]}), dataset())


@pytest.mark.parametrize(
    "data", [lambda: loader(collate_fn=lambda samples: default_collate(samples[::-1])), lambda: iter(loader())]
)
def test_score_guesses_no_ids(data, device):
    model = Model().to(device)
    with pytest.raises(ValueError, match="ids"):
        ri.score(model, data())
    record = ri.score(model, data(), step=lambda b: {"logits": model(b[0]), "target": b[1], "ids": index_of(b[0])})
    assert_frozen_record(record, dataset())


def test_plots_show_the_record():
    record = record_of(torch.randn(3, 40, 3), torch.arange(40) % 3)
    assert "n = 40" in record.plot_histogram().axes[0].get_legend().get_texts()[0].get_text()
    axes = record.plot_classes(["owl", "fox", "elk"]).axes[0]
    assert {"owl", "fox", "elk"} <= {label.get_text() for label in axes.get_xticklabels() + axes.get_yticklabels()}
    border = record.plot_partition().axes[0].collections[0].get_paths()[0].vertices
    for point in enumerate(record.history.mean(0), 1):
        assert np.isclose(border, point, atol=1e-5).all(1).any()
    assert record.plot_map().axes[0].collections[0].get_array().sum() == 40


def test_a_recorder_can_be_copied_while_batches_are_under_way(device):
    logits, labels = torch.randn(600, 4000, device=device), torch.randint(4000, (600,), device=device)
    recorder = ri.Recorder()
    recorder.update(torch.arange(600), logits, labels)  # enough logits to be sent on at once
    twin = copy.deepcopy(recorder)
    twin.end_epoch()
    np.testing.assert_allclose(twin.record().predictive, bits(logits.cpu(), labels.cpu()), atol=1e-4)


def test_epochs_that_know_only_that_a_class_is_rare_count_for_little():
    frequencies = torch.tensor([0.8, 0.17, 0.03])
    labels, recorder = torch.multinomial(frequencies, 3000, replacement=True), ri.Recorder()
    for skill in 0, 0, 0, 1, 1:
        noise = (0.1 + skill) * torch.randn(3000, 3)
        recorder.update(range(3000), frequencies.log() + 6 * skill * torch.eye(3)[labels] + noise, labels)
        recorder.end_epoch()
    record = recorder.record()
    assert record.epoch_weights[:3].sum() < 0.05
    assert record.audit().flagged.sum() < 10
