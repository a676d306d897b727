"""The shop's own handlers."""

from rota import Context, handler


@handler("restock")
def restock(ctx: Context) -> dict[str, bool]:
    order = {"part": "hinge", "quantity": 40, "usd": 50}
    answer = ctx.approval("Order 40 hinges?", order, timeout="30h")
    return {"ordered": answer.approved}


@handler("offers")
def offers(ctx: Context) -> dict[str, int]:
    """Its list of customers is empty by mistake, and nothing raises an error."""
    return {"sent": len(ctx.memory.get("customers", []))}
