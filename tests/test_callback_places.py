"""The callback on tokens, pixels, tags and binary labels. Each sample brings its own logits, so its record is known."""

import math

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning_runs import Fit, Model, assert_frozen_record, cross_entropy_step, dataset, loader
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, TensorDataset

import rational_info as ri
from rational_info.callbacks import LabelInformationCallback
from rational_info.recording import arrays
from rational_info.recording.loaders import Tap

K, SIZE = 5, 22
FORK = {"num_workers": 1, "multiprocessing_context": "fork"}


class Scaling(Model):
    """Its logits are its input, times a weight that starts at 1."""

    def __init__(self, step, **options):
        super().__init__(step, **options)
        self.network = nn.PReLU(init=1.0)


def sentences():
    generator = torch.Generator().manual_seed(0)
    lengths = torch.randint(2, 90, (SIZE,), generator=generator).tolist()
    return [(torch.randn(n, K, generator=generator), torch.randint(K, (n,), generator=generator)) for n in lengths]


def padding(samples, side="right", value=-100):
    logits, labels = zip(*samples, strict=True)
    return pad_sequence(logits, True, 0, side), pad_sequence(list(map(torch.as_tensor, labels)), True, value, side)


def padded(collate=padding, data=None, **options):
    return DataLoader(data or sentences(), 6, True, collate_fn=collate, **options)


def masking(samples):
    logits, labels = padding(samples)
    return logits, labels.masked_fill(torch.rand(labels.shape) < 0.3, -100).index_copy(
        1, torch.tensor([0]), labels[:, :1]
    )


def flat_step(model, batch):
    return F.cross_entropy(model(batch[0]).view(-1, K), batch[1].view(-1))


def shifted_step(model, batch):
    return F.cross_entropy(model(batch[0])[:, :-1].reshape(-1, K), batch[1][:, 1:].reshape(-1))


def shifted_and_padded_step(model, batch):
    return flat_step(model, (batch[0], F.pad(batch[1], (0, 1), value=-100)[:, 1:].contiguous()))


def bits(logits, labels):
    return (
        math.log2(logits.shape[1]) - F.cross_entropy(logits.double(), labels, reduction="none") / math.log(2)
    ).numpy()


TOKENS = {
    "flattened": lambda: (Scaling(flat_step), padded(), 0),
    "transposed": lambda: (Scaling(lambda m, b: F.cross_entropy(m(b[0]).mT, b[1])), padded(), 0),
    "our loss": lambda: (
        Scaling(lambda m, b: m.loss(m(b[0]).flatten(0, 1), b[1].flatten()), loss=ri.ResidualInformationLoss()),
        padded(),
        0,
    ),
    "a padding index": lambda: (
        Scaling(lambda m, b: F.nll_loss(m(b[0]).log_softmax(2).view(-1, K), b[1].view(-1), ignore_index=K)),
        padded(lambda samples: padding(samples, value=K)),
        0,
    ),
    "lists in a worker": lambda: (
        Scaling(flat_step),
        padded(data=[(x, y.tolist()) for x, y in sentences()], **FORK),
        0,
    ),
    "returned": lambda: (
        Scaling(lambda m, b: {"loss": m(b[0]).sum(), "logits": m(b[0]).view(-1, K), "target": b[1].view(-1)}),
        padded(),
        0,
    ),
    "shifted": lambda: (Scaling(shifted_step), padded(), 1),
    "shifted and padded": lambda: (Scaling(shifted_and_padded_step), padded(), 1),
}


@pytest.mark.parametrize("name", TOKENS)
def test_tokens_are_recorded_under_their_sentence(name, tmp_path, device):
    model, data, shift = TOKENS[name]()
    fit = Fit(tmp_path, device, model, data)
    assert not fit.doubts
    expected = [bits(logits[: len(labels) - shift], labels[shift:]) for logits, labels in sentences()]
    record = ri.Record.load(fit.callback.folder())
    np.testing.assert_allclose(record.history.T, [[each.mean() for each in expected]] * 2, atol=1e-5)
    at = zip(record.places.sample, record.places.position[:, 0], strict=True)
    np.testing.assert_allclose(record.places.predictive, [expected[row][place] for row, place in at], atol=1e-5)
    assert fit.metrics["train/predictive_bits"] == pytest.approx(np.concatenate(expected).mean(), abs=1e-5)


@pytest.mark.parametrize("collate", [masking, lambda samples: padding(samples, "left")])
def test_labels_that_move_between_epochs(collate, tmp_path, device):
    fit = Fit(tmp_path, device, Scaling(flat_step), padded(collate), max_epochs=3)
    record = fit.callback.record()
    assert (fit.doubts, record.history.shape) == ([], (SIZE, 3))
    for row, (logits, labels) in enumerate(sentences()):
        kept = record.places.sample == row
        position = record.places.position[kept, 0] - (collate is not masking) * (
            record.places.shapes[row] - len(labels)
        )
        np.testing.assert_allclose(record.places.predictive[kept], bits(logits, labels)[position], atol=1e-5)


@pytest.mark.parametrize("step", [shifted_step, lambda m, b: F.cross_entropy(m(b[0])[:, :-1].mT, b[1][:, 1:])])
def test_a_batch_with_no_token_to_predict_is_passed_over(step, tmp_path, device):
    data = sentences()[:4]
    data[0] = data[2] = data[0][0][:1], data[0][1][:1]
    fit = Fit(tmp_path, device, Scaling(step), DataLoader(data))
    assert (fit.doubts, fit.callback.record().ids.tolist()) == ([], [1, 3])


DOUBTFUL = {
    "sorted by length": lambda: (Scaling(flat_step), padded(lambda s: padding(sorted(s, key=lambda x: len(x[1]))))),
    "time first": lambda: (Scaling(lambda m, b: flat_step(m, [x.transpose(0, 1).contiguous() for x in b])), padded()),
    "picked by a mask": lambda: (Scaling(lambda m, b: flat_step(m, [x[b[1] >= 0] for x in b])), padded()),
    "padding as a class": lambda: (Scaling(flat_step), padded(lambda samples: padding(samples, value=0))),
    "all alike": lambda: (
        Scaling(flat_step),
        padded(lambda samples: padding(samples[::-1]), [(x[:2], 0 * y[:2]) for x, y in sentences()]),
    ),
}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_tokens_in_an_unconfirmed_order_leave_means_and_no_row(name, tmp_path, device):
    fit = Fit(tmp_path, device, *DOUBTFUL[name]())
    (message,) = fit.doubts
    assert "an id for each sample" in message
    assert np.isfinite(fit.metrics["train/predictive_bits"])
    assert not list(tmp_path.rglob("*.parquet"))


def test_tokens_have_no_empirical_prior_but_their_means_do(tmp_path, device):
    fit = Fit(tmp_path, device, Scaling(flat_step), padded(), callback=LabelInformationCallback("empirical"))
    (message,) = fit.doubts
    assert "class frequencies" in message
    assert fit.metrics["train/baseline_bits"] == 0


@pytest.mark.parametrize("each_label", [False, True])
def test_a_step_may_return_ids_for_its_samples_or_its_flattened_labels(each_label, tmp_path, device):
    logits, labels, ids = torch.randn(SIZE, 3, K), torch.randint(K, (SIZE, 3)), torch.arange(3 * SIZE).view(-1, 3)

    def step(model, batch):
        if each_label:
            return {"loss": flat_step(model, batch), "ids": batch[2].flatten()}
        return {"loss": F.cross_entropy(model(batch[0]).mT, batch[1]), "ids": batch[2][:, 0]}

    record = Fit(
        tmp_path, device, Scaling(step), DataLoader(TensorDataset(logits, labels, ids), 6, True)
    ).callback.record()
    np.testing.assert_array_equal(record.ids, ids.flatten() if each_label else ids[:, 0])
    np.testing.assert_allclose((record.places or record).predictive, bits(logits.mT, labels).ravel(), atol=1e-5)


PIXELS = {
    "as they are": lambda m, b: F.cross_entropy(m(b[0]), b[1].squeeze(1).long(), ignore_index=255),
    "flattened": lambda m, b: F.cross_entropy(
        m(b[0]).movedim(1, -1).reshape(-1, K), b[1].long().view(-1), ignore_index=255
    ),
}


@pytest.mark.parametrize("name", PIXELS)
def test_pixels_are_recorded_under_their_image(name, tmp_path, device):
    logits, masks = torch.randn(SIZE, K, 9, 12), torch.randint(K, (SIZE, 1, 9, 12), dtype=torch.uint8)
    masks[:, :, 0] = 255
    data = DataLoader(TensorDataset(logits, masks), 6, True)
    fit = Fit(tmp_path, device, Scaling(PIXELS[name]), data, data)
    expected = bits(logits, masks[:, 0].long().where(masks[:, 0] < 255, -100))
    for stage in "train", "val":
        record = ri.Record.load(fit.callback.folder(stage))
        np.testing.assert_allclose(record.predictive, expected[:, 1:].mean((1, 2)), atol=1e-5)
        np.testing.assert_allclose(
            record.places.predictive, expected[record.places.sample, *record.places.position.T], atol=1e-5
        )


def binary_step(model, batch):
    return (model.loss or F.binary_cross_entropy_with_logits)(model(batch[0]), batch[1].float().view_as(batch[0]))


def binary_data(shape, label_shape=None):
    logits, labels = torch.randn(3 * SIZE, *shape), torch.randint(2, (3 * SIZE, *shape))
    expected = 1 - F.binary_cross_entropy_with_logits(logits.double(), labels.double(), reduction="none") / math.log(2)
    data = TensorDataset(logits, labels.view(len(labels), *(shape if label_shape is None else label_shape)))
    return DataLoader(data, 13, True), expected.view(len(labels), -1).numpy()


@pytest.mark.parametrize("loss", [None, nn.BCEWithLogitsLoss, ri.BinaryResidualInformationLoss])
@pytest.mark.parametrize(("shape", "label_shape"), [((), ()), ((1,), ()), ((4,), (4,)), ((1, 9, 9), (9, 9))])
def test_binary_losses_are_recognized(loss, shape, label_shape, tmp_path, device):
    data, expected = binary_data(shape, label_shape)
    fit = Fit(tmp_path, device, Scaling(binary_step, loss=loss and loss()), data)
    record = ri.Record.load(fit.callback.folder())
    assert not fit.doubts
    np.testing.assert_allclose(record.predictive, expected.mean(1), atol=1e-5)
    assert (record.task, record.labels.shape[1:]) == ("multilabel", shape if shape == (4,) else ())
    logged = [fit.metrics[f"train/{name}"] for name in ("predictive_bits", "total_bits", "negative_fraction")]
    np.testing.assert_allclose(logged, [expected.mean(), 1, (expected < 0).mean()], atol=1e-5)


def test_a_binary_step_may_return_its_logits_and_ids(tmp_path, device):
    def step(model, batch):
        return {"loss": binary_step(model, batch), "logits": model(batch[0]), "target": batch[1], "ids": batch[2]}

    data, expected = binary_data((1,), ())
    data = DataLoader(TensorDataset(*data.dataset.tensors, 5 + torch.arange(3 * SIZE)), 13, True)
    record = Fit(tmp_path, device, Scaling(step), data).callback.record()
    assert record.ids[0] == 5
    np.testing.assert_allclose(record.predictive, expected[:, 0], atol=1e-5)


@pytest.mark.parametrize("shape", [(1,), (4,), (1, 9, 9)])
def test_a_last_batch_of_one_may_be_squeezed(shape, tmp_path, device):
    data, expected = binary_data(shape)
    assert len(expected) % data.batch_size == 1
    fit = Fit(tmp_path, device, Scaling(lambda m, b: binary_step(m, [x.squeeze() for x in b])), data)
    assert not fit.doubts
    np.testing.assert_allclose(fit.callback.record().predictive, expected.mean(1), atol=1e-5)


def test_binary_tokens_without_an_axis_for_tags_are_told_of_it(tmp_path, device):
    data = [(logits[:, 0], labels % 2) for logits, labels in sentences()]
    fit = Fit(tmp_path, device, Scaling(binary_step), padded(lambda samples: padding(samples, value=0), data))
    assert "the shape (N, 1, ...)" in "".join(fit.doubts)
    assert not list(tmp_path.rglob("*.parquet"))


REGRESSIONS = {
    "squared error": lambda m, b: F.mse_loss(m(b[0]), b[1]),
    "distributions": lambda m, b: m.loss(torch.distributions.Normal(m(b[0]), 1), b[1]),
    "returned": lambda m, b: {"loss": F.mse_loss(m(b[0]), b[1]), "logits": m(b[0]), "target": b[1]},
}


@pytest.mark.parametrize("name", REGRESSIONS)
def test_a_regression_is_told_once_where_to_go(name, tmp_path, device):
    data = DataLoader(TensorDataset(*torch.randn(2, SIZE, 1)), 6)
    loss = ri.PredictiveInformationLoss(prior=torch.distributions.Normal(0.0, 1.0))
    fit = Fit(tmp_path, device, Scaling(REGRESSIONS[name], loss=loss), data, data)
    (message,) = fit.doubts
    assert 'audit(task="regression")' in message
    assert (fit.metrics, fit.trainer.global_step) == ({}, 8)


def test_flattened_tags_are_places(tmp_path, device):
    data, expected = binary_data((4,))
    record = Fit(
        tmp_path, device, Scaling(lambda m, b: binary_step(m, [x.view(-1) for x in b])), data
    ).callback.record()
    np.testing.assert_allclose(record.places.predictive, expected.ravel(), atol=1e-5)


def test_returned_tags_with_a_prior_for_each(tmp_path, device):
    (data, expected), prior = binary_data((3,)), np.array([0.1, 0.2, 0.4])
    model = Scaling(lambda m, b: {"loss": m(b[0]).sum(), "logits": m(b[0]), "target": b[1]})
    fit = Fit(tmp_path, device, model, data, callback=LabelInformationCallback(prior, task="multilabel"))
    expected = expected - 1 - np.log2(np.where(data.dataset.tensors[1], prior, 1 - prior))
    np.testing.assert_allclose(fit.callback.record().predictive, expected.mean(1), atol=1e-5)
    assert fit.metrics["train/predictive_bits"] == pytest.approx(expected.mean(), abs=1e-5)


@pytest.mark.parametrize("shape", [(), (4,), (1, 9, 9)])
def test_mixed_binary_labels_leave_no_row(shape, tmp_path, device):
    model = Scaling(lambda m, b: binary_step(m, [0.8 * x + 0.2 * x.roll(1, 0) for x in b]))
    (message,) = Fit(tmp_path, device, model, binary_data(shape)[0]).doubts
    assert "mixup" in message
    assert not list(tmp_path.rglob("*.parquet"))


def test_a_cross_entropy_counts_before_binary_ones(tmp_path, device):
    def step(model, batch):
        before, after = (lambda: F.binary_cross_entropy_with_logits(batch[0], 5 * batch[0]) for _ in range(2))
        return before() + cross_entropy_step(model, batch) + after()

    fit = Fit(tmp_path, device, Model(step), loader(shuffle=True))
    assert not fit.doubts
    assert_frozen_record(fit.callback.record(), dataset())


def test_steps_with_only_a_binary_loss_give_way_to_those_with_classes(tmp_path, device):
    def step(model, batch):
        if model.global_step % 2:
            return cross_entropy_step(model, batch)
        return F.binary_cross_entropy_with_logits(model(batch[0])[:, 0], batch[0][:, 1].sigmoid())

    fit = Fit(tmp_path, device, Model(step), loader())
    assert not fit.doubts
    assert_frozen_record(fit.callback.record(), dataset())


@pytest.mark.parametrize("kind", ["tokens", "tags", "compiled tags"])
def test_training_is_unchanged(kind, tmp_path, device):
    weights = []
    for callback in lightning.Callback(), LabelInformationCallback():
        torch.manual_seed(0)
        step = torch.compile(binary_step, backend="eager", fullgraph=True) if kind == "compiled tags" else binary_step
        step, data = (flat_step, padded(masking)) if kind == "tokens" else (step, binary_data((4,))[0])
        fit = Fit(tmp_path, device, model := Scaling(step, learning_rate=0.1), data, callback=callback)
        weights.append(model.network.weight.item())
    assert weights[0] == weights[1] != 1
    assert not fit.doubts
    assert fit.callback.record().history.shape[1] == 2


def test_tokens_resume_in_mid_epoch(tmp_path, device):
    data = DataLoader(sentences(), 6, collate_fn=padding)
    saving = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=6, save_top_k=-1)
    whole = Fit(tmp_path, device, Scaling(flat_step), data, others=[saving], max_epochs=3).callback.record()
    torch.load(tmp_path / "step=6.ckpt", weights_only=True)
    fit = Fit(tmp_path, device, Scaling(flat_step), data, resume=tmp_path / "step=6.ckpt", max_epochs=3)
    record = fit.callback.record()
    assert (fit.doubts, record.epochs.tolist()) == ([], [0, 1, 2])
    np.testing.assert_array_equal(record.places.position, whole.places.position)
    np.testing.assert_allclose(record.places.probabilities, whole.places.probabilities, atol=1e-6)


def test_large_images_are_never_copied_but_their_masks_are():
    sample = {"image": torch.rand(3, 200, 200), "mask": torch.rand(1, 200, 200).round(), "name": "owl", "label": 3}
    assert list(arrays.Watch(False).arrays([sample] * 2, is_samples=True)) == [("mask",)]


@pytest.mark.parametrize("options", [{}, FORK | {"collate_fn": lambda samples: padding(samples)}])
def test_arrays_are_copied_only_while_they_may_be_labels(options):
    data = DataLoader([(torch.zeros(2, K), torch.zeros(2))] * 20, **options)
    tap, copied = Tap(data), []
    for number, _ in enumerate(data):
        copied.append(list((draw := tap.take()).arrays or {}))
        if number < 8:
            draw.watch.renew({(1,)})
    assert copied[0] == [(0,), (1,)]
    assert copied[7] == [(1,)]
    assert not any(copied[8 + arrays._PATIENCE + 3 :])
