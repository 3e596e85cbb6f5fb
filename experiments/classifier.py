"""A small convolutional network for digits, trained and tested under the label information callback."""

from collections.abc import Callable
from dataclasses import dataclass
from tempfile import TemporaryDirectory

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

import rational_info as ri
from rational_info.callbacks import LabelInformationCallback
from rational_info.errors import InputError
from rational_info.experiments.digits import CLASSES, Digits, Splits
from rational_info.experiments.settings import MnistSettings

_MONITOR = "val/predictive_bits"
_EVALUATION_BATCH_SIZE = 500


@dataclass(frozen=True)
class Epoch:
    """What the callback logged for the validation labels after ``number`` epochs; 0 is the untrained network."""

    number: int
    predictive_bits: float
    residual_bits: float
    negative_fraction: float


@dataclass(frozen=True)
class Training:
    epochs: list[Epoch]
    best_epoch: int
    device: str
    test: ri.Record  # by the best epoch's weights


class DigitClassifier(LightningModule):
    """Two 5×5 convolutions and two linear layers."""

    def __init__(self, settings: MnistSettings) -> None:
        super().__init__()
        self.settings = settings
        self.network = nn.Sequential(
            nn.Conv2d(1, 16, 5),
            nn.MaxPool2d(2),
            nn.ReLU(),
            nn.Conv2d(16, 32, 5),
            nn.MaxPool2d(2),
            nn.ReLU(),
            nn.Flatten(),
            nn.Dropout(settings.dropout),
            nn.Linear(32 * 4 * 4, 128),
            nn.ReLU(),
            nn.Linear(128, CLASSES),
        )
        self.to(memory_format=torch.channels_last)  # pooling on a CPU is vectorized only in this layout

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images.unsqueeze(1) / 255)

    def training_step(self, batch: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        images, labels = batch
        logits = self(images)
        # The function is fused at any size; the loss modules leave a batch this small to PyTorch's own operations.
        loss = ri.label_information(logits, labels, unit="nat").residual.mean()
        return {"loss": loss, "logits": logits, "target": labels}

    validation_step = test_step = training_step

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = torch.optim.Adam(self.parameters(), self.settings.learning_rate)
        decay = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5 ** (1 / self.settings.half_life_steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": decay, "interval": "step"}}


def train_and_test(
    splits: Splits, settings: MnistSettings, on_epoch: Callable[[Epoch], None] | None = None
) -> Training:
    """Train until the validation labels stop gaining information, then record the test labels' information."""
    if settings.accelerator == "cuda" and not torch.cuda.is_available():
        raise InputError("Setting 'accelerator' is cuda, but PyTorch finds no CUDA device. Use auto or cpu.")
    torch.manual_seed(settings.seed)
    model = DigitClassifier(settings)
    information, history = LabelInformationCallback(), _History(on_epoch)
    validation = _loader(splits.validation)
    with TemporaryDirectory() as scratch, torch.backends.cudnn.flags(enabled=True, deterministic=True):
        trainer = Trainer(
            accelerator=settings.accelerator,
            devices=1,
            max_epochs=settings.max_epochs,
            callbacks=[
                information,
                history,
                EarlyStopping(_MONITOR, min_delta=settings.min_gain_bits, patience=settings.patience, mode="max"),
                ModelCheckpoint(monitor=_MONITOR, mode="max"),
            ],
            default_root_dir=scratch,
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            num_sanity_val_steps=0,
        )
        try:
            trainer.validate(model, validation, verbose=False)
            trainer.fit(model, _loader(splits.train, settings.batch_size, shuffle=True), validation)
            trainer.test(model, _loader(splits.test), ckpt_path="best", verbose=False)
        except SystemExit as stop:  # Lightning's answer to Ctrl-C and to SIGTERM, the latter with a status of success
            raise KeyboardInterrupt from stop
        best = max(history.epochs[1:], key=lambda epoch: epoch.predictive_bits)
        return Training(history.epochs, best.number, trainer.strategy.root_device.type, information.record("test"))


def _loader(digits: Digits, batch_size: int = _EVALUATION_BATCH_SIZE, shuffle: bool = False) -> DataLoader:
    return DataLoader(TensorDataset(*digits), batch_size, shuffle=shuffle)


class _History(Callback):
    def __init__(self, on_epoch: Callable[[Epoch], None] | None) -> None:
        self.epochs: list[Epoch] = []
        self._on_epoch = on_epoch

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        names = "predictive_bits", "residual_bits", "negative_fraction"
        self.epochs.append(Epoch(len(self.epochs), *(float(trainer.callback_metrics[f"val/{name}"]) for name in names)))
        if self._on_epoch:
            self._on_epoch(self.epochs[-1])
