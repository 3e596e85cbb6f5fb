"""What the callback's parts need to know of one call of `fit`, `validate` or `test`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from rational_info.callbacks.doubts import Doubts, Reason
from rational_info.recording import ranks

T = TypeVar("T")


class Run:
    """Where the record goes, and the way to the other ranks."""

    def __init__(self, trainer: Any, doubts: Doubts) -> None:
        self.doubts = doubts
        self._state = trainer.state
        self.is_fit = trainer.state.fn == "fit"
        self.is_rank_zero = doubts.speaks = trainer.is_global_zero
        self.writes = self.is_rank_zero and not trainer.fast_dev_run
        self.directory = ""
        if self.writes:
            with doubts.instead_of_errors("setup", Reason.NOT_SAVED):
                self.directory = f"{_log_folder(trainer)}/label_information"
            self.writes = bool(self.directory)
        #: After an error, the other ranks may never answer.
        self.is_alone = trainer.world_size == 1 or not ranks.is_distributed()

    @property
    def is_under_way(self) -> bool:
        return self._state.status == "running"

    def gather(self, value: T) -> list[T]:
        """Every rank's value. Their doubts come along."""
        if self.is_alone:
            return [value]
        gathered = ranks.gather((value, self.doubts.messages))
        for _, messages in gathered:
            self.doubts.adopt(messages)
        return [theirs for theirs, _ in gathered]

    def from_rank_zero(self, stage: str, read: Callable[[], Iterable[T]]) -> Iterator[T | None]:
        """What rank zero reads, an item at a time on every rank. None is last if the reading fails."""

        def items() -> Iterator[tuple[T | None]]:
            try:
                yield from ((item,) for item in read())
            except Exception as error:
                self.doubts.add(stage, Reason.NOT_RESTORED, error)
                yield (None,)

        mine = items() if self.is_rank_zero else iter(())
        while message := self.gather(next(mine, ()))[0]:
            yield message[0]


def _log_folder(trainer: Any) -> str:
    """The folder that Lightning's checkpoints go under by default."""
    if (logger := trainer.logger) is None:
        return trainer.default_root_dir
    return logger.log_dir or f"{logger.save_dir or trainer.default_root_dir}/{logger.name}/{logger.version}"
