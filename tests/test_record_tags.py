"""Records of binary labels and tags."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from test_record_places import at, record_of
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import rational_info as ri


def bits(logits, target, prior=0.5):
    """Each hard label's predictive information, NaN where there is none."""
    prior = torch.as_tensor(prior, dtype=torch.double)
    gain = torch.where(
        target == 1, F.logsigmoid(logits.double()) - prior.log(), F.logsigmoid(-logits.double()) - (1 - prior).log()
    )
    return gain.masked_fill(target < 0, math.nan).numpy() / math.log(2)


@pytest.mark.parametrize(("shape", "label_shape"), [((), ()), ((1,), (1,)), ((1,), ())])
@pytest.mark.parametrize("prior", [None, 0.2, "empirical"])
def test_one_logit_gives_the_record_of_two_classes(shape, label_shape, prior, device):
    epochs, labels = 2 * torch.randn(3, 30), torch.randint(2, (30,))
    binary = [(logits.view(30, *shape), labels.view(30, *label_shape)) for logits in epochs]
    record = record_of(*binary, device=device, task="multilabel", prior=prior)
    classes = [(torch.stack([0 * logits, logits], 1), labels) for logits in epochs]
    expected = record_of(*classes, prior=[0.8, 0.2] if prior == 0.2 else prior)
    for name in "labels", "history", "total":
        np.testing.assert_allclose(getattr(record, name), getattr(expected, name), atol=1e-5)
    yes = record.epoch_weights @ epochs.sigmoid().numpy()
    np.testing.assert_allclose(record.probabilities, np.column_stack([1 - yes, yes]), atol=1e-5)


def test_one_logit_is_audited_as_a_tag(tmp_path):
    truth = torch.rand(3000) < 0.03
    logits, labels = 3 * (3 * truth + torch.randn(3000)) - 8, truth ^ (torch.rand(3000) < 0.01)
    ri.score(torch.nn.Identity(), [(logits, labels)], task="multilabel").save(tmp_path / "record.parquet")
    audit = ri.Record.load(tmp_path / "record.parquet").audit(["fraud"])
    np.testing.assert_allclose(audit.p_wrong, ri.audit(labels, logits=logits, task="multilabel").p_wrong, atol=0.01)


@pytest.mark.parametrize("shape", [(), (3,)])
def test_epochs_that_know_only_that_a_tag_is_rare_count_for_little(shape):
    truth = torch.rand(3000, *shape) < 0.02
    wrong = torch.rand(truth.shape) < 0.005
    recorder = ri.Recorder(task="multilabel")
    for skill in 0, 0, 1, 1:
        logits = skill * (8 * truth - 1.5) - 3.7 + 0.2 * torch.randn(truth.shape)
        recorder.update(range(3000), logits, truth ^ wrong)
        recorder.end_epoch()
    record = recorder.record()
    assert record.epoch_weights[:2].sum() < 0.05
    assert (record.audit().flagged != wrong.numpy()).sum() <= 0.2 * wrong.sum()


@pytest.mark.parametrize("prior", [None, [0.1, 0.5, 0.3, 0.9], "empirical"])
def test_tags_are_kept_whole(prior, device, tmp_path):
    epochs, target = 2 * torch.randn(3, 20, 4), torch.randint(2, (20, 4))
    target[::3, 1] = target[19] = -100
    record = record_of(*[(logits, target) for logits in epochs], device=device, task="multilabel", prior=prior)
    epochs, target, weights = epochs[:, :19], target[:19], record.epoch_weights
    rates = (target == 1).sum(0) / (target >= 0).sum(0) if prior == "empirical" else prior or 0.5
    each = np.stack([bits(logits, target, rates) for logits in epochs], 2)
    np.testing.assert_array_equal(record.labels, target)
    np.testing.assert_allclose(record.history, np.nanmean(each, 1), atol=1e-5)
    np.testing.assert_allclose(record.negative_fraction, (each < 0).sum(1) @ weights / record.label_count, atol=1e-6)
    np.testing.assert_allclose(record.probabilities, np.tensordot(weights, epochs.sigmoid(), 1), atol=1e-6)

    record.save(path := tmp_path / "record.parquet")
    pd.testing.assert_frame_equal(ri.Record.load(path).to_frame(places=True), frame := record.to_frame(places=True))
    np.testing.assert_array_equal(np.stack(pd.read_parquet(path)["label"]), target)
    np.testing.assert_array_equal(frame["label"], target[target >= 0])
    np.testing.assert_allclose(
        frame["label_probability"],
        (2 ** np.stack([bits(x, target) for x in epochs], 2) @ weights / 2)[target >= 0],
        atol=1e-6,
    )
    assert "owl" in [label.get_text() for label in record.plot_classes(["owl", *"abc"]).axes[0].get_xticklabels()]


def test_an_epoch_that_has_memorized_its_tags_counts_for_little():
    logits, target = 3 * torch.randn(40, 5), torch.randint(2, (40, 5))
    record = record_of((logits, target), (logits, target), (9 * (target - 0.5), target), task="multilabel")
    assert record.epoch_weights[2] < 1e-6


@pytest.mark.parametrize(("shape", "axes"), [((1100,), 1), ((1, 12, 12), 2), ((3, 8, 8), 3)])
def test_many_tags_and_masks_are_places_with_two_classes(shape, axes, device):
    logits, target = 2 * torch.randn(5, *shape), torch.rand(5, *shape) < 0.1
    record = record_of((logits, target), device=device, task="multilabel")
    expected, places = bits(logits, target.long()).reshape(5, *shape[-axes:]), record.places
    assert (record.num_classes, places.position.shape) == (2, (5 * 64, axes))
    np.testing.assert_allclose(places.predictive, expected[at(places)], atol=1e-5)
    np.testing.assert_allclose(places.label_probability, 2**places.predictive / 2, atol=1e-6)
    np.testing.assert_allclose(places.predictive.reshape(5, 64).min(1), expected.reshape(5, -1).min(1), atol=1e-5)


@pytest.mark.parametrize("shape", [(), (6,)])
def test_score_and_audit_find_flipped_labels(shape):
    truth = torch.rand(1500, *shape) < 0.3
    wrong = torch.rand(truth.shape) < 0.03
    data = TensorDataset(8 * truth - 4 + torch.randn(truth.shape), (truth ^ wrong).float())
    audit = ri.score(torch.nn.Identity(), DataLoader(data, 256, shuffle=True), task="multilabel").audit()
    assert (audit.flagged != wrong.numpy()).sum() < 0.15 * wrong.sum()


def test_bad_input_is_named():
    logits, target = torch.randn(4, 3), torch.ones(4, 3)
    for binary in logits[:, 0], logits[:, :1]:
        with pytest.raises(ValueError, match='task="multilabel"'):
            ri.Recorder().update(range(4), binary, torch.ones_like(binary))
    with pytest.raises(ValueError, match=r"Label 2 at target\[0, 0\]"):
        ri.Recorder(task="multilabel").update(range(4), logits, 2 * target)
    with pytest.raises(ValueError, match="a yes-or-no label each"):
        ri.Recorder(task="multilabel").update(range(4), logits, target[:, 0].long())
    with pytest.raises(ValueError, match="had label 1 and now has label 0 for tag 2"):
        record_of((logits, target), (logits, target * torch.tensor([1, 1, 0])), task="multilabel")
    with pytest.raises(ValueError, match=r"had 3 tags and now have 2 tags.* \(N, 1, ...\)"):
        record_of((logits, target), (logits[:, :2], target[:, :2]), task="multilabel")
    with pytest.raises(ValueError, match="covers binary labels"):
        ri.Recorder(task="binary")
