"""A file of phrases, as patterns. Each repeat in them is bounded, so a search is linear in the text."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from motor_jax.config.loading import SHIPPED, read_named_yaml
from motor_jax.io.outputs import PathLike
from motor_jax.messages import MotorError

# Of several cues that bear on a mention, the first here decides.
VERDICTS = ("asked", "hypothetical", "family", "resolved", "negated", "uncertain", "positive")

_SPACE = r"[\s:-]{1,20}"
_ENDING = r"\w{0,20}"
_NOTHING = "(?!)"
_GAP = rf"(?:[\w/]{{1,30}},?{_SPACE}){{0,6}}?"
# Before a colon, or alone on its line.
_HEADING = (
    r"(?P<line>^ {0,20})?\b(?:(?P<asking>ASKING)|ANSWERING)(?:\(s\))?(?: ?:|(?(line)(?=[ \t\r]{0,20}$)|(?!)))"
)
_LISTS = ("other_meanings", "other_subjects", "empty_fields", "false_cues", "stops", "stops_outside_lists")
_MAPPINGS = ("findings", "headings", "before", "after", "just_after")
_KEYS = {"headings": ("asking", "answering")} | dict.fromkeys(_MAPPINGS[2:], VERDICTS[:-1])
_TO_AN_ANSWER = r"[ \t]{0,20}[-\u2013\u2014=,(]{0,3}[ \t]{0,20}"
_END_OF_ANSWER = r"(?=[ \t\r]{0,20}(?:[).,;\n]|$))"


class Cue(NamedTuple):
    before: str | None = None  # its verdict on the findings that it comes before
    after: str | None = None
    stops: bool = False
    may_go_on_a_list: bool = False  # and then it does not stop


@dataclass(frozen=True)
class Phrases:
    findings: Mapping[str, re.Pattern]
    other_meanings: re.Pattern
    other_subjects: re.Pattern
    empty_fields: re.Pattern
    headings: re.Pattern  # its group `asking` matches in those that ask
    cue: re.Pattern  # its group n matches the cue meanings[n - 1]
    meanings: Sequence[Cue]
    just_after: Mapping[str, re.Pattern]  # by verdict

    @classmethod
    def load(cls, name: PathLike) -> Self:
        path, content = read_named_yaml(name, SHIPPED / "phrases", "phrase list")
        given = _checked(path, content)
        cues = dict.fromkeys(given["false_cues"], Cue()) | dict.fromkeys(given["stops"], Cue(stops=True))
        cues |= dict.fromkeys(given["stops_outside_lists"], Cue(stops=True, may_go_on_a_list=True))
        for side in ("before", "after"):
            for verdict, phrases in given[side].items():
                cues |= {phrase: cues.get(phrase, Cue())._replace(**{side: verdict}) for phrase in phrases}
        ordered = sorted(cues, key=lambda phrase: -len(phrase.replace("...", "").split()))
        asking, answering = (_either(given["headings"].get(kind, [])) for kind in _KEYS["headings"])
        return cls(
            {finding: _whole_words(_either(names)) for finding, names in given["findings"].items()},
            _whole_words(_either(given["other_meanings"])),
            _whole_words(_either(given["other_subjects"])),
            _whole_words(_either(given["empty_fields"])),
            re.compile(_HEADING.replace("ASKING", asking).replace("ANSWERING", answering), re.MULTILINE),
            _whole_words("|".join(f"({_pattern(phrase)})" for phrase in ordered) or _NOTHING),
            [cues[phrase] for phrase in ordered],
            {
                verdict: re.compile(f"{_TO_AN_ANSWER}(?:{_either(answers)}){_END_OF_ANSWER}")
                for verdict, answers in given["just_after"].items()
            },
        )


def _checked(path: object, content: dict[str, Any]) -> dict[str, Any]:
    if unknown := sorted(map(str, set(content) - {*_LISTS, *_MAPPINGS})):
        raise MotorError(f"{path}: unknown key {unknown[0]}. The keys are {', '.join(_MAPPINGS + _LISTS)}.")
    lists = {key: content.get(key) or [] for key in _LISTS}
    given = lists | {key: content.get(key) or {} for key in _MAPPINGS}
    for key in _MAPPINGS:
        group = given[key]
        if (
            not isinstance(group, dict)
            or not set(group) <= set(_KEYS.get(key, group))
            or not given["findings"]
        ):
            names = ", ".join(_KEYS.get(key, ["each finding's name"]))
            raise MotorError(f"{path}: {key} must hold lists of phrases, under {names}.")
        lists |= {f"{key}: {name}": phrases for name, phrases in group.items()}
    for name, phrases in lists.items():
        if not isinstance(phrases, list) or not all(map(_is_sound, phrases)):
            raise MotorError(
                f"{path}: {name} must be a list of phrases, each with a word at both ends and at most one `...`. "
                "Quote no, yes and numbers."
            )
    return given


def _is_sound(phrase: object) -> bool:
    words = phrase.split() if isinstance(phrase, str) else []
    has_gap_inside = "..." not in words[:1] + words[-1:] and words.count("...") <= 1
    return (
        bool(words)
        and has_gap_inside
        and all(choice.strip("*") for word in words for choice in word.split("|"))
    )


def plain(text: str) -> str:
    """In lower case, with each character in its place. `isn't` becomes `is n_`, which a phrase's `not` matches."""
    lower = text.replace("\u0130", "I").replace("\u2019", "'").lower()  # the first would grow in lower case
    return re.sub(r"(?<!\bca)n't\b", " n_", lower)


def _pattern(phrase: str) -> str:
    parts = []
    for word in phrase.split():
        choices = map(_word_pattern, plain(word).split("|"))
        parts.append(_GAP if word == "..." else f"(?:{'|'.join(choices)}){_SPACE}")
    return "".join(parts).removesuffix(_SPACE)


def _word_pattern(word: str) -> str:
    if word == "not":
        return "not|n_"
    return re.escape(word[:-1]) + _ENDING if word.endswith("*") else re.escape(word)


def _either(phrases: Sequence[str]) -> str:
    return "|".join(map(_pattern, phrases)) or _NOTHING


def _whole_words(pattern: str) -> re.Pattern:
    return re.compile(rf"\b(?=\S)(?:{pattern})\b")
