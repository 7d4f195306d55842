"""Which files each kind of output folder has. Only these are ever replaced: the rest are the user's."""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import NamedTuple

from motor_jax.messages import reading

LIST_FILE = ".written.json"  # each file that we wrote, with its checksum

_END_BYTES = 2**23


class Layout(NamedTuple):
    marker: str  # a file that every such folder has
    signature: str  # words in it, which a file of the user's by that name would lack
    files: str  # a regular expression for the paths within the folder
    stated: tuple[tuple[str, str], ...] = ()  # words in the marker, and a file that is ours only with them
    later: str = ""  # those of `files` that are written after the folder is made, and so are in no list
    is_read_back: bool = True  # so a file that is named as ours are would become a part of it
    names_its_files: bool = False  # in the marker
    unless: str = "(?!)"  # a regular expression for a marker that another command wrote

    def describes(self, folder: Path) -> bool:
        if not (folder / self.marker).is_file() or not self._says(folder, self.signature):
            return False
        return not re.search(self.unless.encode(), (folder / self.marker).read_bytes())

    def parted(self, folder: Path) -> tuple[list[Path], list[Path], list[Path]]:
        """As paths within the folder: our files, the user's that are named as ours are, and the rest.

        One that was edited is the user's. Where there is no list, as before version 0.3.0, the names decide.
        """
        alike, others = self.matched(folder)
        if listed := _read_list(folder):
            always = re.compile("|".join([re.escape(self.marker), re.escape(LIST_FILE), self.later]))
            ours = [
                file for file in alike if always.fullmatch(file.as_posix()) or _is_in(listed, folder, file)
            ]
        else:
            marker = (folder / self.marker).read_text("utf-8", "replace") if self.names_its_files else None
            ours = [
                file for file in alike if marker is None or f",{file}," in marker or file == Path(self.marker)
            ]
            ours = [file for file in ours if file != Path(CARD)]
        return ours, sorted(set(alike) - set(ours)), others

    def matched(self, folder: Path) -> tuple[list[Path], list[Path]]:
        """The files that are named as ours are, and the others."""
        stated = [re.escape(file) for words, file in self.stated if self._says(folder, words)]
        pattern = re.compile("|".join([re.escape(self.marker), re.escape(LIST_FILE), self.files, *stated]))
        files = [
            Path(parent, name).relative_to(folder)
            for parent, folders, names in os.walk(folder)
            for name in [*names, *(name for name in folders if Path(parent, name).is_symlink())]
        ]
        is_ours = [bool(pattern.fullmatch(file.as_posix())) for file in files]
        return (
            [file for file, ours in zip(files, is_ours, strict=True) if ours],
            [file for file, ours in zip(files, is_ours, strict=True) if not ours],
        )

    def _says(self, folder: Path, words: str) -> bool:
        return words.encode() in (folder / self.marker).read_bytes()


def add_to_list(folder: Path, files: list[Path]) -> None:
    listed = _read_list(folder) | {file.as_posix(): _checksum(folder / file) for file in sorted(files)}
    (folder / LIST_FILE).write_text(json.dumps(listed, indent=2) + "\n", "utf-8")


def is_as_written(folder: Path, file: Path) -> bool:
    return _is_in(_read_list(folder), folder, file)


def _read_list(folder: Path) -> dict[str, str]:
    if not (folder / LIST_FILE).is_file():
        return {}
    with reading(folder / LIST_FILE, "Delete it."):
        return dict(json.loads((folder / LIST_FILE).read_bytes()))


def _is_in(listed: dict[str, str], folder: Path, file: Path) -> bool:
    return (
        (folder / file).exists()
        and file.as_posix() in listed
        and listed[file.as_posix()] == _checksum(folder / file)
    )


def _checksum(path: Path) -> str:
    """Of its size and its two ends. A corpus may have terabytes, and Parquet ends in a summary of all its rows."""
    if path.is_dir():
        return "a link to a folder"
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(_END_BYTES)
        file.seek(max(size - _END_BYTES, len(start)))
        return hashlib.sha256(b"%d %b%b" % (size, start, file.read())).hexdigest()


CARD = "README.md"
NEW_CARD = "README.new.md"  # beside one that the user has filled in
_VERSION = '"motor_jax_version"'
_VOCABULARY = r"(vocabulary|ontology|timed_codes|units|variables|map|code_sets)\.parquet|subjects_seen\.npy"
_CATALOGUE = rf"{_VOCABULARY}|(tasks|pieces|descriptions)\.parquet"
_TRAINING = r"\.lock|metrics\.jsonl|checkpoints/(best|latest)/.*|tensorboard/events\..*|profile/plugins/.*"
_BERT = rf"{_TRAINING}|(tokenizer_)?config\.json|vocab\.txt|model\.safetensors|subject(s_seen|_keys)\.npy"
MEDS_FILES = (
    r"data/\d+\.parquet|metadata/(dataset\.json|(codes|subject_splits|subject_ids|subject_groups)\.parquet)"
)

_OF_NOTES = r'"(Findings|Labels)": \{'
CONVERTED = Layout(
    "metadata/conversion.json", '"not_read"', MEDS_FILES, (('"note": {', "notes.parquet"),), unless=_OF_NOTES
)
NOTE_EVENTS = CONVERTED._replace(stated=(), unless=rf"(?s)\A(?!.*{_OF_NOTES})")
SIMULATED = Layout(
    "metadata/dataset.json",
    "motor-jax simulation",
    rf"{MEDS_FILES}|simulation/\w+/(labels|true_hazard)\.parquet",
)
CORPUS = Layout("corpus.json", _VERSION, rf"{_CATALOGUE}|(train|tuning)/\w+\.npy")
_IN_PRETRAINING = rf"{_TRAINING}|kernels\.json|task_scores\.parquet|progress\.html"
RUN = Layout("run.json", _VERSION, rf"{_CATALOGUE}|{_IN_PRETRAINING}", later=_IN_PRETRAINING)
MODEL = Layout(
    "model.json", _VERSION, rf"{_VOCABULARY}|(competing_)?weights(_\d+)?\.npz|run/(run\.json|{RUN.files})"
)
EXPORT = Layout(
    "texts_to_review.csv",
    "code,text,subjects",
    rf"(run|model)\.json|README(\.new)?\.md|{RUN.files}|{MODEL.files}",
    is_read_back=False,
)
_PREDICTIONS = r"predictions-\w+\.parquet"
COMPARED_MODEL = Layout(
    "inputs.json", _VERSION, rf"model\.json|{MODEL.files}|{_PREDICTIONS}", later=_PREDICTIONS
)
BERT = Layout("bert.json", _VERSION, _BERT, later=_BERT)
CLASSIFIER = Layout("classifier.json", _VERSION, rf"{_BERT}|stack\.npz")
REPORT = Layout(
    "settings.json",
    '"motor-jax"',
    r"report\.html|metrics\.(csv|md|tex)|horizons\.csv|figures/(\d+-.*|precision)\.(svg|pdf|png)",
    is_read_back=False,
)
_INNER_LISTS = rf"(data|corpus|run|report|tasks/\w+/(cox|probe))/{re.escape(LIST_FILE)}"
DEMO = Layout(
    "report/settings.json",
    "true_hazard is the ceiling",
    rf"{_INNER_LISTS}|data/({SIMULATED.files})|corpus/(corpus\.json|{CORPUS.files})|run/(run\.json|{RUN.files})|"
    rf"report/({REPORT.files})|tasks/\w+/((labels|cox|probe)\.parquet|(cox|probe)/(model\.json|{MODEL.files}))",
    later=rf"{_INNER_LISTS}|run/({RUN.later})",
)
EACH_LABELS = Layout(
    "outcomes.csv", "cases_in_train", r"[\w.-]+\.parquet", is_read_back=False, names_its_files=True
)
MEDS_DEV = Layout("model.yaml", "motor pretrain", r"model\.yaml")

INPUTS = (CONVERTED, NOTE_EVENTS, SIMULATED, CORPUS, EXPORT, RUN, COMPARED_MODEL, MODEL, BERT, CLASSIFIER)
