"""Commands and AWS targets, as far as the operator allows them to one user."""

from rota.core.arns import is_allowed
from rota.core.errors import AccessDenied
from rota.ports.targets import Commands, Function, StateMachine
from rota.settings import Settings


class UserTargets:
    def __init__(self, settings: Settings, user: str) -> None:
        self._settings = settings
        self._user = user

    def commands(self) -> Commands:
        from rota.adapters.processes.commands import LocalCommands

        self._check_user("commands")
        if not self._settings.allow_commands:
            how = self._setting("ROTA_ALLOW_COMMANDS=1", "AllowCommands=1")
            raise AccessDenied(f"commands are off; an operator allows them with {how}")
        return LocalCommands()

    def function(self, arn: str) -> Function:
        from rota.adapters.aws.targets import LambdaFunction

        return LambdaFunction(self._allowed(arn))

    def state_machine(self, arn: str) -> StateMachine:
        from rota.adapters.aws.targets import StepFunctions

        return StepFunctions(self._allowed(arn))

    def _allowed(self, arn: str) -> str:
        self._check_user("AWS targets")
        if not is_allowed(arn, self._settings.allow_targets):
            where = self._setting("ROTA_ALLOW_TARGETS", "AllowTargets")
            raise AccessDenied(f"{arn} is not allowed; an operator allows it in {where}")
        return arn

    def _check_user(self, what: str) -> None:
        if not self._settings.trusts(self._user):
            raise AccessDenied(
                f"{what} act with the stack's own rights, so the user {self._user!r} may use them "
                f"only if named in {self._setting('ROTA_TRUSTED_USERS', 'TrustedUsers')}"
            )

    def _setting(self, variable: str, parameter: str) -> str:
        return f"the parameter {parameter} ({variable})" if self._settings.deployed else variable
