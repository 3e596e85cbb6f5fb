"""The signal that a model has begun to memorize."""

from dataclasses import dataclass

from rational_info.callbacks.stage import Stage


@dataclass
class Memorization:
    """What the training labels have gained since the held-out labels last did."""

    best: list[float] | None = None  # the best held-out mean, and the training mean at that time
    trained: float | None = None  # the training mean of the open epoch, or of the last while none is open

    def signal(self, train: Stage, held_out: str, means: dict[str, float]) -> dict[str, float]:
        """The figure to log beside the `means` of the held-out stage. Every rank must call."""
        shares = train.gather(with_rows=False)
        with train.run.doubts.instead_of_errors(held_out):
            trained = train.means(shares).get("train/predictive_bits")
            self.trained = self.trained if train.open_epoch is None else trained
        if (trained := self.trained) is None or (gained := means.get(f"{held_out}/predictive_bits")) is None:
            return {}
        if self.best is None or gained > self.best[0]:
            self.best = [gained, trained]
        return {f"{held_out}/memorization_bits": max(0.0, trained - self.best[1])}
