"""A pool: a number of places, of which each attempt of its actions needs one.

A user's or a project's `max_concurrent_runs` is a pool too, of the user's own. Its name starts
with a slash, which no id can.
"""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from rota.core.entities.grant import Refusal
from rota.core.limits import MAX_POOL_SIZE, MAX_USERS_OF_A_POOL
from rota.core.values import Id, Line, Model, NoFlag, OneOrMore, UserId

USERS_OWN = "/"

PoolSize = Annotated[int, Field(ge=1, le=MAX_POOL_SIZE), NoFlag]


class PoolTerms(Model):
    concurrency: PoolSize = Field(description="The most runs at once.")
    users: Annotated[list[UserId], Field(max_length=MAX_USERS_OF_A_POOL), OneOrMore] | None = Field(
        None, description="The only users that it serves. By default, all."
    )
    description: Line = ""

    def serves(self, user: str) -> bool:
        return self.users is None or user in self.users


class Pool(PoolTerms):
    id: Id


def pool_refusal(name: str | None, pool: Pool | None, user: str) -> Refusal | None:
    """Why an action that names a pool may not run. It never runs without the pool's limit."""
    if name is None or (pool and pool.serves(user)):
        return None
    return Refusal("quota", f"pool {name} {'does not serve this user' if pool else 'is missing'}")


@dataclass(frozen=True)
class Place:
    pool: str
    number: int


def projects_own(project: str | None) -> str:
    return f"{USERS_OWN}{project}"


def is_own(pool: str) -> bool:
    return pool.startswith(USERS_OWN)
