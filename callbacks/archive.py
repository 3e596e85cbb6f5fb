"""A loader's record, and its copy in the log folder."""

import uuid
from collections.abc import Callable
from typing import Any

from rational_info.callbacks.doubts import Reason
from rational_info.callbacks.run import Run
from rational_info.recording.folder import Folder
from rational_info.recording.recorder import Recorder
from rational_info.recording.storage import Part
from rational_info.recording.visits import Visits


class Archive:
    """Every rank keeps the record, and rank zero writes it."""

    def __init__(self, name: str, new_recorder: Callable[[], Recorder]) -> None:
        self.name, self._new_recorder = name, new_recorder
        self._start_again()

    def _start_again(self) -> None:
        self.recorder = self._new_recorder()
        self.folder: Folder | None = None
        self._saved, self._token = 0, ""
        self._last_run: Run | None = None  # that which added the latest epoch

    @property
    def epochs(self) -> list[int]:
        return self.recorder.ledger.epochs

    def add(self, pieces: list[Visits], epoch: int, run: Run) -> Visits:
        """A run that resumes or goes on with other samples, as after an unseeded split, starts another record."""
        visits = self.recorder.rows_of(pieces)
        try:
            self.recorder.ledger.add(visits, epoch)
        except (ValueError, TypeError) as error:
            if run is self._last_run:
                raise
            run.doubts.add(self.name, Reason.OTHER_SAMPLES, error)
            self._start_again()
            self.recorder.ledger.add(visits, epoch)
        self._last_run, number = run, len(self.epochs) - 1
        if run.writes and self._saved == number:  # after a failed write, later parts would follow a gap
            with run.doubts.instead_of_errors(self.name, Reason.NOT_SAVED):
                self.folder = self.folder or Folder.create(f"{run.directory}/{self.name}")
                part = Part(number, epoch, uuid.uuid4().hex, visits)
                self.folder.write(part)
                self._saved, self._token = number + 1, part.token
        return visits

    def withdraw_a_lone_epoch(self, run: Run) -> None:
        """Take back this run's first epoch if no second one has borne its ids out."""
        if len(self.epochs) == 1 and run is self._last_run:
            folder = self.folder
            self._start_again()
            if folder is not None:
                folder.set_aside(0)

    def state_dict(self) -> dict[str, Any]:
        return {"folder": self.folder.location if self.folder else "", "parts": self._saved, "token": self._token}

    def restore(self, state: dict[str, Any] | None, run: Run) -> None:
        """Go back to the parts that a checkpoint knew. They may be on rank zero's disk alone."""
        if not state or not state["parts"]:
            return
        for part in run.from_rank_zero(self.name, lambda: self._find(state, run).parts(state["parts"])):
            if part is None:
                self._start_again()
                return
            self.recorder.ledger.add(part.visits, part.epoch)
        if run.writes:
            with run.doubts.instead_of_errors(self.name, Reason.NOT_SAVED):
                self._continue_from(self._find(state, run), state, run)

    def _find(self, state: dict[str, Any], run: Run) -> Folder:
        """Where the parts were written, or where they are if the log folder has been moved."""
        for location in state["folder"], f"{run.directory}/{state['folder'].rpartition('/')[2]}":
            if (folder := Folder(location)).holds(state["parts"], state["token"]):
                return folder
        raise FileNotFoundError(f"{state['folder']} no longer holds the checkpoint's {state['parts']} parts.")

    def _continue_from(self, source: Folder, state: dict[str, Any], run: Run) -> None:
        if source.location.rpartition("/")[0] == Folder(run.directory).location:
            source.set_aside(state["parts"])
            self.folder = source
        else:
            self.folder = Folder.create(f"{run.directory}/{self.name}")
            source.copy_parts(state["parts"], self.folder)
        self._saved, self._token = state["parts"], state["token"]
