"""Candidates for drafts, from entries and what was made of them; and their order."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from rota.core.ids import digest
from rota.handlers.discovery.identity import Sighting
from rota.handlers.discovery.links import domain_of, page_of, without_session
from rota.handlers.discovery.questions import Finding
from rota.handlers.discovery.words import fold

_LEGAL_FORM = re.compile(r"\W+(ab|ag|bv|co|corp|gmbh|inc|llc|ltd|oy|plc|sa|sas|srl)\W*$")


@dataclass(frozen=True, kw_only=True)
class Candidate:
    sighting: Sighting
    title: str
    url: str
    summary: str
    score: float
    why: str
    marks: frozenset[str]


def whole(sighting: Sighting, score: float, why: str) -> Candidate:
    """The entry itself."""
    return Candidate(
        sighting=sighting,
        title=sighting.entry.title,
        url=sighting.entry.url,
        summary=sighting.entry.summary,
        score=score,
        why=why,
        marks=frozenset(sighting.marks.values()),
    )


def from_findings(
    sighting: Sighting, findings: Sequence[Finding], draft_type: str
) -> list[Candidate]:
    """`findings` are the model's for one entry, best first."""
    candidates = [
        _extracted(sighting, each, draft_type.lower())
        if each.name
        else whole(sighting, each.score, each.why)
        for each in findings
    ]
    # The last to be saved claims the entry, which so stays new while any of them is waiting.
    last = [replace(c, marks=c.marks.union(sighting.marks.values())) for c in candidates[-1:]]
    return candidates[:-1] + last


def best_first(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Among equals the newest comes first, and then the source's own order holds."""

    def rank(candidate: Candidate) -> tuple[float, float]:
        published = candidate.sighting.entry.published
        return -candidate.score, -published.timestamp() if published else 0

    return sorted(candidates, key=rank)


def _extracted(sighting: Sighting, finding: Finding, draft_type: str) -> Candidate:
    url = finding.url or sighting.entry.url
    name = re.sub(r"\W", "", _LEGAL_FORM.sub("", fold(finding.name)))
    # Many jobs have one title, so a job is known only together with its page.
    marks = {digest(draft_type, name, page_of(without_session(url)) if draft_type == "job" else "")}
    if draft_type == "company" and _is_own_site(finding, sighting):
        marks.add(digest("company domain", domain_of(url)))
    return Candidate(
        sighting=sighting,
        title=finding.name,
        url=url,
        summary=finding.summary or sighting.entry.summary,
        score=finding.score,
        why=finding.why,
        marks=frozenset(marks),
    )


def _is_own_site(finding: Finding, sighting: Sighting) -> bool:
    """A newspaper's or a directory's domain, once claimed, would hide every company on it."""
    if finding.url is None:
        return False
    domain = domain_of(finding.url)
    label = domain.partition(".")[0].replace("-", "")
    words = re.findall(r"\w+", fold(finding.name))
    if words and (label.startswith(words[0]) or label in words) and len(words[0]) > 2:
        return True
    is_front_page = "/" not in page_of(finding.url).partition("?")[0]
    return is_front_page and domain != domain_of(sighting.entry.url)
