import logging

from rota.cli.show.terminal import Terminal


class LogLines(logging.Handler):
    """Rota's own warnings and errors, as plain lines."""

    # A run's report tells of these.
    _REPORTED = ("attempt ended", "an unreadable item was passed over")

    def __init__(self, terminal: Terminal) -> None:
        super().__init__(logging.WARNING)
        self._terminal = terminal

    def emit(self, record: logging.LogRecord) -> None:
        extra = vars(record)
        # The failure of a request is in its reply, unless that is a bug with a traceback.
        if record.msg in self._REPORTED or ("route" in extra and not record.exc_info):
            return
        parts = (record.levelname.lower(), extra.get("action_id"), record.getMessage())
        self._terminal.line(": ".join(str(each) for each in (*parts, extra.get("error")) if each))
        if record.exc_info:
            self._terminal.text(logging.Formatter().formatException(record.exc_info), indent=2)
