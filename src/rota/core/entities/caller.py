from dataclasses import dataclass

from rota.core.ids import ActionRef

DEFAULT_USER = "default"


@dataclass(frozen=True, slots=True)
class Caller:
    """Who is asking, and for which user."""

    user: str = DEFAULT_USER
    # As the history of changes shows them.
    name: str = "operator"
    is_operator: bool = True
    # The folder in which this caller's file sources are. A request can never name one.
    folder: str | None = None

    def ref(self, action_id: str) -> ActionRef:
        return ActionRef(self.user, action_id)
