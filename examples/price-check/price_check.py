"""A handler of your own: watch a price, and say when it has dropped below a limit."""

import json
from urllib.error import HTTPError
from urllib.request import urlopen

from pydantic import BaseModel, HttpUrl

from rota import Context, TryAgain, handler


class PriceConfig(BaseModel):
    url: HttpUrl
    below: float


@handler("price-check")
def check(ctx: Context, config: PriceConfig) -> dict[str, object]:
    try:
        with urlopen(str(config.url), timeout=10) as response:
            price = json.load(response)["price"]
    except HTTPError as error:
        if error.code == 429 or error.code >= 500:
            raise TryAgain(f"the shop answered {error.code}", after=60) from error
        raise
    was_cheap = bool(ctx.previous_result and ctx.previous_result["cheap"])
    is_cheap = price < config.below
    ctx.log.info("the price is %s", price)
    return {"price": price, "cheap": is_cheap, "dropped": is_cheap and not was_cheap}
