"""A corpus on disk."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from motor_jax.config import Config, stored_config
from motor_jax.corpus.catalogue import Catalogue
from motor_jax.corpus.store import Store
from motor_jax.messages import reading
from motor_jax.outputs import PathLike, read_manifest, remedy_for

STORED_SPLITS = ("train", "tuning")  # held-out subjects never enter a corpus


@dataclass(frozen=True)
class Corpus:
    manifest: dict[str, Any]
    config: Config
    catalogue: Catalogue
    train: Store
    tuning: Store

    @classmethod
    def open(cls, path: PathLike) -> Self:
        path = Path(path)
        manifest = read_manifest(path, "corpus")
        with reading(path, remedy_for("corpus")):
            config = stored_config(manifest["config"], path)
            return cls(manifest, config, Catalogue.load(path), *(Store.open(path / s) for s in STORED_SPLITS))


def content_hash(folder: Path, catalogue: Catalogue) -> str:
    """Tells corpora apart by what they hold, whichever version of a library wrote the files."""
    tables = (catalogue.vocabulary.table, catalogue.tasks.select("code"))
    digest = hashlib.sha256(repr([table.rows() for table in tables]).encode())
    digest.update(catalogue.piece_starts_minutes.tobytes())
    for path in sorted(folder.glob("*/*.npy")):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
