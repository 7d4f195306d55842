"""The outcome and the cohort in words, from the facts that `label` stored."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from motor_jax.config.durations import spell_duration, spell_period
from motor_jax.config.schema import LabelsConfig, stored_config
from motor_jax.labels.competing import DISCHARGE, patterns_of
from motor_jax.labels.file import Labels

_AT = {
    "regular": "Every {every} of each subject's time under observation",
    "random_visit": "The end of one visit of each subject, drawn at random",
    "first_visit": "The end of each subject's first eligible visit",
    "every_visit": "The end of every eligible visit",
    "date": "The end of {date}",
    "code": "Each subject's first {codes}",
    "every_code": "Every {codes}",
    "discharge": "Every discharge alive",
}
_MOST_CODES = 12


def outcome_name(facts: Mapping[str, Any]) -> str | None:
    """What the data calls it, if it is one code, or one with those under it."""
    covered = facts.get("covered") or {}
    if facts.get("values") or len(facts.get("codes", [])) != 1:
        return None
    return facts.get("description") or covered.get(facts["codes"][0].rstrip("*"))


def competing_events(facts: Mapping[str, Any]) -> str:
    """Such as "a death or discharge". Labels from elsewhere do not say which they are."""
    if "codes" not in facts:
        return "a competing event"
    names = ([] if facts.get("includes_death") else ["death"]) + facts.get("competing", [])
    return f"a {' or '.join(names)}" if names else "no event"


def definition_of(facts: Mapping[str, Any]) -> dict[str, str]:
    """Empty for labels from elsewhere."""
    if "codes" not in facts:
        return {}
    config = stored_config(facts["config"], "the labels").labels
    every = config.every and spell_period(config.every)
    at = _AT[config.at].format(date=config.at_date, codes=" or ".join(config.at_codes), every=every)
    if config.at == "random_visit" and config.weighted:
        at = f"{_AT['every_visit']}. One of each subject's is drawn, and weighted to stand for them all"
    words = {
        "Outcome": _outcome(facts),
        "Its codes": _codes(facts),
        "Prediction time": "The index dates that were given." if facts.get("own_index") else f"{at}.",
        "Eligible": "; ".join(_eligibility(facts, config)) + ".",
        "Time at risk": _time_at_risk(facts, config),
        "Predictors": "What the record held at the prediction time, and nothing later.",
    }
    return {name: text for name, text in words.items() if text}


def population_of(labels: Labels) -> str | None:
    """What the figures are for, where that is not these very rows, or one for each subject."""
    at = labels.definition.get("labels", {}).get("at")
    if np.ptp(labels.weight):
        if at == "random_visit":
            return "The rows are weighted, so the figures are for all eligible visits of these subjects."
        whom = (
            "all eligible prediction times, with those that were dropped"
            if at
            else "the population that the weights stand for"
        )
        return f"The rows are weighted, so the figures are for {whom}."
    if labels.subjects_among() == len(labels):
        return None
    whom = "a moment drawn from all the time at risk" if at == "regular" else "all prediction times"
    return f"The figures are for {whom}, so a subject with more rows weighs more."


def _outcome(facts: Mapping[str, Any]) -> str:
    what = " or ".join([*facts["codes"], *facts["values"]])
    text = f"The {'next' if facts.get('recurs') else 'first'} {what}"
    text += f" ({name})" if (name := outcome_name(facts)) else ""
    if facts["codes"]:
        text += ", or any code under " + ("those" if len(facts["codes"]) > 1 else "it")
    if facts["mapped"]:
        text += ", or any that they map to"
    if days := facts.get("confirm_within_days"):
        text += f". It takes two on different days, at most {spell_duration(days)} apart, and is dated at the second"
    return text + "."


def _codes(facts: Mapping[str, Any]) -> str:
    listed = list(facts.get("covered", {}).items())[:_MOST_CODES]
    more = facts.get("covers", 0) - len(listed)
    names = [code if description is None else f"{code} ({description})" for code, description in listed]
    return "; ".join(names) + (f"; and {more:,} more" if more > 0 else "")


def _eligibility(facts: Mapping[str, Any], config: LabelsConfig) -> list[str]:
    days = max(config.min_history_days, config.washout_days)
    rules = {
        "Under observation at the prediction time": True,
        f"with {spell_duration(days)} of history": days,
        f"aged {config.min_age_years} or more": config.min_age_years is not None,
        f"aged {config.max_age_years} or less": config.max_age_years is not None,
        **{f"with {criterion}": True for criterion in facts.get("requires", [])},
        **{f"without {criterion}": True for criterion in facts.get("excludes", [])},
        "without the outcome by then": not facts.get("recurs"),
        f"without the outcome in the {spell_period(config.washout_days)} before": facts.get("recurs")
        and config.washout_days,
        "with no first code that awaits confirmation": facts.get("confirm_within_days"),
        "in hospital": DISCHARGE in facts.get("competing", []),
        f"without {' or '.join(patterns_of(facts.get('competing')))} by then": patterns_of(
            facts.get("competing")
        ),
        f"after {config.after_date}": config.after_date,
    }
    return [rule for rule, applies in rules.items() if applies]


def _time_at_risk(facts: Mapping[str, Any], config: LabelsConfig) -> str:
    start = (
        f"{spell_duration(config.gap_days)} after the prediction time"
        if config.gap_days
        else "the prediction time"
    )
    text = f"From {start} to the outcome or the end of follow-up"
    text += f", and for {spell_duration(config.horizon_days)} at the most." if config.horizon_days else "."
    text += f" Nothing after {facts['until']} is seen." if facts.get("until") else ""
    if config.yes_no:
        return (
            text
            + " The label is yes or no. A prediction time that the data cannot follow so long has none. Nor have those "
            "who left sooner, and the others are weighted for them."
        )
    if facts.get("includes_death") and not facts.get("competing"):
        return text
    events = competing_events(facts)
    return f"{text} {events[0].upper()}{events[1:]} before the outcome competes with it."
