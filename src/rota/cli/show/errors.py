from rota.cli.client import Json
from rota.cli.terminal import Styled, Terminal


def show_error(out: Terminal, error: Json, where: str | None = None) -> None:
    """A line for each problem, unwrapped, as a compiler gives them."""
    label = Styled(f"{where}: " if where else "error: ", "bold red")
    for problem in error.get("problems", ()):
        field = f"{problem['field']}: " if problem["field"] else ""
        out.line(label, field, problem["message"])
    if not error.get("problems"):
        out.line(label, error["message"])
