"""Bills each customer in a run of their own, at a rate that the API allows, and says who failed."""

from typing import Any

from pydantic import BaseModel

from rota import ChildFailed, Context, TryAgain, handler


class Billing(BaseModel):
    url: str


@handler("bill-customers")
def bill_customers(ctx: Context, config: Billing) -> dict[str, object]:
    customers = ctx.step("customers", lambda: ctx.fetch(f"{config.url}/customers").json())
    invoices = ctx.map(
        invoice, customers, concurrency=20, pool="billing-api", allow_failures=len(customers)
    )
    failed = {each.input["id"]: each.error for each in invoices if isinstance(each, ChildFailed)}
    if failed:
        lines = (f"- {customer}: {error}" for customer, error in failed.items())
        ctx.deliver(f"{len(failed):,} of {len(customers):,} were not billed", "\n".join(lines))
    return {"billed": len(customers) - len(failed), "failed": list(failed)}


@handler("invoice")
def invoice(ctx: Context, config: Billing) -> Any:
    def charge(customer: dict[str, Any]) -> Any:
        # The key is the same in a retry and in a rerun, so the API can drop a repeat.
        headers = {"Idempotency-Key": ctx.step_key}
        reply = ctx.fetch(f"{config.url}/invoices", json=customer, headers=headers)
        if reply.status == 429 or reply.status >= 500:
            raise TryAgain(f"the billing API answered {reply.status}")
        if not reply.ok:
            raise ValueError(reply.json()["error"])
        return reply.json()

    return ctx.step("charge", charge, ctx.input)
