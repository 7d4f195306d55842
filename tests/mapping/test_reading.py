"""Records that are read through a map."""

import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import motor_jax
from motor_jax import MotorError
from motor_jax.config.schema import RecordsConfig
from motor_jax.corpus.folder import Corpus
from motor_jax.records.dataset import CodeMetadata, Dataset
from motor_jax.records.maps import read_map
from tests.builders import as_time, at, column, events_table, read_meds, rewrite_meds, run_here, write_meds

IS_RENAMED = pl.col("code").str.contains("^(DX|LAB|RX)/")


@pytest.fixture(scope="module")
def site(data, tmp_path_factory):
    """The same records under other codes, and the map back."""
    folder = tmp_path_factory.mktemp("site")
    events = read_meds(data)
    pairs = events.filter(IS_RENAMED).select(pl.format("'={}", "code").alias("code"), to_code="code").unique()
    pairs.write_csv(folder / "map.csv")
    renamed = events.with_columns(code=pl.when(IS_RENAMED).then("=" + pl.col("code")).otherwise("code"))
    return rewrite_meds(data, folder / "data", renamed), folder / "map.csv"


def hazards(table):
    return column(table, "hazards_per_day")


@pytest.mark.parametrize("method", ["probe", "cox"])
def test_a_model_gives_through_a_map_what_it_gives_at_home(data, labels, models, site, method, tmp_path):
    with pytest.raises(MotorError, match="with `motor map`"):
        motor_jax.predict(models[method], site[0], labels)
    with pytest.raises(SystemExit, match=r"^0"):
        run_here("predict", models[method], site[0], labels, tmp_path / "risks.parquet", "--map", site[1])
    there = pl.read_parquet(tmp_path / "risks.parquet").to_arrow()
    assert_allclose(hazards(there), hazards(motor_jax.predict(models[method], data, labels)), rtol=1e-5)


@pytest.mark.parametrize("method", ["probe", "cox"])
def test_a_model_that_was_fitted_with_a_map_keeps_it(data, labels, run, models, site, method, tmp_path):
    motor_jax.fit(method, site[0], labels, tmp_path / "model", run=run, code_map=site[1])
    there = motor_jax.predict(tmp_path / "model", site[0], labels)
    assert_allclose(hazards(there), hazards(motor_jax.predict(models[method], data, labels)), rtol=1e-3)


def test_forecasts_and_explanations_take_a_map(data, labels, run, site):
    row = pl.read_parquet(labels).row(0)[:2]
    for call in [
        lambda *where, **how: motor_jax.forecast(run, *where, labels, code="DX/GUT", **how)[
            "hazards_per_day"
        ],
        lambda *where, **how: motor_jax.rank_risks(run, *where, *row, **how)["risk"],
        lambda *where, **how: motor_jax.explain(
            run, *where, subject=row[0], time=row[1], code="DX/GUT", **how
        )["effect"],
    ]:
        assert call(site[0], code_map=site[1]) == call(data)


def test_compare_fits_anew_under_another_map(labels, site, tmp_path):
    options = {"methods": "age_sex", "config": "tiny", "fits": tmp_path, "bootstraps": 0}
    motor_jax.compare(site[0], labels, code_map=site[1], **options)
    with pytest.raises(MotorError, match="was fitted with other"):
        motor_jax.compare(site[0], labels, **options)


def through(data, pairs, **learnt):
    code_map = pl.DataFrame(list(pairs.items()), ["code", "to_code"], orient="row")
    dataset = Dataset(data, RecordsConfig(), CodeMetadata(code_map=code_map, **learnt))
    (shard,) = dataset.shards()
    return list(
        zip(dataset.ontology.codes.gather(shard.history.code), map(as_time, shard.history.time), strict=True)
    )


def test_a_billing_code_waits_for_the_discharge_whatever_it_becomes(tmp_path):
    rows = [(1, at(0), "HOSPITAL_ADMISSION"), (1, at(1), "ICD10CM/I21"), (1, at(5), "HOSPITAL_DISCHARGE")]
    assert ("SNOMED/22298006", at(5)) in through(
        write_meds(tmp_path, rows), {"ICD10CM/I21": "SNOMED/22298006"}
    )


def test_a_mapped_value_in_another_unit_than_its_targets_is_kept_apart(tmp_path):
    events = events_table([(1, at(0), "A", 5.5), (1, at(1), "B", 100.0)]).with_columns(
        unit=pl.Series(["mmol/L", "mg/dL"])
    )
    units = pl.DataFrame({"code": ["GLUCOSE"], "unit": ["mg/dl"]})
    found = through(write_meds(tmp_path, events), {"A": "GLUCOSE", "B": "GLUCOSE"}, units=units)
    assert found == [("GLUCOSE//UNIT/mmol/l", at(0)), ("GLUCOSE", at(1))]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("code,to_code\nA,B\nA,C\n", "has A twice"),
        ("code,to_code\n,B\n", "but no code"),
        ("code,to_code\nDIED,MEDS_DEATH\n", "records.death_codes"),
        ("code,target\nA,B\n", "has no column to_code"),
    ],
)
def test_a_map_that_is_unclear_is_refused(tmp_path, text, message):
    (tmp_path / "map.csv").write_text(text)
    with pytest.raises(MotorError, match=message):
        read_map(tmp_path / "map.csv")


def test_new_codes_start_as_their_targets_and_tasks_never_recorded_are_left_out(
    data, labels, run, site, tmp_path
):
    earlier = motor_jax.load_run(run)
    lacking = rewrite_meds(
        site[0], tmp_path / "data", read_meds(site[0]).filter(~pl.col("code").str.contains("GUT"))
    )
    motor_jax.prepare(lacking, tmp_path / "corpus", start=run, code_map=site[1], add_codes=True)
    later = Corpus.open(tmp_path / "corpus").catalogue
    tasks = later.tasks["code"].to_list()
    assert tasks == [task for task in earlier.tasks if "GUT" not in task] != earlier.tasks
    assert len(later.descriptions) >= len(earlier.catalogue.descriptions)

    frozen = {"train.steps": 1, "train.learning_rate": 1e-12}
    motor_jax.pretrain(tmp_path / "corpus", tmp_path / "run", start=run, overrides=frozen)
    continued = motor_jax.load_run(tmp_path / "run")
    kept = [earlier.tasks.index(task) for task in tasks]
    assert_allclose(
        continued.parameters["head.biases"], earlier.parameters["head.biases"][:, kept], atol=1e-6
    )
    assert_allclose(
        continued.parameters["head.tasks"], np.asarray(earlier.parameters["head.tasks"])[kept], atol=1e-6
    )

    def embeddings(own):
        vectors = np.asarray(own.network.encoder.embedding.look_up(jnp.arange(len(own.vocabulary))))
        return dict(zip(own.vocabulary.names, vectors, strict=True))

    before, after = embeddings(earlier), embeddings(continued)
    new = [name for name in after if name not in before]
    targets = {name: name[1:] for name in new if name[1:] in before}
    assert len(targets) > 20
    assert any(":" in name for name in targets)  # a bin
    for name in [*before, *targets]:
        assert_allclose(after[name], before[targets.get(name, name)], atol=1e-5)


def test_a_run_that_was_continued_through_a_map_keeps_it_but_does_not_export_it(labels, run, site, tmp_path):
    motor_jax.prepare(site[0], tmp_path / "corpus", start=run, code_map=site[1])
    motor_jax.pretrain(tmp_path / "corpus", tmp_path / "run", start=run, overrides={"train.steps": 1})
    assert len(motor_jax.forecast(tmp_path / "run", site[0], labels, code="DX/GUT"))
    motor_jax.export(tmp_path / "run", tmp_path / "shared")
    assert motor_jax.load_run(tmp_path / "shared").vocabulary.code_map.is_empty()
