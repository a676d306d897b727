"""A run that lasts for days: it researches, sleeps, asks for approval, and then sends."""

import json
from typing import Any
from urllib.request import Request, urlopen

from pydantic import BaseModel

from rota import Context, handler


class OutreachConfig(BaseModel):
    url: str
    cool_off: str = "1d"


class Lead(BaseModel):
    email: str
    pitch: str


@handler("outreach")
def outreach(ctx: Context, config: OutreachConfig) -> dict[str, object]:
    def search(query: str) -> list[str]:
        return list(post(f"{config.url}/search", {"query": query}))

    def research(company: str) -> Lead:
        return Lead(**post(f"{config.url}/research", {"company": company}))

    def send(lead: Lead) -> None:
        # A crash can repeat the step that was in flight. The key lets the service drop the repeat.
        post(f"{config.url}/send", lead.model_dump(), {"Idempotency-Key": ctx.step_key})

    companies = ctx.step("search", search, ctx.input["query"])
    leads = [ctx.step("research", research, company) for company in companies]
    ctx.sleep(config.cool_off)
    answer = ctx.approval(f"Write to {len(leads)} companies?", data=leads, timeout="2d")
    if not answer:
        return {"sent": 0, "note": answer.note}
    for lead in leads:
        ctx.step("send", send, lead)
    return {"sent": len(leads), "approvedBy": answer.by}


def post(url: str, body: object, headers: dict[str, str] | None = None) -> Any:
    headers = {"Content-Type": "application/json", **(headers or {})}
    with urlopen(Request(url, json.dumps(body).encode(), headers), timeout=60) as response:
        return json.load(response)
