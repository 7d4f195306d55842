"""`recalibrate`: a model's level and slope, from a few labels of another site."""

from dataclasses import replace

import numpy as np
from scipy import optimize
from scipy.special import logsumexp, stdtrit

from motor_jax.config.arguments import public
from motor_jax.config.schema import Overrides, at_site
from motor_jax.io import layouts
from motor_jax.io.outputs import PathLike, optional_folder
from motor_jax.io.tables import TableLike
from motor_jax.io.tables.form import TableFormat
from motor_jax.labels import moments
from motor_jax.labels.competing import DISCHARGE
from motor_jax.labels.file import Labels, read_labels
from motor_jax.labels.moments import Moments
from motor_jax.labels.splits import rows_in, rows_to_predict
from motor_jax.messages import MotorError, log, quietly
from motor_jax.methods.budget import checked_budget, chosen_threshold
from motor_jax.methods.features.reader import Features
from motor_jax.methods.fitted import Model, ModelFacts
from motor_jax.methods.folder import as_model, save_model
from motor_jax.methods.profile import on_tuning, profile_of
from motor_jax.methods.reasons.leanings import leanings_of
from motor_jax.parallel.journal import temporary
from motor_jax.predictions.curves import BinaryPredictions, Curves, Predicted
from motor_jax.predictions.likelihood import event_indicators, exposure_days, likelihood_term, logistic_term
from motor_jax.predictions.recalibration import Correction, corrected, linear_predictor
from motor_jax.records.dataset import Dataset
from motor_jax.records.maps import read_map
from motor_jax.records.splits import SPLITS
from motor_jax.report.definition import competing_events

_LEAST_FOR_LEVEL = 5  # subjects with the outcome
_LEAST_FOR_SLOPE = 100  # as a validation needs (Vergouwe and others, Journal of Clinical Epidemiology 2005)
_SLOPES = (0.05, 5.0)
_IN_WORDS = {"outcome": "outcome", "death": "competing event"}


@public
def recalibrate(
    model: Model | PathLike,
    data: TableLike,
    labels: TableLike,
    out: PathLike | None = None,
    *,
    split: str | None = None,
    code_map: TableLike | None = None,
    overrides: Overrides | None = None,
    table_format: TableFormat | None = None,
    overwrite: bool = False,
) -> Model:
    """Corrects a model's level to that of some local labels, and with 100 cases or more its slope too.

    A threshold for alerts is chosen anew, for the same budget.

    Parameters
    ----------
    model
        A fitted model, or its folder.
    data
        A MEDS folder, or a table of events.
    labels
        A labels file, or a table.
    out
        The new model's folder.
    split
        Whose labels to use: `train`, `tuning`, `held_out` or `all`. By default all but those of `held_out`.
    code_map
        A file or table of `code` and `to_code`, as `map` writes, to read the data through.
    overrides
        Records settings for another site's export, or another budget of alerts, as in `{"alerts.per_day": 0.2}`.
    table_format
        How to read a CSV or Excel file that is ambiguous.
    overwrite
        Whether to replace an earlier output.

    Returns
    -------
    Model
        The corrected model. It keeps the map, and refuses to score these subjects as held out.

    Examples
    --------
    >>> motor_jax.recalibrate("probe", "DATA", "local.parquet", "probe_here")
    """
    mapped = read_map(code_map, table_format)
    fitted = as_model(model, None, mapped)
    fitted = replace(fitted, config=at_site(fitted.config, overrides, ("records", "alerts")))
    fitted = replace(fitted, facts=fitted.facts | {"recalibration": None})
    given = read_labels(labels, form=table_format)
    _require_same_competing(fitted, given)
    if given.is_binary != fitted.facts["yes_no"]:
        kind = "yes/no" if fitted.facts["yes_no"] else "time-to-event"
        raise MotorError(f"{given.path}: the model was fitted to {kind} labels. Give that kind.")
    alerts = checked_budget(fitted.config.alerts, given, (fitted.facts["alerts"] or {}).get("horizon_days"))
    gap_days = fitted.moments.gap_days
    if given.gap_days > gap_days or (not given.is_binary and given.days.min() <= gap_days):
        raise MotorError(
            f"{given.path}: the model was fitted with labels.gap_days={gap_days:g}. Label with that too."
        )
    with (
        optional_folder(out, overwrite, layouts.MODEL, [model, data, labels, code_map]) as folder,
        temporary(None) as work,
    ):
        dataset = fitted.open_data(data, work).checked_against(mapped)
        rows = _usable(fitted, dataset, given, split).with_groups_of(dataset)
        rows = rows[np.lexsort((rows.times, rows.subject_ids))]
        features = Features(dataset.view(split=np.full_like(dataset.split, SPLITS.index("tuning"))))
        predicted = fitted.predict(features, rows)
        corrections = corrections_for(predicted, rows)
        predicted = corrected(predicted, corrections)
        screened = features.screen(rows, hashing=True)
        known_codes = fitted.predictor(dataset).known_codes
        recalibration = {
            "corrections": corrections,
            "rows": len(rows),
            "events": rows.cases,
            "profile": profile_of(features, screened, known_codes, rows, predicted),
        }
        facts = fitted.facts | {"recalibration": recalibration, "on_tuning": on_tuning(rows, predicted)}
        facts["alerts"] = alerts and chosen_threshold(alerts, rows, predicted)
        facts = _at_moments_of(rows, screened.rows["is_after_event"].to_numpy(), facts)
        result = replace(fitted, facts=facts, guard=fitted.guard | screened.guard)
        result = replace(result, facts=facts | {"leanings": leanings_of(result, dataset, rows)})
        if folder is not None:
            save_model(result, folder)
    return result


def _require_same_competing(model: Model, labels: Labels) -> None:
    """Another site may have its own codes for an event, so only the kinds of event are compared."""
    then, now = (
        {name == DISCHARGE for name in definition.get("competing", ())}
        for definition in (model.facts["definition"], labels.definition)
    )
    if model.facts["definition"] and labels.definition and then != now:
        raise MotorError(
            f"{labels.path}: has {competing_events(labels.definition)} competing, but the model has "
            f"{competing_events(model.facts['definition'])}. Label with the model's task and preset."
        )


def _at_moments_of(labels: Labels, is_after_event: np.ndarray, facts: ModelFacts) -> ModelFacts:
    """A model for any day that takes its level from visits, or from other events, is then right only at those."""
    here = Moments.of(labels, is_after_event)
    is_at_large = here.kind == moments.ANY_DAY or (here.kind == moments.UNKNOWN and not here.after_events)
    if facts["moments"]["kind"] != moments.ANY_DAY or is_at_large:
        return facts
    definition = facts["definition"]
    if definition and labels.definition:
        rule = {
            key: labels.definition["labels"].get(key)
            for key in ("at", "every", "at_date", "at_codes", "visit")
        }
        definition = definition | {"labels": definition["labels"] | rule}
    kind = here.kind if definition else moments.UNKNOWN
    log.info("The labels are not at regular times, so the new model scores only such moments as theirs.")
    return facts | {
        "definition": definition,
        "moments": facts["moments"] | {"kind": kind, "after_events": here.after_events},
    }


def _usable(model: Model, dataset: Dataset, labels: Labels, split: str | None) -> Labels:
    if split is None:
        is_free = dataset.split[dataset.find(labels.subject_ids, labels.path)] != SPLITS.index("held_out")
        if not is_free.any():
            raise MotorError(
                f"{labels.path}: all its subjects are held out in {dataset.name}. Pass --split held_out to use them. "
                "The new model can then be scored only on others."
            )
        if not is_free.all():
            log.info(f"{np.count_nonzero(~is_free):,} labels of held_out are left to score the result on.")
        rows = labels[is_free]
    else:
        rows = rows_in(dataset, labels, split)
    with quietly():
        asked = rows_to_predict(dataset, rows, "all", model.predictor(dataset))
    is_new = asked.seen != SPLITS.index("train")
    if not is_new.all():
        log.info(
            f"{np.count_nonzero(~is_new):,} labels are left out, as the model was trained on their subjects."
        )
    usable = asked.labels[is_new & asked.reason.is_null().to_numpy()]
    if (events := _events(usable)) < _LEAST_FOR_LEVEL:
        raise MotorError(
            f"{labels.path}: the {len(usable):,} labels that can be used have {events} subjects with the outcome, "
            f"and a level needs {_LEAST_FOR_LEVEL}. Label more subjects."
        )
    return usable


def _events(labels: Labels) -> int:
    """The subjects with the outcome. Of yes/no labels, the rarer answer counts."""
    return min(labels.cases, labels.subjects_among(~labels.observed)) if labels.is_binary else labels.cases


def corrections_for(predicted: Predicted, labels: Labels) -> dict[str, dict[str, object]]:
    of_events = {"outcome": labels}
    if isinstance(predicted, Curves) and predicted.competing_hazards_per_day is not None:
        if labels.competing is not None and labels.subjects_among(labels.competing) >= _LEAST_FOR_LEVEL:
            of_events["death"] = labels.of_competing()
        else:
            log.warning(
                "The labels have too few competing events before the outcome, so that hazard stays as it was."
            )
    return {event: _best_correction(predicted, rows, event)._asdict() for event, rows in of_events.items()}


def _margin(observed: np.ndarray, expected: np.ndarray, labels: Labels) -> float:
    """The factor on either side of observed / expected, for 95%. It is from the sandwich variance over subjects."""
    _, group = np.unique(labels.group_ids, return_inverse=True)
    residuals = np.bincount(group, observed / observed.sum() - expected / expected.sum())
    independent_cases = len(np.unique(group[labels.observed]))
    return float(np.exp(stdtrit(max(independent_cases - 1, 1), 0.975) * np.linalg.norm(residuals)))


def _best_correction(predicted: Predicted, labels: Labels, event: str) -> Correction:
    """By maximum likelihood. Either way, as many events are then expected of these labels as they have."""
    z = linear_predictor(predicted, event)
    weight = (labels.weight / labels.weight.sum())[:, None]
    centres = logsumexp(z, axis=0, b=weight)
    if isinstance(predicted, BinaryPredictions):
        observed = labels.observed[:, None]
    else:
        observed = event_indicators(labels.days, labels.observed, predicted.piece_starts_days)
        exposure = exposure_days(labels.days, predicted.piece_starts_days)

    def terms(linear: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The loss, and the events expected."""
        if labels.is_binary:
            return logistic_term(linear, observed)
        return likelihood_term(np.minimum(linear, 50), observed, exposure)

    rate = np.sum(weight * observed)

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        each, expected = terms(Correction(point[0], point[1], centres)(z))
        excess = weight * (expected - observed) / rate
        return np.sum(weight * each) / rate, np.array([excess.sum(), np.sum(excess * (z - centres))])

    events = _events(labels)
    has_slope = events >= _LEAST_FOR_SLOPE
    _, expected_before = terms(z)
    ratio = rate / np.sum(weight * expected_before)
    bounds = [(None, None), _SLOPES if has_slope else (1, 1)]
    level, slope = optimize.minimize(loss, [np.log(ratio), 1], jac=True, bounds=bounds, tol=1e-12).x.tolist()
    margin = _margin((weight * observed).sum(axis=1), (weight * expected_before).sum(axis=1), labels)
    of_slope = (
        f"The slope was {slope:.2f}, and is now 1."
        if has_slope
        else f"A slope needs {_LEAST_FOR_SLOPE} cases."
    )
    log.info(
        f"The {_IN_WORDS[event]}: observed / expected was {ratio:.2f} (about {ratio / margin:.2f} to "
        f"{ratio * margin:.2f}) in {len(labels):,} labels with {labels.cases:,} cases, and is now 1. {of_slope}"
    )
    return Correction(level, slope, centres.tolist())
