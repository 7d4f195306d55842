"""Each mention of a finding in a report, and whether the report says that it is there."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from motor_jax.notes.phrases import VERDICTS, Cue, Phrases

# A single line break ends a sentence only before a list item or a heading, as reports are often wrapped.
_SENTENCE_END = re.compile(r"(?<!\bvs)\.(?!\d)|[;!?]|\n[ \t\r]{0,20}(?=\n|[-*•] |\d\d?[.)] |\w[\w ]{0,30}:)")
_JOINS_A_LIST = re.compile(r"\b(?:or|and|nor)\b")
_ENDS_A_SUBJECT = re.compile(r",|\bwith\b")
_REACH = 200  # characters from a cue to a finding
_SHOWN = 300  # characters of the sentence, on each side


class Mention(NamedTuple):
    finding: str
    verdict: str
    phrase: str
    sentence: str


class _Placed(NamedTuple):
    start: int
    end: int
    cue: Cue


def mentions(report: str, phrases: Phrases) -> list[Mention]:
    """In the order of the text."""
    text = report.replace("\u0130", "I").replace("\u2019", "'").lower()  # the first would grow in lower case
    others = {edge for match in phrases.other_meanings.finditer(text) for edge in match.span()}
    found = sorted(
        (*match.span(), finding)
        for finding, pattern in phrases.findings.items()
        for match in pattern.finditer(text)
        if others.isdisjoint(match.span())
        and not phrases.other_subjects.search(text, match.start() + 1, match.end() - 1)
    )
    headings = list(phrases.headings.finditer(text)) if found else []
    heading_ends = [heading.end() for heading in headings]
    breaks = sorted({0, len(text), *heading_ends, *(end.end() for end in _SENTENCE_END.finditer(text))})
    results, cues = [], dict[int, list[_Placed]]()
    for start, end, finding in found:
        number = bisect_right(breaks, start)
        first, last = breaks[number - 1 : number + 1]
        if end > last:
            continue
        if number not in cues:
            cues[number] = [
                _Placed(*match.span(), phrases.meanings[(match.lastindex or 0) - 1])
                for match in phrases.cue.finditer(text, first, last)
            ]
        section = bisect_right(heading_ends, start)
        is_asked = text[last - 1] == "?" or (section and headings[section - 1]["asking"])
        verdicts = ["asked"] if is_asked else [*_verdicts(text, end, cues[number]), "positive"]
        shown = report[max(first, start - _SHOWN) : min(last, end + _SHOWN)]
        results.append(
            Mention(
                finding,
                min(verdicts, key=VERDICTS.index),
                *(" ".join(own.split()) for own in (report[start:end], shown)),
            )
        )
    return results


def _verdicts(text: str, end: int, cues: list[_Placed]) -> Iterator[str]:
    """Of the cues that reach a mention. One inside it, as in `heart is not enlarged`, comes before its end."""
    place = bisect_left(cues, (end,))
    for own in reversed(cues[bisect_left(cues, (end - _REACH,)) : place]):
        if own.cue.stops or (own.cue.after and not own.cue.before):
            break
        if own.cue.before:
            yield own.cue.before
    for own in cues[place : bisect_left(cues, (end + _REACH,))]:
        parted = [part.end() for part in _ENDS_A_SUBJECT.finditer(text, end, own.start)]
        if own.cue.stops or (parted and not _JOINS_A_LIST.search(text, parted[-1], own.start)):
            break
        if own.cue.after:
            yield own.cue.after
        if own.cue.before:
            break
