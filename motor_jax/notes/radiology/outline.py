"""Where a report's sentences end, which of its sections only ask, and where its lists and a template's fields are."""

import re
from bisect import bisect_right

_LABEL = r"\w[\w /,&()]{0,40}:"
# Reports are often wrapped, so a line ends a sentence only before a blank line, a list item, a label or a capital.
_SENTENCE_END = re.compile(
    r"(?<!\b[vV][sS])\.(?!\d)|[;!]|(?<=[\w)])\?|\?(?![a-zA-Z]| [a-z])"
    rf"|\n[ \t\r]{{0,20}}(?=\n|[-*•] |\d\d?[.)] |{_LABEL}|(?P<capital>[A-Z][a-z]))"
)
_UNFINISHED = re.compile(r"(?:[,:]|\b(?:no|not|of|or|nor|and|for|to|a|the|without))\s*$")
_PARAGRAPH_END = re.compile(r"[^\s:][ \t\r]{0,20}\n[ \t\r]{0,20}\n")
_REST_OF_LABEL = re.compile(
    r"(?:(?:,? (?:and|or|&) |, | ?/ ?)\w{1,20}(?: \w{1,20})?){0,3}(?:\(s\))? ?:(?P<gap>[\s*•-]{0,20})"
)
_NEXT_LABEL = re.compile(_LABEL)
_BULLET = r"[ \t]{0,20}(?:[-*•]|\d\d?[.)])[ \t]{0,20}"
# After a colon, lines that are marked as items, or else short ones up to a blank line or a label.
_LIST = re.compile(
    rf":[ \t\r]{{0,20}}(?:(?:\n[ \t\r]{{0,20}})?(?:\n{_BULLET}\w[^\n:]{{0,200}}(?=\n|$)){{1,50}}"
    r"|(?:\n[ \t]{0,20}\w[^\n:.]{0,40}\.?[ \t\r]{0,20}(?=\n|$)){1,50})"
)
_ITEM = re.compile(rf"\n(?:{_BULLET})?(?P<words>(?:[^\n.;]|\.\d){{1,200}})")
_LEAD_IN = re.compile(r"[^\n.;:]{0,100}$")


class Outline:
    """`text` is the report in lower case, with each character in its place."""

    def __init__(self, report: str, text: str, heading: re.Pattern) -> None:
        self._text = text
        headings = list(heading.finditer(text))
        ends = [
            end.end()
            for end in _SENTENCE_END.finditer(report)
            if not (end["capital"] and _UNFINISHED.search(text, max(0, end.start() - 30), end.start()))
        ]
        self._breaks = sorted({0, len(text), *ends, *(edge for match in headings for edge in match.span())})
        self._asking: list[int] = []  # where each such section starts, and where it ends
        limits = [*(match.start() for match in headings[1:]), len(text)]
        for match, limit in zip(headings, limits, strict=False):
            if match["asking"]:
                paragraph = _PARAGRAPH_END.search(text, match.end(), limit)
                self._asking += [match.end(), paragraph.end() if paragraph else limit]
        # The span of each item's first sentence, and its list's lead-in.
        self._items: list[tuple[int, int, slice]] = []
        for match in _LIST.finditer(text):
            lead_in = _LEAD_IN.search(text, max(0, match.start() - 100), match.start())
            assert lead_in is not None
            items = _ITEM.finditer(text, *match.span())
            self._items += [(*item.span("words"), slice(*lead_in.span())) for item in items]

    def list_item(self, offset: int) -> tuple[int, slice] | None:
        """If that is in an item of a list: where the item starts, and the words before the list's colon."""
        number = bisect_right(self._items, offset, key=lambda item: item[0])
        if not number or offset >= self._items[number - 1][1]:
            return None
        start, _, lead_in = self._items[number - 1]
        return start, lead_in

    def sentence(self, offset: int) -> tuple[int, int]:
        number = bisect_right(self._breaks, offset)
        return self._breaks[number - 1], self._breaks[number]

    def asks(self, offset: int) -> bool:
        """Whether that is under a heading that asks, in a question, or just after a question mark."""
        first, last = self.sentence(offset)
        return (
            bisect_right(self._asking, offset) % 2 == 1
            or self._text[last - 1] == "?"
            or self._text.endswith(("?", "? "), first, offset)
        )

    def value_after(self, end: int) -> slice | None:
        """What follows the colon, if a field's label ends or goes on at `end`, as in `Tubes and lines: none`."""
        label = _REST_OF_LABEL.match(self._text, end)
        if label is None or label.start("gap") > self.sentence(end - 1)[1]:
            return None
        start = label.end()
        if start == len(self._text) or ("\n" in label["gap"] and _NEXT_LABEL.match(self._text, start)):
            return slice(start, start)
        return slice(start, self.sentence(start)[1])
