"""Records of tokens and pixels."""

import math
import re

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, TensorDataset

import rational_info as ri
from rational_info.recording import place_averaging, selection
from rational_info.recording.storage import RecordFileError


def bits(logits, target):
    """Each label's predictive information, NaN where there is none."""
    nats = F.cross_entropy(logits.double(), target, reduction="none").masked_fill(target < 0, math.nan)
    return (math.log2(logits.shape[1]) - nats / math.log(2)).numpy()


def record_of(*epochs, device="cpu", **options):
    recorder = ri.Recorder(**options)
    for logits, target in epochs:
        for ids in torch.randperm(len(target)).split(4):
            recorder.update(ids, logits[ids].to(device), target[ids].to(device))
        recorder.end_epoch()
    return recorder.record()


def at(places):
    return places.sample, *places.position.T


def assert_same(one, other):
    for ours, theirs in (one, other), (one.places, other.places):
        for name in ours.__dataclass_fields__.keys() - {"places"}:
            np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), name, strict=True)


@pytest.mark.parametrize(("classes", "shape"), [(3, (20, 17)), (40, (150,)), (5000, (70,)), (2, (5, 6, 7))])
def test_a_sample_keeps_summaries_its_worst_places_and_a_fair_few(classes, shape, device):
    logits, target = 3 * torch.randn(7, classes, *shape), torch.randint(classes, (7, *shape))
    target[torch.rand(target.shape) < 0.05] = target[3] = -100
    record, expected = record_of((logits, target), device=device), bits(logits, target)
    assert record.ids.tolist() == [0, 1, 2, 4, 5, 6]
    logits, target, expected, places = logits[record.ids], target[record.ids], expected[record.ids], record.places
    flat = expected.reshape(6, -1)
    np.testing.assert_array_equal(record.label_count, (~np.isnan(flat)).sum(1))
    np.testing.assert_allclose(record.history[:, 0], np.nanmean(flat, 1), atol=1e-4)
    np.testing.assert_allclose(record.negative_fraction, (flat < 0).sum(1) / record.label_count, atol=1e-6)
    np.testing.assert_array_equal(record.labels, target.flatten(1)[range(6), np.nanargmin(flat, 1)])

    np.testing.assert_array_equal(places.counts, record.label_count.clip(max=64))
    np.testing.assert_array_equal(places.shapes, [shape] * 6)
    np.testing.assert_array_equal(places.labels, target[at(places)])
    np.testing.assert_allclose(places.predictive, expected[at(places)], atol=1e-4)
    exact = logits.double().softmax(1).movedim(1, -1)[at(places)].numpy()
    if classes > 32:
        rivals = np.sort(np.where(np.arange(classes) == places.labels[:, None], 0, exact))[:, :-9:-1]
        np.testing.assert_allclose(places.probabilities[:, 1:], rivals, rtol=1e-4)
        exact = np.take_along_axis(exact, places.top_classes, 1)
    np.testing.assert_allclose(places.probabilities, exact, rtol=1e-4)
    left_out = expected.copy()
    left_out[at(places)] = np.nan
    for row in np.flatnonzero(record.label_count > 64):
        assert places.fair[places.sample == row].sum() == 32
        assert places.predictive[(places.sample == row) & ~places.fair].max() <= np.nanmin(left_out[row]) + 1e-4


def test_fair_places_are_even_and_ignore_the_prediction():
    target = torch.randint(2, (400, 10, 10))
    one, other = (record_of((torch.randn(400, 2, 10, 10), target)).places for _ in range(2))
    np.testing.assert_array_equal(one.position[one.fair], other.position[other.fair])
    counts = np.bincount(one.position[one.fair] @ [10, 1])
    assert 0.7 < counts.std() / math.sqrt(400 * 0.32 * 0.68) < 1.3


def test_epochs_are_averaged_place_by_place_whatever_the_padding(device, monkeypatch):
    monkeypatch.setattr(place_averaging, "_SAMPLES_AT_A_TIME", 5)
    labels = [torch.randint(4, (length,)) for length in (1, 5, 30, 64, 65, 90, 200, 12, 7, 150, 40, 3)]
    target = pad_sequence(labels, True, -100)
    epochs = 2 * torch.randn(12, 4, 200) + 0.5 * torch.randn(4, 12, 4, 200)
    recorder, seen = ri.Recorder(), np.zeros((12, 4))
    for epoch, logits in enumerate(epochs):
        for ids in torch.randperm(12)[: 12 if epoch == 2 else 9].split(3):
            length, seen[ids, epoch] = max(len(labels[each]) for each in ids), 1
            recorder.update(ids, logits[ids, :, :length].to(device), target[ids, :length].to(device))
        recorder.end_epoch()
    record = recorder.record()
    places, weights = record.places, seen * record.epoch_weights
    each = np.stack([bits(logits, target) for logits in epochs], 1)
    expected = np.einsum("ne,nep->np", weights / weights.sum(1, keepdims=True), each)
    np.testing.assert_array_equal(places.counts, [min(len(each), 64) for each in labels])
    np.testing.assert_allclose(record.predictive, np.nanmean(expected, 1), atol=1e-5)
    np.testing.assert_allclose(places.predictive[places.fair], expected[at(places)][places.fair], atol=1e-5)
    worst = np.nanargmin(expected, 1)
    is_worst = places.position[:, 0] == worst[places.sample]
    np.testing.assert_allclose(places.predictive[is_worst], np.nanmin(expected, 1), atol=1e-5)
    assert (np.diff(places.sample * 1000 + places.position[:, 0]) > 0).all()


@pytest.mark.parametrize("kind", ["masks", "crops"])
def test_other_labels_in_each_epoch_are_never_mixed(kind):
    epochs = []
    for size in 9, 12, 10:
        target = torch.randint(2, (6, size, size) if kind == "crops" else (6, 40))
        epochs.append((torch.randn(6, 2, *target.shape[1:]), target))
        if kind == "masks":
            target[torch.rand(6, 40) < 0.5] = -100
    record = record_of(*epochs)
    means = np.stack([np.nanmean(bits(*epoch).reshape(6, -1), 1) for epoch in epochs], 1)
    np.testing.assert_allclose(record.history, means, atol=1e-5)
    np.testing.assert_allclose(record.predictive, means @ record.epoch_weights, atol=1e-5)
    np.testing.assert_array_equal(record.places.labels, epochs[-1][1][at(record.places)])
    np.testing.assert_allclose(record.places.predictive, bits(*epochs[-1])[at(record.places)], atol=1e-5)


def test_a_memorizing_epoch_with_flipped_labels_does_not_displace_a_better_one():
    logits, target = 3 * torch.randn(8, 3, 30), torch.randint(3, (8, 30))
    flipped = torch.cat([target[:4].flip(1), target[4:]])
    record = record_of((logits, target), (logits, target), (20.0 * F.one_hot(flipped).mT, flipped))
    np.testing.assert_allclose(record.places.predictive, bits(logits, target).ravel(), atol=1e-4)


def test_soft_labels_and_extreme_logits(device):
    logits, target = torch.randn(3, 3, 100), torch.rand(3, 3, 100).softmax(1)
    target[0, :, 50:], logits[1, 0, 7], logits[2, 0, 0] = 0, -math.inf, math.nan
    record = record_of((logits, target), (logits, target), device=device)
    assert (record.ids.tolist(), record.label_count.tolist()) == ([0, 1], [50, 100])
    expected = ri.label_information(logits[:2], target[:2]).predictive
    np.testing.assert_allclose(record.places.predictive, expected[at(record.places)], atol=1e-5)
    np.testing.assert_array_equal(record.places.labels, target.argmax(1)[at(record.places)])
    assert record.predictive[1] == record.places.predictive.min() == -math.inf


def test_large_batches_in_half_precision_are_read_in_chunks(device, monkeypatch):
    monkeypatch.setattr(selection, "_AT_A_TIME_CPU", 50_000)
    logits, target = torch.randn(2, 80, 7000).bfloat16().mT, torch.randint(7000, (2, 80))
    places = record_of((logits, target), device=device).places
    np.testing.assert_allclose(places.predictive, bits(logits, target)[at(places)], atol=1e-4)
    np.testing.assert_allclose(places.label_probability, 2.0**places.predictive / 7000, rtol=1e-4)


def test_a_record_is_no_larger_for_larger_images(tmp_path):
    for side in 16, 128:
        record_of((torch.randn(4, 3, side, side), torch.randint(3, (4, side, side)))).save(tmp_path / str(side))
    assert (tmp_path / "128").stat().st_size < 1.1 * (tmp_path / "16").stat().st_size


@pytest.mark.parametrize(("classes", "shape"), [(3, (9, 9)), (40, (20,))])
def test_files_tables_and_plots(classes, shape, tmp_path):
    target = torch.randint(classes, (6, *shape))
    target[0, 3:] = -100
    record = record_of(*[(torch.randn(6, classes, *shape), target) for _ in range(2)])
    record.save(path := tmp_path / "record.parquet")
    assert_same(ri.Record.load(path), record)
    stored, frame = pd.DataFrame(pd.read_parquet(path)["places"].explode().tolist()), record.to_frame(places=True)
    for name in "label", "predicted", "predictive", "fair":
        np.testing.assert_array_equal(stored[name], frame[name])
    position = frame[["place_0", "place_1"] if len(shape) == 2 else ["place"]].to_numpy()
    np.testing.assert_array_equal(np.stack(stored["position"]), position)
    np.testing.assert_array_equal(target[(frame["id"].to_numpy().copy(), *position.T.copy())], frame["label"])
    assert record.to_frame()["label_count"].tolist() == (target >= 0).flatten(1).sum(1).tolist()
    for plot in record.plot_histogram, record.plot_partition, record.plot_classes, record.plot_map:
        assert plot().axes

    content = path.read_bytes()
    start = content.rindex(record.places.predictive[5:9].tobytes())
    path.write_bytes(content[:start] + b"oops" + content[start + 4 :])
    with pytest.raises(RecordFileError, match=r"places\.predictive"):
        ri.Record.load(path)


def test_score_follows_the_loader(device):
    logits, target = torch.randn(10, 3, 9, 9), torch.randint(3, (10, 9, 9))
    record = ri.score(torch.nn.Identity().to(device), DataLoader(TensorDataset(logits, target), 4, shuffle=True))
    np.testing.assert_allclose(record.places.predictive, bits(logits, target)[at(record.places)], atol=1e-5)


def test_bad_input_is_named():
    logits, target = torch.randn(2, 3, 5), torch.randint(3, (2, 5))
    with pytest.raises(ValueError, match=r"each sample, of shape \(2,\), or an id for each label, of shape \(2, 5\)"):
        ri.Recorder().update(range(10), logits, target)
    with pytest.raises(ValueError, match="Give the class frequencies"):
        ri.Recorder("empirical").update([0, 1], logits, target)
    with pytest.raises(ValueError, match="had 3 classes at places with 1 coordinates and now have 3 classes;"):
        record_of((logits, target), (logits[..., 0], target[:, 0]))
    with pytest.raises(ValueError, match="no places"):
        record_of((logits[..., 0], target[:, 0])).to_frame(places=True)


def scenes(count, side):
    """Logits that know each image's three bands, and masks in which every tenth image has a wrong square."""
    truth = (torch.arange(side) * 3 // side + torch.randint(3, (count, 1, 1))).expand(-1, side, -1) % 3
    labels, square = truth.clone(), np.s_[::10, : side // 2, : side // 2]
    labels[square] = (truth[square] + torch.randint(1, 3, (count // 10, 1, 1))) % 3
    return 7 * F.one_hot(truth).movedim(-1, 1) + torch.randn(count, 3, side, side), labels, (labels != truth).numpy()


@pytest.mark.parametrize("side", [8, 24])
def test_the_audit_finds_the_wrong_images_and_says_what_was_kept(side):
    logits, labels, wrong = scenes(200, side)
    record = record_of((logits, labels))
    audit = record.audit(classes=["sky", "sea", "sand"])
    assert sorted(audit.worst(20)) == list(range(0, 200, 10))
    assert (np.concatenate(audit.flagged) != wrong[at(record.places)]).mean() < 0.005
    suspects = audit.suspects(50)
    assert wrong[suspects["id"], suspects["place_0"], suspects["place_1"]].all()
    if side == 8:
        assert "kept" not in audit.verdict()
    else:
        estimate = re.search(r"of 12,800 kept labels .* of all 115,200 labels, roughly ([\d,]+)", audit.verdict())[1]
        assert int(estimate.replace(",", "")) == pytest.approx(wrong.sum(), rel=0.2)


def test_a_place_that_is_the_worst_only_once_does_not_look_so_throughout():
    target, epochs = torch.zeros(30, 400, dtype=torch.long), torch.zeros(6, 30, 2, 400)
    epochs[:, :, 1] = torch.randn(30, 400) + torch.randn(6, 30, 400) - 2
    record = record_of(*[(logits, target) for logits in epochs])
    places, exact = record.places, np.tensordot(record.epoch_weights, epochs.softmax(2)[:, :, 0], 1)
    assert abs((places.label_probability - exact[at(places)])[~places.fair].mean()) < 0.06
    np.testing.assert_allclose(places.probabilities.sum(1), 1, atol=1e-5)


@pytest.mark.parametrize(
    ("samples", "classes", "shape"), [(1, 2, (1,)), (1, 3, (9, 9)), (9, 50, (200,)), (4, 2, (5, 5, 5))]
)
def test_any_record_can_be_audited_and_reviewed(samples, classes, shape):
    target = torch.randint(classes, (samples, *shape))
    logits = 3 * F.one_hot(target, classes).movedim(-1, 1) + 2 * torch.randn(samples, classes, *shape)
    logits[0, target.flatten()[0]].view(-1)[0] = -math.inf
    record = record_of((logits, target))
    audit = record.audit(prior=None)
    np.testing.assert_allclose(np.concatenate(audit.predictive), record.places.predictive, atol=1e-4)
    assert np.isfinite([audit.expected_wrong, *audit.wrong_interval]).all()
    answers = np.arange(record.places.counts[0]) == 0
    np.testing.assert_array_equal(audit.review([0], wrong=[answers]).p_wrong[0], answers)


def test_a_batch_without_places_has_no_rows():
    recorder = ri.Recorder()
    for ids, length in ([0, 1], 0), ([2, 3], 4):
        recorder.update(ids, torch.randn(2, 3, length), torch.randint(3, (2, length)))
    recorder.end_epoch()
    assert recorder.record().ids.tolist() == [2, 3]
