"""Spanish clinical cases, machine-translated into English, and their diagnoses, as notes and labels.

    python -m data_prep.codiesp SOURCE DATA

SOURCE holds text_files.tar.gz, trainD.tsv, devD.tsv and testD.tsv of CodiEsp (https://zenodo.org/records/3837305,
CC BY 4.0), by Miranda-Escalada, Gonzalez-Agirre, Armengol-Estapé and Krallinger, and their clinical coders. The
archive has SET/text_files_en/ID.txt for the sets train, dev, test and background.

Each case is one subject, in the published split. DATA/notes.parquet has them all, with the uncoded background cases
in train. DATA/diagnoses.parquet has the coded ones, with the 50 ICD-10 codes that most train notes have.
"""

import tarfile
from pathlib import Path

import polars as pl

import motor_jax
from data_prep import script
from motor_jax.io.layouts import Layout
from motor_jax.io.outputs import new_folder
from motor_jax.messages import MotorError, reading

CODED = {"train": "train", "dev": "tuning", "test": "held_out"}
CODES = 50
REMEDY = "`python -m data_prep.codiesp --help` says where to get the files."


def read_cases(path: Path) -> pl.DataFrame:
    rows = []
    with reading(path, REMEDY), tarfile.open(path) as archive:
        for member in archive:
            name = Path(member.name)
            if name.match("*/text_files_en/[!.]*.txt") and (file := archive.extractfile(member)):
                rows.append((name.parts[-3], name.stem, file.read().decode()))
    if not rows:
        raise MotorError(f"{path}: has no text_files_en. {REMEDY}")
    return pl.DataFrame(sorted(rows), ["set", "note_id", "text"], orient="row")


def read_codes(path: Path) -> pl.DataFrame:
    with reading(path, REMEDY):
        return pl.read_csv(
            path, separator="\t", has_header=False, new_columns=["note_id", "labels"], glob=False
        )


def convert(source: Path, data: Path, overwrite: bool = False) -> None:
    notes = read_cases(source / "text_files.tar.gz").with_columns(
        subject_id="note_id", split=pl.col("set").replace_strict(CODED, default="train")
    )
    codes = pl.concat(read_codes(source / f"{name}D.tsv") for name in CODED)
    listed = codes.group_by("note_id").agg(pl.col("labels").str.to_uppercase())
    coded = notes.filter(pl.col("set").is_in(CODED)).join(listed, "note_id", "left", maintain_order="left")
    with new_folder(
        data, overwrite, Layout("notes.parquet", "note_id", r"diagnoses\.parquet"), [source]
    ) as folder:
        notes.drop("set").write_parquet(folder / "notes.parquet")
        motor_jax.notes_label(coded, folder / "diagnoses.parquet", most_frequent=CODES)
    print(f"Wrote {len(notes):,} notes, {len(coded):,} of them coded, to {data}")


if __name__ == "__main__":
    script.main(convert, __doc__)
