"""Failed runs and broken sources, counted by cause.

An error that quotes a time or an id is a new cause in every run, so each action has only so many
counted apart. Its runs come newest first, which makes those the latest.
"""

from collections import Counter, defaultdict
from datetime import datetime

from rota.core.entities.run import Run
from rota.core.text import counted
from rota.delivery import markdown
from rota.handlers.writing.document import MAX_ERROR_CHARACTERS, moment, plain
from rota.sdk.context import Context

MAX_CAUSES = 20
MAX_SOURCE_ERRORS = 200

_OTHER_CAUSES = "various other causes"
_OTHER_ERRORS = "Various other errors"


class FailedRuns:
    def __init__(self) -> None:
        self.count = 0
        # By action and cause: how many times, and when last.
        self._causes: dict[str, dict[str, tuple[int, datetime]]] = defaultdict(dict)

    def add(self, run: Run, ended_at: datetime) -> None:
        self.count += 1
        causes, cause = self._causes[run.action_id], run.error or run.status.replace("_", " ")
        if cause not in causes and len(causes) >= MAX_CAUSES:
            cause = _OTHER_CAUSES
        times, last = causes.get(cause, (0, ended_at))
        causes[cause] = (times + 1, max(last, ended_at))

    def lines(self, ctx: Context) -> list[str]:
        """One for each action and cause, the latest first."""
        rows = [
            (last, action, times, cause)
            for action, causes in self._causes.items()
            for cause, (times, last) in causes.items()
        ]
        return [
            f"**{markdown.text(action)}** failed {counted(times, 'time')}, last on "
            f"{moment(ctx, last)}: {plain(cause, MAX_ERROR_CHARACTERS)}"
            for last, action, times, cause in sorted(rows, key=lambda row: row[0], reverse=True)
        ]


class BrokenSources:
    def __init__(self) -> None:
        self._times: Counter[str] = Counter()
        self._errors_of: Counter[str] = Counter()
        self._latest: dict[str, tuple[datetime, list[str]]] = {}

    def add(self, run: Run, ended_at: datetime) -> None:
        match run.result:
            case {"draftIds": _, "errors": list(errors)}:
                names = [self._name(run.action_id, str(error)) for error in errors]
                self._times.update(dict.fromkeys(names, 1))
                if ended_at >= self._latest.get(run.action_id, (ended_at,))[0]:
                    self._latest[run.action_id] = (ended_at, names)

    def lines(self) -> list[str]:
        """One for each error of a discovery that went on without the source."""
        times = self._times
        still = {error for _, errors in self._latest.values() for error in errors}
        return [
            f"{plain(error, MAX_ERROR_CHARACTERS)} (in {counted(times[error], 'run')}"
            f"{'' if error in still else ', but not the latest'})"
            for error in sorted(times, key=lambda error: (error not in still, -times[error]))
        ]

    def _name(self, action_id: str, error: str) -> str:
        if error not in self._times:
            self._errors_of[action_id] += 1
            if self._errors_of[action_id] > MAX_SOURCE_ERRORS:
                return _OTHER_ERRORS
        return error
