"""Which files each kind of output folder has. Only these are ever replaced: the rest are the user's."""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import NamedTuple

LIST_FILE = ".written.json"  # each file that we wrote, with its checksum


class Layout(NamedTuple):
    marker: str  # a file that every such folder has
    signature: str  # words in it, which a file of the user's by that name would lack
    files: str  # a regular expression for the paths within the folder
    stated: tuple[tuple[str, str], ...] = ()  # words in the marker, and a file that is ours only with them
    is_listed: bool = False  # whether it has a LIST_FILE, as one whose files people edit does
    names_its_files: bool = False  # in the marker

    def describes(self, folder: Path) -> bool:
        return self._says(folder, self.signature) if (folder / self.marker).is_file() else False

    def parted(self, folder: Path) -> tuple[list[Path], list[Path]]:
        """The folder's own files, and the others, as paths within it. One that was edited is the user's."""
        ours, others = self.matched(folder)
        if self.is_listed and (folder / LIST_FILE).is_file():
            always = (self.marker, LIST_FILE)
            own = {file for file in ours if file.as_posix() in always or is_as_written(folder, file)}
        else:
            named = (file for file in ours if not self.names_its_files or self._says(folder, f",{file},"))
            own = {Path(self.marker), *named} - {Path(CARD)}
        return [file for file in ours if file in own], others + [file for file in ours if file not in own]

    def matched(self, folder: Path) -> tuple[list[Path], list[Path]]:
        """The files that are named as ours are, and the others."""
        stated = [re.escape(file) for words, file in self.stated if self._says(folder, words)]
        own = re.compile("|".join([re.escape(self.marker), re.escape(LIST_FILE), self.files, *stated]))
        files = [
            Path(parent, name).relative_to(folder)
            for parent, folders, names in os.walk(folder)
            for name in [*names, *(name for name in folders if Path(parent, name).is_symlink())]
        ]
        is_own = [bool(own.fullmatch(file.as_posix())) for file in files]
        return (
            [file for file, ours in zip(files, is_own, strict=True) if ours],
            [file for file, ours in zip(files, is_own, strict=True) if not ours],
        )

    def _says(self, folder: Path, words: str) -> bool:
        return words.encode() in (folder / self.marker).read_bytes()


def write_list(folder: Path, files: list[Path]) -> None:
    listed = {file.as_posix(): _checksum(folder / file) for file in sorted(files)}
    (folder / LIST_FILE).write_text(json.dumps(listed, indent=2) + "\n", "utf-8")


def is_as_written(folder: Path, file: Path) -> bool:
    if not (folder / LIST_FILE).is_file():
        return False
    checksum = json.loads((folder / LIST_FILE).read_text("utf-8")).get(file.as_posix())
    return checksum is not None and checksum == _checksum(folder / file)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


CARD = "README.md"
NEW_CARD = "README.new.md"  # beside one that the user has filled in
_VERSION = '"motor_jax_version"'
_VOCABULARY = r"(vocabulary|ontology|timed_codes|units|map)\.parquet|subjects_seen\.npy"
_CATALOGUE = rf"{_VOCABULARY}|(tasks|pieces|descriptions)\.parquet"
_TRAINING = r"\.lock|metrics\.jsonl|checkpoints/(best|latest)/.*|tensorboard/events\..*|profile/plugins/.*"
_BERT = rf"{_TRAINING}|(tokenizer_)?config\.json|vocab\.txt|model\.safetensors|subject(s_seen|_keys)\.npy"
MEDS_FILES = (
    r"data/\d+\.parquet|metadata/(dataset\.json|(codes|subject_splits|subject_ids|subject_groups)\.parquet)"
)

CONVERTED = Layout("metadata/conversion.json", '"not_read"', MEDS_FILES, (('"note": {', "notes.parquet"),))
SIMULATED = Layout(
    "metadata/dataset.json",
    "motor-jax simulation",
    rf"{MEDS_FILES}|simulation/\w+/(labels|true_hazard)\.parquet",
)
CORPUS = Layout("corpus.json", _VERSION, rf"{_CATALOGUE}|(train|tuning)/\w+\.npy")
RUN = Layout(
    "run.json", _VERSION, rf"{_CATALOGUE}|{_TRAINING}|kernels\.json|task_scores\.parquet|progress\.html"
)
EXPORT = Layout(
    "texts_to_review.csv", "code,text,subjects", rf"run\.json|README(\.new)?\.md|{RUN.files}", is_listed=True
)
MODEL = Layout(
    "model.json", _VERSION, rf"{_VOCABULARY}|(competing_)?weights(_\d+)?\.npz|run/(run\.json|{RUN.files})"
)
COMPARED_MODEL = Layout("inputs.json", _VERSION, rf"model\.json|{MODEL.files}|predictions-\w+\.parquet")
BERT = Layout("bert.json", _VERSION, _BERT)
CLASSIFIER = Layout("classifier.json", _VERSION, rf"{_BERT}|stack\.npz")
REPORT = Layout(
    "settings.json",
    '"motor-jax"',
    r"report\.html|metrics\.(csv|md|tex)|horizons\.csv|figures/(\d+-.*|precision)\.(svg|pdf|png)",
    is_listed=True,
)
DEMO = Layout(
    "report/settings.json",
    "true_hazard is the ceiling",
    rf"data/({SIMULATED.files})|corpus/(corpus\.json|{CORPUS.files})|run/(run\.json|{RUN.files})|"
    rf"report/({REPORT.files}|{re.escape(LIST_FILE)})|tasks/\w+/((labels|cox|probe)\.parquet|(cox|probe)/(model\.json|{MODEL.files}))",
)
EACH_LABELS = Layout("outcomes.csv", "cases_in_train", r"[\w.-]+\.parquet", names_its_files=True)
MEDS_DEV = Layout("model.yaml", "motor pretrain", r"model\.yaml")

INPUTS = (CONVERTED, SIMULATED, CORPUS, EXPORT, RUN, COMPARED_MODEL, MODEL, BERT, CLASSIFIER)
