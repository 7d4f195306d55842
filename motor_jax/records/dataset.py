"""A MEDS folder, served as shards of whole, corrected records."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from motor_jax.config import RecordsConfig
from motor_jax.messages import MotorError
from motor_jax.outputs import PathLike
from motor_jax.ragged import offsets_of
from motor_jax.records import meds
from motor_jax.records.clock import ALWAYS
from motor_jax.records.corrections import Corrector
from motor_jax.records.ontology import Ontology
from motor_jax.records.shard import Events, Shard
from motor_jax.records.splits import SPLITS, SPLITS_FILE, read_splits

SHARD_EVENTS = 2_000_000


class Dataset:
    """An index of the folder's subjects and codes. Events stay on disk until a shard is asked for.

    Subjects are numbered in the order of their ids. `extra_links` adds to the folder's own ontology.
    """

    def __init__(
        self, path: PathLike, config: RecordsConfig, extra_links: pl.DataFrame | None = None
    ) -> None:
        self.path = Path(path)
        self.config = config
        self._files = meds.event_files(self.path)
        places, codes = [], pl.Series("code", [], pl.String)
        for number, file in enumerate(self._files):
            events = meds.read_events(file, ["subject_id", "code"])
            places.append(events.group_by("subject_id").len("events").with_columns(file=number))
            codes = pl.concat([codes, events["code"].unique()]).unique()
        self._places = pl.concat(places)
        subjects = (
            self._places.group_by("subject_id")
            .agg(pl.col("events").cast(pl.Int64).sum(), pl.col("file").min())
            .sort("subject_id")
        )
        if subjects.is_empty():
            raise MotorError(f"{self.path}: its files hold no events. Export the data again.")
        self.subject_ids, self.event_counts, self._first_file = (column.to_numpy() for column in subjects)
        self.split = read_splits(self.path, self.subject_ids)
        links = meds.read_links(self.path)
        self.ontology = Ontology(codes, links if extra_links is None else pl.concat([links, extra_links]))
        self.corrector = Corrector(self.ontology, config)

    def subjects_in(self, split: str) -> np.ndarray:
        """The subjects of a split, which must have some."""
        subjects = np.flatnonzero(self.split == SPLITS.index(split))
        if not len(subjects):
            raise MotorError(
                f"{self.path}: the {split} split has no subjects, of {len(self.split):,} in all. "
                f"Assign some to it in {SPLITS_FILE}."
            )
        return subjects

    def find(self, subject_ids: np.ndarray, source: object) -> np.ndarray:
        """The number of each subject that `source` names."""
        subjects = np.minimum(np.searchsorted(self.subject_ids, subject_ids), len(self.subject_ids) - 1)
        if len(unknown := subject_ids[self.subject_ids[subjects] != subject_ids]):
            raise MotorError(
                f"{source}: {len(unknown):,} rows are of subjects that {self.path} does not have "
                f"(first: {', '.join(map(str, unknown[:3]))}). Remove them, or give the data they came from."
            )
        return subjects

    def fingerprint(self) -> dict[str, str]:
        """Hashes of the records' ids and sizes, and of each split's ids. No id can be read from them."""
        parts = {"data": np.stack([self.subject_ids, self.event_counts])}
        parts |= {name: self.subject_ids[self.split == number] for number, name in enumerate(SPLITS)}
        return {
            name: hashlib.sha256(part.astype("<i8").tobytes()).hexdigest() for name, part in parts.items()
        }

    def shards(self, subjects: np.ndarray | None = None) -> Iterator[Shard]:
        """Each of the subjects (or of all) exactly once, in shards of about SHARD_EVENTS events."""
        subjects = np.arange(len(self.subject_ids)) if subjects is None else np.unique(subjects)
        subjects = subjects[np.argsort(self._first_file[subjects], kind="stable")]  # few files per shard
        shard_of = offsets_of(self.event_counts[subjects])[:-1] // SHARD_EVENTS
        for members in np.split(subjects, np.flatnonzero(np.diff(shard_of)) + 1):
            if len(members):
                yield self._read(np.sort(members))

    def _read(self, subjects: np.ndarray) -> Shard:
        ids = pl.Series(self.subject_ids[subjects])
        files = self._places.filter(pl.col("subject_id").is_in(ids.implode()))["file"].unique().sort()
        table = pl.concat([meds.read_events(self._files[file], meds.COLUMNS, ids) for file in files])
        text = pl.col("text_value").str.strip_chars()
        number = pl.coalesce(pl.col("numeric_value").fill_nan(None), text.cast(pl.Float64, strict=False))
        table = table.with_columns(number=number.cast(pl.Float32), text=text.replace("", None))
        number_array = table["number"].to_numpy()
        events = Events(
            subject=np.searchsorted(ids.to_numpy(), table["subject_id"].to_numpy()).astype(np.int32),
            time=table["time"].cast(pl.Int64).fill_null(ALWAYS).to_numpy(),
            code=self.ontology.index(table["code"]),
            number=np.where(np.isfinite(number_array), number_array, np.nan),
            source_row=np.arange(len(table), dtype=np.int32),
        )
        texts = table.select(pl.when(pl.col("number").is_null()).then("text")).to_series()
        return self.corrector.correct(subjects, ids.to_numpy(), events, texts)
