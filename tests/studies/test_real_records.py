import numpy as np
import polars as pl
import pytest
from sksurv.metrics import concordance_index_censored

import motor_jax
from motor_jax.corpus.folder import Corpus
from motor_jax.corpus.packs import Packs
from motor_jax.predictions.curves import KEYS, Curves
from tests.builders import SHARED, logged, loss_of_event_rates, needs_shared

pytestmark = pytest.mark.usefixtures("_optimised")


@needs_shared
def test_the_mimic_demo_goes_from_meds_to_a_report_as_it_is(tmp_path):
    data = SHARED / "data/mimic_demo_meds"
    labels = tmp_path / "icu.parquet"
    overrides = {
        "corpus.drop_repeats": False,
        "corpus.min_subjects": 1,
        "corpus.variables": 0,
        "corpus.vocabulary_size": 65_536,
    }
    motor_jax.prepare(data, tmp_path / "whole", config="tiny", overrides=overrides)
    store = Corpus.open(tmp_path / "whole").train
    assert store.tokens.lengths.max() > 51_900  # its 51,975 events, less birth, death and what follows it
    packs = Packs(store, 16_384, 32, seed=0)
    assert sum(np.count_nonzero(packs[i].tokens.token) for i in range(len(packs))) == len(store.tokens.items)

    motor_jax.prepare(data, tmp_path / "corpus")
    # Just over an epoch.
    motor_jax.pretrain(
        tmp_path / "corpus", tmp_path / "run", overrides={"train.steps": 125, "train.patience": 8}
    )
    run = motor_jax.load_run(tmp_path / "run")
    assert logged(tmp_path / "run", "tuning_loss")[-1] < loss_of_event_rates(
        Corpus.open(tmp_path / "corpus"), run.config
    )
    first_day = {"labels.at": "first_visit", "labels.visit": "day", "labels.min_history_days": 0}
    motor_jax.label(data, labels, codes=["ICU_ADMISSION*"], overrides=first_day)
    for method in ("probe", "cox"):
        motor_jax.fit(method, data, labels, tmp_path / method, run=tmp_path / "run")
        motor_jax.predict(tmp_path / method, data, labels, tmp_path / f"{method}.parquet")
    scores = pl.DataFrame(
        motor_jax.evaluate(labels, list(tmp_path.glob("[pc]*.parquet")), tmp_path / "report", bootstraps=20)
    )
    for method in ("probe", "cox"):
        rows = pl.read_parquet(tmp_path / f"{method}.parquet").join(pl.read_parquet(labels), KEYS)
        curves = Curves(rows["piece_starts_days"][0].to_numpy(), np.array(rows["hazards_per_day"].to_list()))
        risk = curves.cumulative_hazard(np.quantile(rows.filter("observed")["days"], 0.9))
        assert len(set(risk)) > 1 or method == "cox", "the probe must tell these subjects apart"
        theirs = concordance_index_censored(rows["observed"].to_numpy(), rows["days"].to_numpy(), risk)[0]
        assert scores.filter(metric="harrell_c", method=method)["value"].item() == pytest.approx(theirs)
