"""Sample medical transcriptions and their categories, as notes and labels.

    python -m data_prep.mtsamples SOURCE DATA

SOURCE holds mtsamples.csv.gz. The texts are from https://www.mtsamples.com, collected by Tara Boyle and packaged by
Karandeep Singh and others in https://github.com/kdpsingh/clinspacy (CC0).

The file repeats a text for each of its categories. Here each text is one note and one subject, split by a hash of its
id. DATA/notes.parquet has them all, and DATA/specialties.parquet adds the 20 categories that most train notes have.
`keywords` is left out, as it begins with the category.
"""

from pathlib import Path

import polars as pl

import motor_jax
from data_prep import script
from motor_jax.io import tables
from motor_jax.io.layouts import Layout
from motor_jax.io.outputs import new_folder
from motor_jax.messages import reading

CATEGORIES = 20
REMEDY = "`python -m data_prep.mtsamples --help` says where to get the file."


def convert(source: Path, data: Path, overwrite: bool = False) -> None:
    with reading(path := source / "mtsamples.csv.gz", REMEDY):
        rows = pl.read_csv(path, null_values="NA", infer_schema=False, glob=False)
    tables.require_columns(path, rows.columns, ["note_id", "medical_specialty", "transcription"], REMEDY)
    notes = (
        rows.drop_nulls("transcription")
        .group_by(text="transcription", maintain_order=True)
        .agg(subject_id="mtsamples-" + pl.col("note_id").first(), labels="medical_specialty")
        .with_columns(note_id="subject_id")
    )
    with new_folder(
        data, overwrite, Layout("notes.parquet", "note_id", r"specialties\.parquet"), [source]
    ) as folder:
        notes.drop("labels").write_parquet(folder / "notes.parquet")
        motor_jax.notes_label(notes, folder / "specialties.parquet", most_frequent=CATEGORIES)
    print(f"Wrote {len(notes):,} notes to {data}")


if __name__ == "__main__":
    script.main(convert, __doc__)
