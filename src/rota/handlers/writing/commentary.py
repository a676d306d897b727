"""The words that a model may add to a digest or a report. They stand apart, and hold no link."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, StringConstraints

from rota.core.payloads import JsonObject, clip
from rota.delivery import markdown
from rota.handlers.writing.activity import MAX_WORST_REVIEWS, Activity
from rota.handlers.writing.document import MAX_ERROR_CHARACTERS, plain
from rota.sdk.context import Context
from rota.sdk.conversation import has_model
from rota.sdk.endings import NoAnswer

# Enough to judge by, yet a question and its repair fit the default budget of a run.
MAX_DRAFTS_SHOWN = 20
MAX_REVIEWS_SHOWN = 8
MAX_TITLE_BYTES = 150
MAX_TEXT_BYTES = 250
MAX_REPLY_TOKENS = 1000


def _without_addresses(text: str) -> str:
    # Mail readers make a link of a bare address, and a feed may have talked the model into one.
    return re.sub(r"(?i)(https?://|www\.)\S+", "(link removed)", markdown.one_line(text))


Prose = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1), AfterValidator(_without_addresses)
]


@dataclass(frozen=True)
class Commentary:
    block: str = ""
    used: bool = False
    note: str = ""

    @property
    def result(self) -> JsonObject:
        return {"model": {"used": self.used, **({"note": self.note} if self.note else {})}}


def comment(ctx: Context, heading: str, write: Callable[[], str]) -> Commentary:
    """What `write` gets from the model, under a heading; else a line on why there is none."""
    if not has_model(ctx):
        return Commentary()
    if ctx.dry_run:
        return Commentary(f"No {heading.lower()}: a preview does not ask the model.")
    try:
        return Commentary(f"## {heading}, by the model\n\n{write()}", used=True)
    except NoAnswer as reason:
        ctx.log.warning("Going on without the model: %s", reason)
        return Commentary(
            f"Written without the model: {plain(str(reason), MAX_ERROR_CHARACTERS)}",
            note=str(reason),
        )


def sample(activity: Activity) -> JsonObject:
    """The best drafts, and the reviews at both extremes, as the model sees them."""
    reviews = activity.best_reviews.in_order()
    if len(reviews) > MAX_REVIEWS_SHOWN:
        reviews[MAX_REVIEWS_SHOWN - MAX_WORST_REVIEWS :] = activity.worst_reviews.in_order()[::-1]
    return {
        "drafts": [
            {
                "title": clip(draft.title, MAX_TITLE_BYTES),
                "summary": clip(draft.summary, MAX_TEXT_BYTES),
            }
            for draft in activity.best_drafts.in_order()[:MAX_DRAFTS_SHOWN]
        ],
        "ownersReviews": [
            {
                "title": clip(review.title, MAX_TITLE_BYTES),
                "scoreOutOf10": review.score,
                "note": clip(review.note, MAX_TEXT_BYTES),
            }
            for review in reviews
        ],
    }
