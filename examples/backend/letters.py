"""The product's own handler: the agent drafts a letter, and its user decides whether it goes."""

from rota import Context, handler


@handler("letter", needs_agent=True)
def letter(ctx: Context) -> dict[str, bool]:
    text = ctx.ask("Draft a short letter about this.", data=ctx.input["about"])
    if not ctx.approval("Send this letter?", data=text, timeout="2d"):
        return {"sent": False}
    ctx.deliver("Letter", text)
    return {"sent": True}
