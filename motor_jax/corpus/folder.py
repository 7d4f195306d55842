"""A corpus on disk, and what corpus.json and run.json hold. io/migrations.py brings older ones to this form."""

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NotRequired, Self, TypedDict, cast

from motor_jax.config.schema import Config, stored_config
from motor_jax.corpus.catalogue import Catalogue
from motor_jax.corpus.store import Store
from motor_jax.io.outputs import PathLike, read_manifest, remedy_for
from motor_jax.messages import MotorError, reading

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
    imported_from: NotRequired[str]  # the format of the checkpoint that it, or an earlier stage, began as


STORED_SPLITS = ("train", "tuning")  # held-out subjects never enter a corpus


@dataclass(frozen=True)
class Corpus:
    manifest: CorpusManifest
    config: Config
    catalogue: Catalogue
    train: Store
    tuning: Store

    @classmethod
    def open(cls, path: PathLike) -> Self:
        path = Path(path)
        manifest = cast(CorpusManifest, read_manifest(path, "corpus"))
        with reading(path, remedy_for("corpus")):
            config = stored_config(manifest["config"], path)
            return cls(manifest, config, Catalogue.load(path), *(Store.open(path / s) for s in STORED_SPLITS))

    def require_intact(self, path: Path) -> None:
        if content_hash(store_checksums(path), self.catalogue) != self.manifest["content_hash"]:
            raise MotorError(f"{path}: its files have changed since it was prepared. {remedy_for('corpus')}")


def content_hash(checksums: Sequence[str], catalogue: Catalogue) -> str:
    """Tells corpora apart by what they hold, whichever version of a library wrote the files."""
    tables = (catalogue.vocabulary.table, catalogue.tasks.select("code"))
    digest = hashlib.sha256(repr([column.to_list() for table in tables for column in table]).encode())
    digest.update(catalogue.piece_starts_minutes.tobytes())
    digest.update(" ".join(checksums).encode())
    return digest.hexdigest()


def store_checksums(folder: Path) -> list[str]:
    """CRCs are several times as fast as a hash, and nobody is forging corpora."""
    checksums = []
    for path in sorted(folder.glob("*/*.npy")):
        checksum = 0
        with path.open("rb") as file:
            while chunk := file.read(2**22):
                checksum = zlib.crc32(chunk, checksum)
            checksums.append(f"{file.tell()}:{checksum}")
    return checksums
