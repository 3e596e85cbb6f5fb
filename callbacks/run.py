"""What a callback's parts need to know of one run of training or evaluation."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from rational_info.callbacks.doubts import Doubts, Reason
from rational_info.recording import ranks

T = TypeVar("T")


class Run:
    """Where the record goes, and the way to the other ranks."""

    def __init__(self, doubts: Doubts, log_folder: Callable[[], str] | None, rank: int, world_size: int) -> None:
        """Only rank zero asks for the log folder. Without one, nothing is saved."""
        self.doubts = doubts
        self.is_rank_zero = doubts.speaks = rank == 0
        self.directory = ""
        if self.is_rank_zero and log_folder is not None:
            with doubts.instead_of_errors("setup", Reason.NOT_SAVED):
                self.directory = f"{log_folder()}/label_information"
        self.writes = bool(self.directory)
        #: After an error, the other ranks may never answer.
        self.is_alone = world_size == 1 or not ranks.is_distributed()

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
