from rota.cli.show.terminal import Styled, Terminal
from rota.core.payloads import JsonObject


def show_error(out: Terminal, error: JsonObject, where: str | None = None) -> None:
    """A line for each problem, unwrapped, as a compiler gives them."""
    label = Styled(f"{where}: " if where else "error: ", "bold red")
    for problem in error.get("problems", ()):
        field = f"{problem['field']}: " if problem["field"] else ""
        out.line(label, field, problem["message"])
    if not error.get("problems"):
        out.line(label, error["message"])
