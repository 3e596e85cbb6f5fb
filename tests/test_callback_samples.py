"""Finding which sample each row is, and recording none where that is in doubt."""

import gc
import weakref
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from lightning.pytorch.tuner import Tuner
from lightning.pytorch.utilities import CombinedLoader
from lightning_runs import (
    CLASSES,
    Fit,
    Model,
    assert_frozen_record,
    cross_entropy_step,
    dataset,
    doubts,
    frozen_bits,
    index_of,
    loader,
    trainer,
)
from torch.nn import functional as F
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    Dataset,
    IterableDataset,
    RandomSampler,
    Subset,
    TensorDataset,
    WeightedRandomSampler,
    default_collate,
)

import rational_info as ri
from rational_info.callbacks import LabelInformationCallback
from rational_info.recording.fields import fields_before_collation

NAMES = ["owl", "fox", "elk", "bat"]
FORK = {"num_workers": 2, "multiprocessing_context": "fork"}


def own_collate(samples):
    return default_collate(samples)


def sorting_collate(samples):
    samples.sort(key=lambda sample: float(sample[0][1]))
    return default_collate(samples)


def mixing_collate(samples):
    inputs, labels = default_collate(samples)
    labels = F.one_hot(labels, CLASSES).float()
    return 0.9 * inputs + 0.1 * inputs.roll(1, 0), 0.9 * labels + 0.1 * labels.roll(1, 0)


def naming_collate(samples):
    return torch.stack([sample[0] for sample in samples]), torch.tensor([NAMES.index(sample[1]) for sample in samples])


class Stream(IterableDataset):
    def __iter__(self):
        return zip(*dataset().tensors, strict=True)


class UnsizedBatches:
    def __iter__(self):
        return iter(torch.randperm(50).split(7))


class Batched(Dataset):
    def __len__(self):
        return 50

    def __getitems__(self, indices):
        return dataset()[indices]


@dataclass(slots=True)
class Slotted:
    inputs: torch.Tensor
    label: torch.Tensor


def slotted_collate(samples):
    return default_collate([(sample.inputs, sample.label) for sample in samples])


def peeked(data):
    next(iter(data))
    return data


def relabelled(change):
    return [(inputs, change(int(label))) for inputs, label in zip(*dataset().tensors, strict=True)]


LOADERS = {
    "workers": lambda: loader(shuffle=True, prefetch_factor=3, **FORK),
    "persistent workers": lambda: loader(shuffle=True, persistent_workers=True, collate_fn=own_collate, **FORK),
    "workers that started earlier": lambda: peeked(loader(shuffle=True, persistent_workers=True, **FORK)),
    "own collate": lambda: loader(shuffle=True, collate_fn=own_collate),
    "one sample a batch": lambda: loader(batch_size=1, shuffle=True, collate_fn=own_collate),
    "batches of unknown number": lambda: DataLoader(dataset(), batch_sampler=UnsizedBatches()),
    "indexed by lists": lambda: DataLoader(dataset(), None, sampler=BatchSampler(RandomSampler(range(50)), 8, False)),
    "batched by the dataset": lambda: DataLoader(Batched(), 8, shuffle=True, collate_fn=lambda batch: batch),
    "slotted samples": lambda: DataLoader([Slotted(*each) for each in dataset()], 8, collate_fn=slotted_collate),
    "named classes": lambda: DataLoader(relabelled(NAMES.__getitem__), 8, shuffle=True, collate_fn=naming_collate),
}


@pytest.mark.parametrize("name", LOADERS)
def test_ids_are_dataset_indices(name, tmp_path, device):
    fit = Fit(tmp_path, device, Model(), LOADERS[name]())
    assert not fit.doubts
    assert_frozen_record(fit.callback.record(), dataset())
    assert fit.callback.record().history.shape == (50, 2)


@pytest.mark.parametrize(
    ("store", "read"),
    [
        (lambda label: label + 1, lambda labels: labels - 1),
        (lambda label: np.array([label], np.float32), lambda labels: labels.squeeze(1).long()),
        (lambda label: torch.eye(CLASSES)[label], lambda labels: labels.argmax(1)),
        (lambda label: torch.eye(CLASSES)[label], lambda labels: labels),
    ],
)
@pytest.mark.parametrize("collate", [None, own_collate])
def test_labels_may_be_stored_in_another_form(store, read, collate, tmp_path, device):
    model = Model(lambda model, batch: cross_entropy_step(model, (batch[0], read(batch[1]))))
    fit = Fit(tmp_path, device, model, DataLoader(relabelled(store), 8, shuffle=True, collate_fn=collate))
    assert not fit.doubts
    assert_frozen_record(fit.callback.record(), dataset())


@pytest.mark.parametrize(
    ("options", "limits"),
    [
        ({"shuffle": True, "drop_last": True, "batch_size": 30}, {}),
        ({"shuffle": True, **FORK}, {"limit_train_batches": 2}),
        ({"sampler": WeightedRandomSampler(torch.arange(50.0), 60)}, {}),
        ({"shuffle": True}, {"max_steps": 16}),
    ],
)
def test_samples_unseen_or_seen_twice(options, limits, tmp_path, device):
    seen = np.zeros((50, 3), bool)

    def step(model, batch):
        seen[index_of(batch[0]).cpu(), model.current_epoch] = True
        return cross_entropy_step(model, batch)

    fit = Fit(tmp_path, device, Model(step), loader(**options), max_epochs=3, **limits)
    assert not seen.all()
    for record in fit.callback.record(), ri.Record.load(fit.callback.folder()):
        assert_frozen_record(record, dataset(), np.flatnonzero(seen.any(1)))
        np.testing.assert_array_equal(~np.isnan(record.history), seen[record.ids])


def test_a_subset_also_has_the_base_datasets_indices(tmp_path, device):
    outer, inner = torch.randperm(50)[:40], list(range(39, 9, -1))
    fit = Fit(tmp_path, device, Model(), DataLoader(Subset(Subset(dataset(), outer), inner), 8, shuffle=True))
    for record in fit.callback.record(), ri.Record.load(fit.callback.folder()):
        np.testing.assert_array_equal(record.ids, np.arange(30))
        np.testing.assert_array_equal(record.base_ids, outer[inner])
        np.testing.assert_allclose(record.predictive, frozen_bits(dataset())[record.base_ids], atol=1e-5)


def test_several_validation_loaders_have_a_record_each(tmp_path, device):
    shared = loader(shuffle=True)
    fit = Fit(tmp_path, device, Model(), shared, [loader(20, 1), loader(30, 2), shared], val_check_interval=4)
    assert not fit.doubts
    assert_frozen_record(fit.callback.record(), dataset())
    sets = [dataset(20, 1), dataset(30, 2), dataset()]
    for place, data in enumerate(sets):
        assert_frozen_record(fit.callback.record("val", place), data)
        mean = fit.metrics[f"val/predictive_bits/dataloader_idx_{place}"]
        assert mean == pytest.approx(frozen_bits(data).mean(), abs=1e-5)
    pooled = np.concatenate([frozen_bits(data) for data in sets]).mean()
    assert fit.metrics["val/predictive_bits"] == pytest.approx(pooled, abs=1e-5)


def a_loss_each(model, batch):
    return sum(cross_entropy_step(model, batch[key]) for key in "ba" if batch[key] is not None)


def one_loss_for_both(model, batch, keys="ab"):
    return cross_entropy_step(model, [torch.cat([batch[key][part] for key in keys]) for part in (0, 1)])


@pytest.mark.parametrize(
    ("step", "mode"),
    [(a_loss_each, "max_size_cycle"), (a_loss_each, "max_size"), (one_loss_for_both, "max_size_cycle")],
)
def test_several_training_loaders_have_a_record_each(step, mode, tmp_path, device):
    loaders = CombinedLoader({"a": loader(shuffle=True), "b": loader(20, 1, shuffle=True)}, mode)
    fit = Fit(tmp_path, device, Model(step), loaders)
    assert not fit.doubts
    assert_frozen_record(fit.callback.record("train", 0), dataset())
    assert_frozen_record(fit.callback.record("train", 1), dataset(20, 1))


def test_loaders_joined_in_another_order_are_not_recorded(tmp_path, device):
    model = Model(lambda model, batch: one_loss_for_both(model, batch, "ba"))
    fit = Fit(tmp_path, device, model, {"a": loader(48), "b": loader(48, 1)})
    assert len(fit.doubts) == 1
    assert not list(tmp_path.rglob("*.parquet"))
    assert fit.metrics["train/total_bits"] == pytest.approx(2)
    assert not [name for name in fit.metrics if "dataloader_idx" in name]


def sorting_step(model, batch):
    order = batch[0][:, 1].argsort()
    return cross_entropy_step(model, (batch[0][order], batch[1][order]))


def sorting_in_place(model, batch):
    order = batch[0][:, 1].argsort()
    return cross_entropy_step(model, [part.copy_(part[order]) for part in batch])


def mixing_in_place(model, batch):
    return cross_entropy_step(model, [part.copy_(0.8 * part + 0.2 * part.flip(0)) for part in batch])


def one_hot():
    return DataLoader(relabelled(lambda label: torch.eye(CLASSES)[label]), 8)


def tokens_step(model, batch):
    return F.cross_entropy(model(batch[0])[:, :, None].expand(-1, -1, 3), batch[1][:, None].expand(-1, 3))


def by_class(collate):
    """Every batch has one class, so its labels look the same in any order."""
    return DataLoader(TensorDataset(dataset(32).tensors[0], torch.arange(32) // 8), 8, collate_fn=collate)


def one_rare_label():
    """The sort happens to leave it in its place."""
    inputs, labels = dataset(32).tensors[0], (torch.arange(32) == 31).long()
    inputs[31, 1] = 9
    return DataLoader(TensorDataset(inputs, labels), 8, collate_fn=sorting_collate)


def one_sample_left_over():
    """It is measured on its own, after 256 batches."""
    return DataLoader(TensorDataset(dataset(513).tensors[0], torch.arange(513) // 256), 2, collate_fn=sorting_collate)


class Reversing(Model):
    def on_after_batch_transfer(self, batch, dataloader_idx):
        return [part.flip(0) for part in batch]


class Fetching(Model):
    def training_step(self, dataloader_iter):
        return cross_entropy_step(self, [part.to(self.device) for part in next(dataloader_iter)[0]])


DOUBTFUL = {
    "step fetches": lambda: (Fetching(), loader()),
    "collate sorts": lambda: (Model(), loader(collate_fn=sorting_collate)),
    "collate sorts in workers": lambda: (Model(), loader(collate_fn=sorting_collate, **FORK)),
    "collate sorts within a class": lambda: (Model(), by_class(sorting_collate)),
    "collate sorts, with one rare label": lambda: (Model(), one_rare_label()),
    "collate sorts, with one sample left over": lambda: (Model(), one_sample_left_over()),
    "collate mixes": lambda: (Model(), loader(collate_fn=mixing_collate)),
    "step sorts": lambda: (Model(sorting_step), loader()),
    "step sorts in place": lambda: (Model(sorting_in_place), loader()),
    "step sorts soft labels in place": lambda: (Model(sorting_in_place), one_hot()),
    "step mixes in place": lambda: (Model(mixing_in_place), one_hot()),
    "step sorts within a class": lambda: (Model(sorting_step), by_class(None)),
    "step drops rows": lambda: (Model(lambda m, b: cross_entropy_step(m, (b[0][1:], b[1][1:]))), loader()),
    "hook reverses": lambda: (Reversing(), loader()),
    "tokens": lambda: (Model(tokens_step), loader()),
    "iterable dataset": lambda: (Model(), DataLoader(Stream(), 8)),
    "workers out of order": lambda: (Model(), loader(in_order=False, **FORK)),
    "not a DataLoader": lambda: (Model(), (batch for batch in list(loader()) * 2)),
}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_uncertain_ids_leave_means_one_warning_and_no_row(name, tmp_path, device):
    fit = Fit(tmp_path, device, *DOUBTFUL[name](), max_epochs=1 if name == "not a DataLoader" else 2)
    (message,) = fit.doubts
    assert '"ids": ids}' in message
    assert np.isfinite(fit.metrics["train/predictive_bits"])
    assert not list(tmp_path.rglob("*.parquet"))
    with pytest.raises(LookupError, match="no record of train"):
        fit.callback.record()


def test_a_texts_tokens_are_not_searched_for_labels():
    samples = [{"input_ids": list(range(70 + label)), "label": label} for label in range(4)]
    assert len(fields_before_collation(samples, is_samples=True)) == 1


def test_batches_of_one_class_are_recorded_where_nothing_can_have_moved_them(tmp_path, device):
    data = by_class(None)
    model = Model(lambda model, batch: cross_entropy_step(model, (batch[0], batch[1].view(-1))))
    fit = Fit(tmp_path, device, model, data)
    fit.trainer.test(model, data, verbose=False)
    for stage in "train", "test":
        assert_frozen_record(fit.callback.record(stage), data.dataset)


@pytest.mark.parametrize(("from_epoch", "epochs_kept"), [(1, 0), (2, 2)])
def test_a_label_that_changes_ends_the_record(from_epoch, epochs_kept, tmp_path, device):
    class Reshuffling(Model):
        def on_train_epoch_start(self):
            if self.current_epoch >= from_epoch:
                data.tensors = tuple(part.roll(1, 0) for part in data.tensors)

    data = dataset()
    fit = Fit(tmp_path, device, Reshuffling(), DataLoader(data, 8), max_epochs=4)
    (message,) = fit.doubts
    assert "had label" in message
    assert len(list(tmp_path.rglob("*.parquet"))) == epochs_kept
    if epochs_kept:
        assert_frozen_record(fit.callback.record(), dataset())
    assert fit.metrics["train/predictive_bits"] == pytest.approx(frozen_bits(dataset()).mean(), abs=1e-5)


@pytest.mark.parametrize("data", [lambda: loader(collate_fn=sorting_collate), lambda: DataLoader(Stream(), 8)])
@pytest.mark.parametrize("as_names", [False, True])
def test_returned_ids_win(data, as_names, tmp_path, device):
    def step(model, batch):
        ids = 1000 - index_of(batch[0])
        logits, ids = model(batch[0]), [f"é{each:04d}" for each in ids.tolist()] if as_names else ids
        return {"loss": logits.sum(), "logits": logits, "target": batch[1], "ids": ids}

    fit = Fit(tmp_path, device, Model(step), data())
    assert not fit.doubts
    for record in fit.callback.record(), ri.Record.load(fit.callback.folder()):
        assert record.ids.tolist() == [f"é{each:04d}" if as_names else each for each in range(951, 1001)]
        np.testing.assert_allclose(record.predictive[::-1], frozen_bits(dataset()), atol=1e-5)


def test_tokens_are_recorded_under_an_id_each(tmp_path, device):
    def step(model, batch):
        logits = model(batch[0]).view(-1, 2, CLASSES).movedim(2, 1)
        return {
            "loss": logits.sum(),
            "logits": logits,
            "target": batch[1].view(-1, 2),
            "ids": index_of(batch[0]).view(-1, 2),
        }

    assert_frozen_record(Fit(tmp_path, device, Model(step), loader(shuffle=True)).callback.record(), dataset())


@pytest.mark.parametrize(
    ("ids", "says"),
    [
        (lambda batch: batch[0][:, 0], "integers or all strings"),
        (lambda batch: [1], "an id for each sample"),
        (lambda batch: torch.arange(len(batch[1])), "had label"),
    ],
)
def test_bad_ids_leave_means_and_no_row(ids, says, tmp_path, device):
    fit = Fit(tmp_path, device, Model(lambda m, b: {"loss": cross_entropy_step(m, b), "ids": ids(b)}), loader())
    (message,) = fit.doubts
    assert says in message
    assert fit.metrics["train/predictive_bits"] == pytest.approx(frozen_bits(dataset()).mean(), abs=1e-5)
    assert not list(tmp_path.rglob("*.parquet"))


def test_reloaded_loaders_are_followed_and_then_freed(tmp_path, device):
    made, alive = [], []

    class Reloading(Model):
        def train_dataloader(self):
            made.append(weakref.ref(data := loader(shuffle=True)))
            return data

        def on_train_end(self):
            gc.collect()
            alive.extend(each for each in made if each() is not None)

    fit = Fit(tmp_path, device, Reloading(), None, max_epochs=4, reload_dataloaders_every_n_epochs=1)
    assert_frozen_record(fit.callback.record(), dataset())
    assert (len(made), len(alive)) == (4, 1)


def unkeepable(logits, target):
    torch.vmap(F.cross_entropy)(logits, target)
    return {}


@pytest.mark.parametrize(
    "trouble",
    [
        unkeepable,
        lambda logits, target: {"ids": [0]},
        lambda logits, target: {"logits": logits, "target": target, "ids": [0]},
        lambda logits, target: {"logits": logits, "target": target[:1]},
    ],
    ids=["unkeepable", "few ids", "few ids of returned logits", "few labels"],
)
def test_an_error_that_it_meets_keeps_nothing_of_the_run_alive(trouble, tmp_path, device, no_collector):
    """A traceback would hold the step's activations, and a distributed run's process group past its end."""
    made = []

    def step(model, batch):
        logits = model(batch[0])
        made.append(weakref.ref(logits))
        return trouble(logits, batch[1]) | {"loss": F.cross_entropy(logits, batch[1])}

    fit = Fit(tmp_path, device, Model(step), loader())
    assert "Cause: " in fit.doubts[0]
    assert [each() for each in made] == [None] * 14


def test_the_tuners_trial_steps_are_not_recorded(tmp_path, device):
    callback, model, data = LabelInformationCallback(), Model(), loader(shuffle=True)
    run = trainer(tmp_path, [callback], device)
    with doubts() as said:
        Tuner(run).lr_find(model, data, num_training=12, update_attr=False)
        run.fit(model, data)
    assert not said
    assert_frozen_record(callback.record(), dataset())
    assert callback.record().epochs.tolist() == [0, 1]
