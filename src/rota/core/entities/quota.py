"""What a user, or one of a user's projects, may use. Unset means no limit."""

from typing import Annotated, Self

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
    max_concurrent_runs: PoolSize | None = None
    weight: Weight | None = Field(None, description="A user's share of a full pool. By default 1.")

    def over(self, defaults: Self) -> Self:
        return defaults.model_copy(update=self.model_dump(exclude_none=True, by_alias=False))
