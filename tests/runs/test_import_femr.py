import datetime
import os
import pickle
import shutil
import sys
from types import SimpleNamespace

import msgpack
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import motor_jax
from eval.femr_checkpoint import Sizes, entry, write_checkpoint
from motor_jax import MotorError
from tests.builders import SHARED, at, column, events_table, needs_shared, read_meds, run_here, write_meds
from tests.convert import exports
from tests.runs.plain_femr import PlainFemr

BIRTH = "SNOMED/3950001"
AS_STORED = {"records.midnight_to_end_of_day": False, "records.billing_codes": []}
WIDEST = sys.float_info.max
ALL_PARENTS = {
    **{code: [code] for code in (BIRTH, "Gender/F", "Gender/M", "Visit/IP", "DISEASE", "LAB", "NO_ENTRY")},
    "SNOMED/22298006": ["SNOMED/22298006", "HEART", "DISEASE"],
    "HEART": ["HEART", "DISEASE"],
    "LUNG": ["DISEASE", "LUNG"],
    "RARE": ["RARE", "LUNG", "DISEASE"],
}
CODES = (BIRTH, "Gender/F", "Gender/M", "Visit/IP", "DISEASE", "LAB", "SNOMED/22298006", "HEART", "LUNG")
ENTRIES = [
    *(entry(0, code) for code in CODES),
    entry(1, "LAB", start=-WIDEST, end=0.7),  # which lies between two float32s
    entry(1, "LAB", start=0.7, end=2.0),
    entry(1, "LAB", start=3.0, end=WIDEST),
    entry(1, "LOINC/2160-0", start=-WIDEST, end=WIDEST),
    entry(2, "LAB", "Trace"),
    entry(2, "LAB", "<5"),
    entry(2, "LOINC/2160-0", "HIGH"),
    entry(3, "LAB"),
    entry(1, "LAB", start=2.0, end=3.0),  # these two lie past the end of the vocabulary
    entry(0, "RARE"),
]
SIZES = Sizes(len(ENTRIES) - 2, 16, 24, 2, 2, 5, pieces=3, tasks=7, task_width=6)
# The data's own ontology counts only for codes that FEMR never met.
PARENTS = {"NEW": ["HEART", "NEWER"], "NEWER": ["RARE"], "NO_ENTRY": ["HEART"], "LUNG": ["HEART"]}
VALUES = [(number, None) for number in (0.1, 0.7, 1.9, 2.5, 3.0)]
VALUES += [(None, text) for text in ("Trace", "trace", "<5", "a note " * 99, None)]


def random_record(subject, days):
    rng = np.random.default_rng(subject)
    born = at(-int(rng.integers(1, 30_000)), *([0, 0], [9, 30])[subject % 2])
    rows = [(subject, born, code) for code in rng.permutation([BIRTH, ["Gender/F", "Gender/M"][subject % 2]])]
    for day in np.sort(rng.choice(2_000, days, False)).tolist():
        for hour in np.sort(rng.choice([0, 0, 9, 23], 5)).tolist():
            code = rng.choice([*CODES[3:], "LAB", "LAB", "RARE", "UNKNOWN", *PARENTS])
            value = VALUES[rng.integers(len(VALUES))] if code == "LAB" else ()
            rows.append((subject, at(day, hour), code, *value))
    return rows


@pytest.fixture(scope="module")
def femr(tmp_path_factory):
    folder = tmp_path_factory.mktemp("femr")
    write_checkpoint(folder / "checkpoint", SIZES, ENTRIES, ALL_PARENTS)
    motor_jax.import_femr(folder / "checkpoint", folder / "whole")
    events = events_table(
        [row for subject in range(240) for row in random_record(subject, 8 if subject else 99)]
    )
    ends = events.group_by("subject_id").agg(time=pl.lit(at(2_100)), code=pl.lit("OBSERVATION_END"))
    data = write_meds(folder / "data", pl.concat([events, ends], how="diagonal"), PARENTS)
    at_date = {"labels.at": "date", "labels.at_date": at(900).date(), "labels.min_history_days": 0}
    motor_jax.label(data, folder / "labels.parquet", codes="SNOMED/22298006", overrides=at_date)
    return SimpleNamespace(
        checkpoint=folder / "checkpoint",
        run=with_packs_of(folder / "whole", folder / "run", 256),
        data=data,
        events=events,
        labels=folder / "labels.parquet",
        plain=PlainFemr(folder / "checkpoint", SIZES, PARENTS),
    )


def with_packs_of(run, copy, tokens):
    shutil.copytree(run, copy)
    manifest = copy / "run.json"
    manifest.write_text(manifest.read_text().replace('"pack_tokens": 4096', f'"pack_tokens": {tokens}'))
    assert motor_jax.load_run(copy).config.train.pack_tokens == tokens
    return copy


def moments_of(events):
    return events.select("subject_id", prediction_time="time").unique(maintain_order=True)


def states(run, data, moments):
    return column(motor_jax.embed(run, data, moments, overrides=AS_STORED), "embedding")


def plain_states(plain, events, moments):
    records = {subject: rows.drop("subject_id").rows() for (subject,), rows in events.group_by("subject_id")}
    return np.array([plain.state(records[subject], time) for subject, time in moments.rows()])


@needs_shared
def test_states_and_hazards_are_those_that_femr_gave(tmp_path):
    fixture = SHARED / "data/femr_v1"
    motor_jax.import_femr(fixture / "motor", tmp_path / "run")
    run = motor_jax.load_run(tmp_path / "run")
    expected, hazards = (
        pl.read_parquet(fixture / f"{name}.parquet") for name in ("representations_float32", "hazards")
    )
    found = states(run, fixture / "meds", expected.drop("embedding"))
    assert_allclose(found, np.array(expected["embedding"].to_list())[:, :-1], atol=0.002)
    per_minute = run.hazards_per_day(found, np.arange(len(run.tasks))).mT / 1_440
    assert_allclose(per_minute, hazards["hazard"].to_list(), rtol=0.005)


def test_states_equal_the_plain_ones_at_every_moment_whatever_the_size_of_a_pack(femr, tmp_path):
    events = femr.events.filter(pl.col("subject_id") < 12)
    moments = pl.concat(
        [moments_of(events), moments_of(events).with_columns(prediction_time=at(2_050))]
    ).unique()
    expected = plain_states(femr.plain, events, moments)
    for tokens in (16, 256):
        run = with_packs_of(femr.run.with_name("whole"), tmp_path / str(tokens), tokens)
        assert_allclose(states(run, femr.data, moments), expected, atol=2e-4)
    per_day = motor_jax.load_run(femr.run).hazards_per_day(expected, np.arange(SIZES.tasks))
    assert_allclose(per_day[0].T, 1_440 * femr.plain.hazards_per_minute(expected[0]), rtol=1e-4)


def test_another_shape_without_age_and_from_an_older_jax(femr, tmp_path, capsys):
    sizes = SIZES._replace(vocab_size=30, hidden_size=12, n_heads=3, n_layers=1, with_age_beta=False)
    write_checkpoint(tmp_path / "old", sizes, ENTRIES, ALL_PARENTS)
    best = tmp_path / "old/model/best"
    older = best.read_bytes().replace(
        b"jax._src.array\n_reconstruct_array", b"jax._src.device_array\nreconstruct_device_array"
    )
    assert older != best.read_bytes()
    best.write_bytes(older)
    with pytest.raises(SystemExit, match="0"):
        run_here("import", "femr", tmp_path / "old", tmp_path / "run")
    assert "licence binds this run" in capsys.readouterr().out
    events = femr.events.filter(subject_id=3)
    expected = plain_states(PlainFemr(tmp_path / "old", sizes, PARENTS), events, moments_of(events))
    run = with_packs_of(tmp_path / "run", tmp_path / "small", 256)
    assert_allclose(states(run, femr.data, moments_of(events)), expected, atol=2e-4)


def test_rows_keep_their_order_when_scattered_files_are_sorted(femr, tmp_path, monkeypatch):
    events = femr.events.filter(pl.col("subject_id") < 40)
    moments = moments_of(events).gather_every(7)
    monkeypatch.setattr("motor_jax.records.dataset._MOST_READS", 0)
    scattered = write_meds(tmp_path, events.sort("time", maintain_order=True), PARENTS)
    assert_allclose(states(femr.run, scattered, moments), states(femr.run, femr.data, moments), atol=1e-5)


def test_omop_needs_no_map_and_is_ordered_by_concept_id(femr, tmp_path):
    tables = exports.TABLES | {
        "concept": exports.TABLES["concept"] + "9201,Inpatient,Visit,IP\n50,Lung,OWN,lung\n",
        "observation": "person_id,observation_concept_id,observation_date,value_as_concept_id\n-2,10,2011-03-01,50\n",
        "measurement": "person_id,measurement_concept_id,measurement_date,value_as_number,value_as_concept_id\n"
        "-2,30,2011-01-01,1.5,\n-2,30,2011-02-01,,40\n",
        "condition_occurrence": "person_id,condition_concept_id,condition_start_date\n-2,10,2011-01-01\n",
    }
    motor_jax.convert_omop(exports.as_csv(tmp_path / "source", tables), tmp_path / "data")
    time = datetime.datetime
    as_femr_has_it = events_table(
        [
            (-2, time(1980, 5, 6, 7), "Gender/F"),
            (-2, time(1980, 5, 6, 7), BIRTH),
            (-2, time(2011, 1, 1), "SNOMED/22298006"),  # which the alphabet would put second
            (-2, time(2011, 1, 1), "LOINC/2160-0", 1.5),
            (-2, time(2011, 2, 1), "LOINC/2160-0", None, "HIGH"),
            (-2, time(2011, 3, 1), "SNOMED/22298006"),
            (exports.BIG, time(1950, 1, 1), BIRTH),
            (exports.BIG, time(1950, 1, 1, 23, 59), "Gender/M"),
            (exports.BIG, time(2010, 3, 15), "Visit/IP"),
        ]
    )
    moments = moments_of(as_femr_has_it)[[1, 2, 3, -1]]
    expected = plain_states(femr.plain, as_femr_has_it, moments)
    assert_allclose(states(femr.run, tmp_path / "data", moments), expected, atol=2e-4)


def test_inspect_counts_the_events_that_become_tokens_and_shows_them(femr):
    history = femr.events.filter(pl.col("code") != BIRTH)
    known = sum(bool(femr.plain.rows(*event)) for event in history.drop("subject_id", "time").rows())
    assert motor_jax.inspect(femr.data, run=femr.run)["known_events"] == known
    shown = {event["token"] for event in motor_jax.inspect(femr.data, run=femr.run, subject=0)["timeline"]}
    assert {"DISEASE + HEART + LUNG", "LAB: <5", "LAB: 3 or more", "(dropped: a repeat)"} <= shown


def test_it_is_fitted_compared_explained_and_scored(femr, tmp_path):
    quick = {"config": "tiny", "overrides": {"train.pack_tokens": 256}}
    methods = ["auto", "finetune", "cox"]
    motor_jax.compare(
        femr.data, femr.labels, tmp_path / "report", run=femr.run, methods=methods, bootstraps=0, **quick
    )
    page = (tmp_path / "report/report.html").read_text()
    assert "The network behind auto, finetune was imported, and whom it learnt from is not known" in page
    motor_jax.fit("probe", femr.data, femr.labels, tmp_path / "model", run=femr.run, **quick)

    subject = pl.read_parquet(femr.labels).filter(pl.col("subject_id") % 2 == 1)["subject_id"][0]

    def risk(data):
        moment = pl.DataFrame({"subject_id": [subject], "prediction_time": [at(900)]})
        return motor_jax.predict(tmp_path / "model", data, moment, split="all", horizons=[365])["risk_365d"][
            0
        ].as_py()

    effects = motor_jax.explain(tmp_path / "model", femr.data, subject=subject, time=at(900))
    without_sex = write_meds(tmp_path / "without", femr.events.filter(pl.col("code") != "Gender/M"), PARENTS)
    assert effects["code"][0].as_py() == "Gender/M"
    assert effects["effect"][0].as_py() == pytest.approx(risk(femr.data) - risk(without_sex), abs=1e-5)
    motor_jax.score(tmp_path / "model", femr.data, tmp_path / "risks.parquet", on=at(900).date())
    assert len(pl.read_parquet(tmp_path / "risks.parquet")) == len(pl.read_parquet(femr.labels))


def test_its_model_keeps_the_units_and_the_ontology_that_it_was_fitted_on(femr, tmp_path):
    events = read_meds(femr.data).with_columns(
        unit=pl.when(pl.col("numeric_value").is_not_null()).then(pl.lit("mg/dL"))
    )
    here = write_meds(tmp_path / "here", events, PARENTS)
    motor_jax.fit("probe", here, femr.labels, tmp_path / "model", run=femr.run, config="tiny")

    def hazards(data):
        return column(motor_jax.predict(tmp_path / "model", data, femr.labels), "hazards_per_day")

    assert_allclose(hazards(events), hazards(here), rtol=1e-4)
    in_another_unit = events.with_columns(pl.col("unit").replace("mg/dL", "mmol/L"))
    assert_allclose(hazards(in_another_unit), hazards(events.filter(pl.col("unit").is_null())), rtol=1e-4)


def test_codes_are_mapped_to_it(femr, tmp_path):
    events = femr.events.filter(pl.col("subject_id") < 20)
    local = {"Gender/F": "SEX//F", "LUNG": "OWN/lung"}
    elsewhere = write_meds(tmp_path / "data", events.with_columns(pl.col("code").replace(local)), PARENTS)
    proposed = pl.DataFrame(motor_jax.map(femr.run, elsewhere, encoder="words"))
    # It reads the others as they are.
    assert set(proposed["code"]) == {"SEX//F", "UNKNOWN", "NO_ENTRY", "OWN/lung"}
    assert proposed.filter(code="OWN/lung")["to_code"].item() == "LUNG"
    code_map = proposed.filter(pl.col("code").is_in(list(local.values())))
    moments = moments_of(events).gather_every(9)
    mapped = motor_jax.embed(femr.run, elsewhere, moments, code_map=code_map, overrides=AS_STORED)
    assert_allclose(column(mapped, "embedding"), states(femr.run, femr.data, moments), atol=1e-5)


def test_it_forecasts_only_after_pretraining_further_and_an_export_names_its_licence(femr, tmp_path):
    with pytest.raises(MotorError, match=r"cannot forecast, as .* does not name its tasks"):
        motor_jax.forecast(femr.run, femr.data, femr.labels, code="HEART")
    with pytest.raises(MotorError, match="cannot grow"):
        motor_jax.prepare(femr.data, tmp_path / "corpus", start=femr.run, add_codes=True)
    settings = {"corpus.pieces": 2, "train.steps": 4, "train.tune_every": 4, "train.learning_rate": 1e-6}
    motor_jax.prepare(femr.data, tmp_path / "corpus", start=femr.run, withhold=["RARE"], overrides=settings)
    motor_jax.pretrain(tmp_path / "corpus", tmp_path / "further", start=femr.run)
    further = motor_jax.load_run(tmp_path / "further")
    assert "HEART" in further.tasks
    assert ("NEW", "HEART") in further.vocabulary.links.rows()
    assert "RARE" not in further.tasks
    assert len(motor_jax.forecast(further, femr.data, femr.labels, code="HEART"))
    moments = moments_of(femr.events.filter(subject_id=0))
    before, after = (states(run, femr.data, moments) for run in (femr.run, further))
    assert 0 < np.abs(after - before).max() < 0.01

    approved = tmp_path / "approved.csv"
    approved.write_text("code,text,approved\nLAB,Trace,yes\nLAB,<5,yes\n")
    for run, expected in [(femr.run, before), (further, after)]:
        motor_jax.export(run, tmp_path / "shared", approved=approved, overwrite=True)
        assert "licence binds this model" in (tmp_path / "shared/README.md").read_text()
        assert "RARE" in (tmp_path / "shared/texts_to_review.csv").read_text()
        assert_allclose(states(tmp_path / "shared", femr.data, moments), expected, atol=1e-6)


def with_settings(section, **changes):
    def change(folder):
        settings = msgpack.unpackb((folder / "model/config.msgpack").read_bytes())
        settings[section] |= changes
        (folder / "model/config.msgpack").write_bytes(msgpack.packb(settings))

    return change


def writing(name, content):
    return lambda folder: (folder / name).write_bytes(content)


def as_femr_2(folder):
    shutil.rmtree(folder / "model")
    (folder / "config.json").write_text("{}")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda folder: (folder / "dictionary").unlink(), "dictionary: is missing"),
        (
            writing("model/best", b"version https://git-lfs.github.com/spec/v1\n"),
            "best: is a Git LFS pointer",
        ),
        (writing("model/best", pickle.dumps({"a": {"w": np.zeros(9)}}, 4)[:-40]), "best: cannot be read"),
        (writing("model/best", pickle.dumps({"a": {"w": np.array([None])}}, 4)), "weights are floats"),
        (writing("dictionary", msgpack.packb({"regular": []})), "dictionary: has no age_stats"),
        (as_femr_2, "FEMR 0.2"),
        (with_settings("transformer", is_hierarchical=False), "a flat vocabulary"),
        (with_settings("transformer", rotary="global"), "rotary is 'global'"),
        (with_settings("transformer", note_embedding_data="notes"), "embeddings of notes"),
        (with_settings("task", type="clmbr"), "has the task 'clmbr'"),
        (with_settings("transformer", intermediate_size=8), r"calls for \(18, 56\)"),
        (with_settings("transformer", n_layers=1), "loop_1.*is not supported"),
    ],
)
def test_a_checkpoint_that_cannot_be_run_is_refused_with_its_cause(femr, tmp_path, change, message):
    change(shutil.copytree(femr.checkpoint, tmp_path / "checkpoint"))
    with pytest.raises(MotorError, match=message):
        motor_jax.import_femr(tmp_path / "checkpoint", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_nothing_in_the_weights_runs(femr, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    checkpoint = shutil.copytree(femr.checkpoint, tmp_path / "checkpoint")
    (checkpoint / "model/best").write_bytes(pickle.dumps({"a": {"w": MakesAFolder()}}))
    with pytest.raises(MotorError, match=r"asks for '\w+\.mkdir'"):
        motor_jax.import_femr(checkpoint, tmp_path / "run")
    assert not (tmp_path / "made").exists()
