import math

import lightning
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, StackDataset, TensorDataset

import rational_info as ri
from rational_info.callbacks import LabelInformationCallback

SAMPLES, CLASSES = 600, 4


def blobs(wrong_share):
    """Clear classes, with enough idle features for a network to memorize wrong labels."""
    truth = torch.arange(2 * SAMPLES) % CLASSES
    inputs = torch.randn(2 * SAMPLES, 40) + 4 * F.one_hot(truth, 40)
    wrong = torch.rand(SAMPLES) < wrong_share
    labels = (truth[:SAMPLES] + wrong * torch.randint(1, CLASSES, (SAMPLES,))) % CLASSES
    return inputs[:SAMPLES], labels, wrong, inputs[SAMPLES:], truth[SAMPLES:]


def network():
    torch.manual_seed(1)
    return nn.Sequential(nn.Linear(40, 128), nn.ReLU(), nn.Linear(128, CLASSES))


def error_after_training(criterion, data, device):
    inputs, labels, _, test_inputs, truth = (each.to(device) for each in data)
    model = network().to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    for _ in range(30):
        for ids in torch.randperm(SAMPLES).split(50):
            optimizer.zero_grad()
            criterion(model(inputs[ids]), labels[ids], ids).backward()
            optimizer.step()
    return (model(test_inputs).argmax(1) != truth).float().mean().item()


def plain(logits, target, ids):
    return F.cross_entropy(logits, target)


def test_it_does_not_memorize_wrong_labels(device):
    data, criterion = blobs(0.3), ri.DoubtingLoss(SAMPLES)
    assert error_after_training(criterion, data, device) < error_after_training(plain, data, device) / 3
    assert ((criterion.p_wrong.cpu() > 0.5) != data[2]).float().mean() < 0.08


def test_it_leaves_clean_labels_alone(device):
    data, criterion = blobs(0), ri.DoubtingLoss(SAMPLES)
    assert error_after_training(criterion, data, device) <= error_after_training(plain, data, device) + 0.005
    assert criterion.p_wrong.mean() < 0.01


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_it_is_cross_entropy_against_the_posterior(reduction, device):
    logits = torch.randn(6, CLASSES, dtype=torch.float64, device=device, requires_grad=True)
    target, ids = torch.tensor([0, 1, 2, 3, 0, -100], device=device), [9, 3, 5, 0, 1, 7]
    criterion, doubts = ri.DoubtingLoss(10, reduction=reduction), torch.rand(10)
    criterion.load_state_dict({"p_wrong": doubts})
    posterior = torch.zeros_like(logits)
    for row in range(5):
        odds = logits[row].detach().softmax(0)
        odds[target[row]] = 0
        posterior[row] = doubts[ids[row]].item() * (odds / odds.sum()) ** 4
        posterior[row, target[row]] = 1 - doubts[ids[row]].item()
    losses = F.cross_entropy(logits, posterior, reduction="none")
    expected = {"none": losses, "sum": losses.sum(), "mean": losses[:5].mean()}[reduction]
    loss = criterion(logits, target, ids)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), logits) for each in (loss, expected)))


def test_only_training_counts_toward_an_audit(device):
    inputs, labels, wrong, *_ = (each.to(device) for each in blobs(0.2))
    logits, ids = inputs[:, :CLASSES].clone().requires_grad_(), torch.arange(SAMPLES, device=device)
    criterion, expected = ri.DoubtingLoss(SAMPLES, audit_every=2), F.cross_entropy(logits, labels)
    torch.testing.assert_close(criterion(logits, labels, ids), expected)
    torch.testing.assert_close(criterion(logits.detach(), labels), expected)
    torch.testing.assert_close(criterion.eval()(logits, labels), expected)
    assert not criterion.p_wrong.any()
    torch.testing.assert_close(criterion.train()(logits, labels, ids), expected)
    assert criterion.p_wrong[wrong].mean() > 0.9
    assert criterion(logits, labels, ids) < expected / 2
    torch.testing.assert_close(criterion.eval()(logits, labels), expected)


def test_masked_classes_and_half_precision(device):
    logits = torch.tensor([[0, 1, -math.inf], [0, -math.inf, -math.inf]], device=device).bfloat16().requires_grad_()
    criterion = ri.DoubtingLoss(5, reduction="none")
    criterion.p_wrong += 0.5
    losses = criterion(logits, torch.tensor([0, 0], device=device), [0, 1])
    losses.sum().backward()
    assert losses.tolist() == pytest.approx([math.log(1 + math.e) - 0.5, 0], abs=1e-5)
    assert logits.grad.isfinite().all()


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network, self.criterion = network(), ri.DoubtingLoss(SAMPLES)

    def training_step(self, batch):
        (inputs, target), ids = batch
        return self.criterion(self.network(inputs), target, ids)

    validation_step = training_step

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.003)


def test_under_lightning_beside_the_callback(device, tmp_path):
    inputs, labels, wrong, *_ = blobs(0.3)
    loader = DataLoader(StackDataset(TensorDataset(inputs, labels), range(SAMPLES)), 50, shuffle=True, drop_last=True)
    module, callback = Module(), LabelInformationCallback()
    trainer = lightning.Trainer(
        accelerator=device.type, devices=1, max_epochs=6, callbacks=[callback], logger=False, default_root_dir=tmp_path
    )
    trainer.fit(module, loader, loader)
    assert callback.record("train").labels.tolist() == labels.tolist()
    assert callback.record("train").history.shape == (SAMPLES, 6)
    restored = Module.load_from_checkpoint(trainer.checkpoint_callback.best_model_path, "cpu")
    assert ((restored.criterion.p_wrong > 0.5) != wrong).float().mean() < 0.05


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ids": None}, "each sample's index in the training set. StackDataset"),
        ({"ids": ["a", "b"]}, "each sample's index"),
        ({"ids": [0.0, 1.0]}, "must be integers"),
        ({"ids": [0, -1]}, r"-1 is not in 0\.\.9"),
        ({"ids": [0, 10]}, r"10 is not in 0\.\.9"),
        ({"ids": [0]}, "need an id for each sample"),
        ({"target": torch.tensor([0, 3])}, "Label 3"),
        ({"target": torch.eye(3)[:2]}, "one class index for each sample"),
    ],
)
def test_bad_batches(change, message):
    batch = {"logits": torch.zeros(2, 3, requires_grad=True), "target": torch.tensor([0, 1]), "ids": [0, 1]}
    with pytest.raises((TypeError, ValueError), match=message):
        ri.DoubtingLoss(10)(**batch | change)


@pytest.mark.parametrize("options", [{"samples": 0}, {"audit_every": 1.5}, {"reduction": "max"}])
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ri.DoubtingLoss(**{"samples": 10} | options)


def test_an_audit_with_no_labels_is_skipped():
    criterion = ri.DoubtingLoss(2, audit_every=1, reduction="sum")
    assert criterion(torch.zeros(2, 3, requires_grad=True), torch.tensor([-100, -100]), [0, 1]) == 0


def test_byte_labels_do_not_wrap_onto_ignore_index():
    logits, target = torch.randn(2, 200, requires_grad=True), torch.tensor([3, 256 - 100], dtype=torch.uint8)
    torch.testing.assert_close(ri.DoubtingLoss(10)(logits, target, [0, 1]), F.cross_entropy(logits, target.long()))
