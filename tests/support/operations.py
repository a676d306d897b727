"""Verbs given straight to their operations, with none of the API's own checks or reads."""

from rota.api.routes import ALL
from rota.contract.runs import ListRuns
from rota.core.ids import Caller


def ask(operations, caller, verb):
    return ALL[verb.route](operations.call(caller), verb)


def runs_of(operations, ref, **options):
    return ask(operations, Caller(ref.user), ListRuns(ref.id, **options)).items
