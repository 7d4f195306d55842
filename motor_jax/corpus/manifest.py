"""What corpus.json and run.json hold. io/migrations.py brings older ones to this form."""

from typing import Any, NotRequired, TypedDict

Counts = dict[str, dict[str, Any]]  # blocks of counts to show, by title


class DataFacts(TypedDict):
    """What a run takes over from its corpus."""

    withhold: list[str]
    until: str | None
    fingerprint: dict[str, str]
    counts: Counts
    familiar: dict[str, Any]  # of labels.screening.TrainingCoverage


class CorpusManifest(DataFacts):
    config: dict[str, dict[str, Any]]
    origin: dict[str, Any]  # of config.origin.Origin
    inherited: bool  # whether its vocabulary and tasks are an earlier run's
    content_hash: str


class Stage(TypedDict):
    """An earlier pretraining that a run continued."""

    step: int
    marked: NotRequired[bool]  # whether the guard's marks of its subjects came with it
    until: str | None
    fingerprint: dict[str, str]
    counts: Counts


class RunManifest(DataFacts):
    config: dict[str, dict[str, Any]]
    origin: dict[str, Any]
    event_rates_loss: float | None
    earlier: list[Stage]
    corpus_hash: str
    unfinished: NotRequired[str | None]  # why it does not count as finished
    adapted: NotRequired[bool]
