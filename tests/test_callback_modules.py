"""Differently written LightningModules: each is recorded, and runs bit for bit as it does without the callback."""

import lightning
import numpy as np
import pytest
import torch
from lightning_runs import bits, doubts, trainer
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import rational_info as ri
from rational_info.callbacks import LabelInformationCallback

SIZE, CLASSES = 40, 3


class Module(lightning.LightningModule):
    """Notes what it predicted for each sample, which the callback must arrive at without being told."""

    collate = None

    def __init__(self):
        super().__init__()
        self.noted, self.logits = {}, []

    def note(self, indices, logits, labels):
        if not self.trainer.sanity_checking:
            key = self.trainer.state.stage, self.current_epoch
            self.noted.setdefault(key, np.zeros(SIZE))[indices.cpu()] = bits(logits, labels)
        self.logits.append(logits.detach().cpu())

    def training_step(self, batch):
        loss = self.loss_of(batch)
        self.log("train_loss", loss, on_epoch=True, batch_size=1)
        return loss

    def validation_step(self, batch):
        self.log("held_out_loss", self.loss_of(batch), batch_size=1)

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


class Convolutional(Module):
    def __init__(self):
        super().__init__()
        layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Dropout(), nn.Linear(64, CLASSES)
        self.network, self.loss = nn.Sequential(*layers), nn.CrossEntropyLoss(label_smoothing=0.1)

    @staticmethod
    def sample(index, label):
        return torch.randn(1, 6, 6), label, index

    def loss_of(self, batch):
        images, labels, indices = batch
        self.note(indices, logits := self.network(images + 0.1 * torch.randn_like(images)), labels)
        return self.loss(logits, labels)


class Transformer(Module):
    """In evaluation, its encoder takes a fast path that leaves zeros at the padding, and the mean takes them in."""

    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(20, 8), nn.Linear(8, CLASSES)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)

    @staticmethod
    def sample(index, label):
        return torch.randint(1, 20, (2 + index % 5,)), label, index

    @staticmethod
    def collate(samples):
        tokens, labels, indices = zip(*samples, strict=True)
        return pad_sequence(tokens, batch_first=True), torch.tensor(labels), torch.tensor(indices)

    def loss_of(self, batch):
        tokens, labels, indices = batch
        logits = self.head(self.encoder(self.embedding(tokens), src_key_padding_mask=tokens == 0).mean(1))
        self.note(indices, logits, labels)
        return F.cross_entropy(logits, labels)


class Tabular(Module):
    """Dictionary batches, and a loss inside the network."""

    class Network(nn.Linear):
        def forward(self, columns, labels):
            logits = super().forward(torch.stack([columns["age"], columns["income"]], 1).float())
            return {"logits": logits, "loss": F.nll_loss(logits.log_softmax(1), labels)}

    def __init__(self):
        super().__init__()
        self.network = self.Network(2, CLASSES)

    @staticmethod
    def sample(index, label):
        columns = {"age": index / SIZE, "income": torch.randn(())}
        return {"name": f"row {index}", "columns": columns, "index": index, "outcome": np.int32(label)}

    def loss_of(self, batch):
        labels = batch["outcome"].long()
        outputs = self.network(batch["columns"], labels)
        self.note(batch["index"], outputs["logits"], labels)
        return outputs["loss"]


class TwoLosses(Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder, self.head = nn.Linear(5, 4), nn.Linear(4, 5), nn.Linear(4, CLASSES)
        self.loss = ri.ResidualInformationLoss()

    @staticmethod
    def sample(index, label):
        return index, torch.randn(5), label

    def loss_of(self, batch):
        indices, inputs, labels = batch
        self.note(indices, logits := self.head(code := self.encoder(inputs).tanh()), labels)
        return self.loss(logits, labels) + F.mse_loss(self.decoder(code), inputs)


class Manual(TwoLosses):
    def __init__(self):
        super().__init__()
        del self.loss
        self.automatic_optimization, self.loss = False, F.cross_entropy

    def training_step(self, batch):
        reconstruct, classify = self.optimizers()
        reconstruct.zero_grad()
        self.manual_backward(F.mse_loss(self.decoder(self.encoder(batch[1])), batch[1]))
        reconstruct.step()
        classify.zero_grad()
        self.manual_backward(self.loss_of(batch))
        classify.step()

    def configure_optimizers(self):
        return torch.optim.SGD(self.decoder.parameters(), 0.1), super().configure_optimizers()


@pytest.mark.parametrize("kind", [Convolutional, Transformer, Tabular, TwoLosses, Manual])
def test_recorded_without_changing_the_run(kind, tmp_path, device):
    def run(callbacks):
        torch.manual_seed(0)
        model = kind()
        samples = [kind.sample(index, int(torch.randint(CLASSES, ()))) for index in range(SIZE)]
        train, held_out = (DataLoader(samples, 8, shuffle, collate_fn=kind.collate) for shuffle in (True, False))
        run = trainer(tmp_path, callbacks, device)
        with doubts() as said, torch.backends.cudnn.flags(enabled=False), torch.nn.attention.sdpa_kernel(backends):
            run.fit(model, train, held_out)
            metrics = {name: float(value) for name, value in run.callback_metrics.items()}
            metrics["test"] = run.test(model, held_out, verbose=False)[0]["held_out_loss"]
        assert not said
        return model, metrics, torch.get_rng_state()

    backends = [torch.nn.attention.SDPBackend.MATH]  # like cuDNN, the fused ones differ from run to run on a GPU
    callback = LabelInformationCallback()
    (model, metrics, random_state), (alone, its_metrics, its_random_state) = run([callback]), run([])
    torch.testing.assert_close(model.state_dict(), alone.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(model.logits, alone.logits, rtol=0, atol=0)
    assert its_metrics.items() <= metrics.items()
    assert torch.equal(random_state, its_random_state)
    for stage, theirs, epochs in ("train", "train", [0, 1]), ("val", "validate", [0, 1]), ("test", "test", [2]):
        expected = [model.noted[theirs, epoch] for epoch in epochs]
        np.testing.assert_allclose(callback.record(stage).history.T, expected, atol=1e-5)
