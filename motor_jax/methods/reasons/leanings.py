"""How much a model usually leans on each code. With that, a ward's reasons are found from a few tries for each bed."""

from functools import partial

import numpy as np
import polars as pl

from motor_jax.io.disclosure import FEWEST_SUBJECTS
from motor_jax.labels.file import Labels
from motor_jax.methods.fitted import Model
from motor_jax.methods.profile import one_moment_each
from motor_jax.methods.reasons.reasoner import LEAST_SHARE, Reasoner
from motor_jax.methods.reasons.usual import usual_values
from motor_jax.methods.reasons.what_if import risks_by
from motor_jax.records.dataset import Dataset

_SUBJECTS = 128
_MOST_TRIED = 40  # codes of each


def reasoner_of(model: Model, dataset: Dataset, days: float) -> Reasoner:
    stored = pl.DataFrame(
        model.facts["leanings"] or [],
        {"name": pl.String, "is_high": pl.Boolean, "leaning": pl.Float64},
        orient="row",
    )
    return Reasoner(
        partial(risks_by, model.shard_predictor(dataset), days),
        usual_values(model.readers[0].vocabulary, model.profile, dataset.ontology),
        model.predictor(dataset).known_codes,
        days,
        stored.with_columns(code=dataset.ontology.index(stored["name"]).astype(np.int32)).drop("name"),
    )


def leanings_of(model: Model, dataset: Dataset, labels: Labels) -> list[tuple[str, bool, float]] | None:
    """Each code's effect as a share of the risk, for each unit of distance above or below its usual value.

    It is measured at one moment of each of some subjects, and only for a model that is to score a ward.
    """
    if not model.scores_moments:
        return None
    rows = one_moment_each(labels, _SUBJECTS)
    subjects = dataset.find(rows.subject_ids, rows.path)
    reasoner = reasoner_of(model, dataset, model.horizon_days)
    found = []
    for shard in dataset.shards(subjects, "Finding reasons"):
        time = rows.times[shard.holds(subjects)[0]]
        risk = reasoner.risk_of(shard, np.arange(len(shard)), time)
        reasons = reasoner.of_codes(shard, time, risk, _MOST_TRIED)
        found.append(reasons.with_columns(risk=risk[reasons["subject"].to_numpy()]))
    share = (pl.col("effect") / pl.col("risk")).fill_nan(0).clip(0)
    leaning = (share.sum() + LEAST_SHARE) / (pl.col("distance").sum() + 1)
    table = pl.concat(found).group_by("code", "is_high").agg(pl.len(), leaning=leaning.round_sig_figs(2))
    table = table.filter(pl.col("len") >= FEWEST_SUBJECTS).sort("code", "is_high")
    return table.select(dataset.ontology.codes.gather(table["code"]), "is_high", "leaning").rows()
