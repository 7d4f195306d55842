"""Each mention of a finding in a report, and whether the report says that it is there."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from motor_jax.notes.radiology.outline import Outline
from motor_jax.notes.radiology.phrases import VERDICTS, Cue, Phrases, plain

_JOINS_A_LIST = re.compile(r"\b(?:or|and|nor)\b")
_ENDS_A_SUBJECT = re.compile(r",|\bwith\b")
_ENDS_A_CLAUSE = re.compile(r":|\b(?:is|are|has|have|remains?|persists?)\b[^.]*\band\s+\w")
_LIST_GOES_ON = re.compile(
    r"(?:(?!\b(?:with|and|is|are|no|not|may|likely|from|due)\b).){0,100}?\bn?or\b", re.DOTALL
)
# What may stand between a cue and the colon of a list that it bears on.
_LEADS_TO_A_LIST = re.compile(
    r"(?:\s+(?:radiographic|definite|convincing|acute|any|evidence|signs?|findings?|diagnosis|includes?|of|for|the"
    r"|following|is|are|seen|present|identified)){0,10}\s*"
)
_WORD = re.compile(r"\w")
_SCOPE = 200  # characters from a cue to a finding
_SHOWN = 300  # characters of the sentence, on each side


class Mention(NamedTuple):
    finding: str
    verdict: str
    phrase: str
    sentence: str


class _CueMatch(NamedTuple):
    start: int
    end: int
    cue: Cue


def mentions(report: str, phrases: Phrases) -> list[Mention]:
    """In the order of the text."""
    text = plain(report)
    others = {edge for match in phrases.other_meanings.finditer(text) for edge in match.span()}
    found = sorted(
        (*match.span(), finding)
        for finding, pattern in phrases.findings.items()
        for match in pattern.finditer(text)
        if others.isdisjoint(match.span())
        and match[0].count(":") < 2
        and not phrases.other_subjects.search(text, match.start() + 1, match.end() - 1)
    )
    if not found:
        return []
    outline = Outline(report, text, phrases.headings)
    results = []
    cues_in = cache(lambda first, last: _cues(text, first, last, phrases))
    for start, end, finding in found:
        first, last = outline.sentence(start)
        if end > last:
            continue
        value = outline.value_after(end)
        cues = cues_in(first, last)
        label_end = end if value is None else min(value.start, last)
        verdicts = [*_verdicts(text, first, label_end, cues), "positive"]
        if value is not None:
            verdicts.append(_of_field(text[value.start : min(value.stop, end + _SCOPE)], finding, phrases))
        verdicts += [verdict for verdict, answer in phrases.just_after.items() if answer.match(text, end)]
        if (item := outline.list_item(start)) and not any(match.cue.stops for match in cues_in(item[0], end)):
            verdicts.append(_of_list(text[item[1]], phrases))
        verdict = "asked" if outline.asks(start) else min(verdicts, key=VERDICTS.index)
        shown = report[max(first, start - _SHOWN) : min(last if value is None else value.stop, end + _SHOWN)]
        phrase = " ".join(report[start:end].split())
        results.append(Mention(finding, verdict, phrase, " ".join(shown.split())))
    return results


def _cues(text: str, first: int, last: int, phrases: Phrases) -> list[_CueMatch]:
    """Of a sentence. One that ends it, as in `tube removed`, has nothing after it, and bears on what came before."""
    cues = [
        _CueMatch(*match.span(), phrases.meanings[(match.lastindex or 0) - 1])
        for match in phrases.cue.finditer(text, first, last)
    ]
    cues = [
        match
        for match in cues
        if not (match.cue.may_go_on_a_list and _LIST_GOES_ON.match(text, match.start, last))
    ]
    if cues and not _WORD.search(text, cues[-1].end, last):
        cue = cues[-1].cue
        cues[-1] = cues[-1]._replace(cue=cue._replace(after=cue.after or cue.before))
    return cues


def _of_list(lead_in: str, phrases: Phrases) -> str:
    """`No evidence of:` bears on its items, and `Chest without lateral view:` does not."""
    for _, end, cue in _cues(lead_in, 0, len(lead_in), phrases):
        if (verdict := cue.before or cue.after) and _LEADS_TO_A_LIST.fullmatch(lead_in, end):
            return verdict
    return "positive"


def _of_field(value: str, finding: str, phrases: Phrases) -> str:
    """A template's label only asks, if its value is blank or names the finding again. Else the value answers."""
    if not value or phrases.findings[finding].search(value):
        return "asked"
    cues = _cues(value, 0, len(value), phrases)
    if not cues or cues[0].start:
        return "negated" if phrases.empty_fields.match(value) else "positive"
    _, end, cue = cues[0]
    if cue.stops:
        return _of_field(value[end:].strip(), finding, phrases)
    return cue.before or cue.after or "positive"


def _verdicts(text: str, first: int, end: int, cues: list[_CueMatch]) -> Iterator[str]:
    """Of the cues that reach a mention. One inside it, as in `heart is not enlarged`, comes before its end."""
    following = bisect_left(cues, (end,))
    for cue_start, cue_end, cue in reversed(cues[bisect_left(cues, (end - _SCOPE,)) : following]):
        is_in_a_field = ":" in text[max(first, cue_start - _SCOPE) : cue_start]
        is_in_another_field = is_in_a_field and ":" in text[cue_end:end]
        if cue.stops or (cue.after and not cue.before) or is_in_another_field:
            break
        if cue.before:
            yield cue.before
    for cue_start, _, cue in cues[following : bisect_left(cues, (end + _SCOPE,))]:
        parted = [part.end() for part in _ENDS_A_SUBJECT.finditer(text, end, cue_start)]
        if parted and not _JOINS_A_LIST.search(text, parted[-1], cue_start):
            break
        if cue.stops or _ENDS_A_CLAUSE.search(text, end, cue_start):
            break
        if cue.after:
            yield cue.after
        if cue.before:
            break
