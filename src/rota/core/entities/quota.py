"""What a user, or one of a user's projects, may use. Unset means no limit."""

from typing import Annotated

from pydantic import Field

from rota.core.entities.pool import PoolSize
from rota.core.entities.price import Dollars
from rota.core.values import Duration, Large, Model, NoFlag

Count = Annotated[int, Field(ge=0, le=10**12), Large]
Weight = Annotated[float, Field(ge=0.001, le=1000), NoFlag]


class Quota(Model):
    max_actions: Count | None = None
    max_runs_per_day: Count | None = None
    min_interval: Duration | None = None
    max_tokens_per_day: Count | None = None
    max_usd_per_day: Dollars | None = None
    max_searches_per_day: Count | None = Field(None, description="Requests to the stack's search.")
    max_concurrent_runs: PoolSize | None = None
    weight: Weight | None = Field(None, description="A user's share of a full pool. By default 1.")

    def over(self, defaults: "Quota") -> "Quota":
        given = self.model_dump(include=set(Quota.model_fields), exclude_none=True, by_alias=False)
        return defaults.model_copy(update=given)


# An end user's limits, where an operator has set none.
END_USER_ACTIONS = 100
END_USER_SEARCHES = 100
# These bind only calls of the stack's model: in dollars or, if it has no price, in tokens.
END_USER_USD = 1.0
END_USER_TOKENS = 200_000
