"""`fit`, the same for every method."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from motor_jax.config.arguments import public
from motor_jax.config.loading import load_config
from motor_jax.config.schema import Config, Overrides, with_fixed_sections
from motor_jax.corpus.catalogue import tokenizer_for
from motor_jax.io import layouts
from motor_jax.io.outputs import PathLike, optional_folder
from motor_jax.io.tables import TableLike
from motor_jax.io.tables.form import TableFormat
from motor_jax.labels.file import Labels, read_labels
from motor_jax.labels.moments import Moments
from motor_jax.labels.screening import Screened
from motor_jax.labels.splits import in_split
from motor_jax.labels.thinning import thinned
from motor_jax.messages import MotorError, log, spell_settings
from motor_jax.methods import method_named, methods_for
from motor_jax.methods.budget import checked_budget, chosen_threshold
from motor_jax.methods.features.columns import Columns
from motor_jax.methods.features.reader import Features
from motor_jax.methods.features.states import States
from motor_jax.methods.fitted import Choice, Model, ModelFacts
from motor_jax.methods.folder import save_model
from motor_jax.methods.method import fit_once
from motor_jax.methods.problem import Problem
from motor_jax.methods.profile import on_tuning, profile_of
from motor_jax.methods.reasons.leanings import leanings_of
from motor_jax.parallel.cores import one_thread_each
from motor_jax.records.dataset import CodeMetadata, Dataset, working_on
from motor_jax.records.maps import overlaid, read_map
from motor_jax.records.splits import SPLITS
from motor_jax.report.definition import competing_events
from motor_jax.runs.run import Run, as_run


@public
def fit(
    method: str,
    data: TableLike,
    labels: TableLike,
    model: PathLike | None = None,
    *,
    run: Run | PathLike | None = None,
    code_map: TableLike | None = None,
    config: PathLike | None = None,
    overrides: Overrides | None = None,
    table_format: TableFormat | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
) -> Model:
    """Fits a model of one outcome on train subjects, and chooses its settings on tuning subjects.

    Settings default to those of `run` and its preset.

    Parameters
    ----------
    method
        Such as `probe` or `cox`. `motor fit --help` lists them.
    data
        A MEDS folder, or a table of events.
    labels
        A labels file, or a table.
    model
        The folder to write. With one, a fit that was stopped resumes.
    run
        The pretrained run, for a method that adapts one.
    code_map
        A file or table of `code` and `to_code`, as `map` writes, to read the data through.
    config
        A preset's name, or a YAML file of settings.
    overrides
        Single settings, such as `{"train.steps": 500}`.
    table_format
        How to read a CSV or Excel file that is ambiguous.
    overwrite
        Whether to replace an earlier output.
    scheduler
        The address of a Dask cluster to do the work on.

    Returns
    -------
    Model
        The fitted model.

    Examples
    --------
    >>> motor_jax.fit("probe", "DATA", "labels.parquet", run="run").chosen
    """
    require_run(method, run)
    inputs = [labels, code_map] + ([] if run is None else [run.path if isinstance(run, Run) else run])
    rows = read_labels(labels, form=table_format)
    require_suited(method, rows)
    mapped = read_map(code_map, table_format)
    run = None if run is None else as_run(run, code_map=mapped)
    settings = load_config(config, overrides, None if run is None else run.fitting_defaults())
    run = run if method_named(method).needs_run else None
    if run is not None:
        run, settings = with_settings_of(run, settings, overrides or {})
    with (
        optional_folder(model, overwrite, layouts.MODEL, [data, *inputs]) as folder,
        working_on(data, model, scheduler, (method, settings, table_format), inputs) as work,
    ):
        scratch = work.scratch()
        learnt = run.vocabulary.learnt if run else CodeMetadata(code_map=overlaid(mapped))
        dataset = Dataset(data, settings.records, learnt, work, follows_up=False).checked_against(mapped)
        features = Features(dataset)
        fitted = fit_method(method, features, make_problem(features, rows, settings, run), scratch)
        if folder is not None:
            save_model(fitted, folder)
    return fitted


def require_run(method: str, run: object) -> None:
    if method_named(method).needs_run and run is None:
        raise MotorError(f"The method {method} needs a pretrained run. Give one with --run.")


def require_suited(method: str, labels: Labels) -> None:
    if not method_named(method).takes(labels.is_binary):
        suited = methods_for(labels.is_binary)  # which imports them all
        kind = "yes/no" if labels.is_binary else "time-to-event"
        raise MotorError(
            f"{labels.path}: has {kind} labels, which {method} cannot fit. Use {', '.join(suited)}."
        )


def with_settings_of(run: Run, settings: Config, overrides: Overrides) -> tuple[Run, Config]:
    """A method builds the network as the run did, and reads records so too unless `overrides` say otherwise."""
    run = as_run(run, {name: value for name, value in overrides.items() if name.startswith("records.")})
    if not run.catalogue.names_tasks:  # so their targets cannot be found
        settings = settings.updated({"finetune.pretraining_weight": 0})
    return run, with_fixed_sections(settings, run.config, ("records", "corpus", "model"), overrides, run.path)


def make_problem(features: Features, labels: Labels, config: Config, run: Run | None) -> Problem:
    """The labels that a method may see, in an order of their own."""
    dataset = features.dataset
    if run is not None:
        run.guard.require_unseen(run.path, dataset.name, dataset.fingerprint)
    labels = labels[np.lexsort((labels.times, labels.subject_ids))]
    guard = None if run is None else run.guard
    is_learnt = in_split(dataset, labels, "train") | in_split(dataset, labels, "tuning")
    screened = features.screen(labels[is_learnt], guard, hashing=True)
    if (is_at_death := screened.rows["is_at_death"].to_numpy()).any():
        log.info(
            f"{is_at_death.sum():>14,}  labels are left out, as their prediction time is the subject's death"
        )
        screened = features.screen(labels[is_learnt][~is_at_death], guard, hashing=True)
    screened.require_possible()
    is_train = in_split(dataset, screened.labels, "train")
    _require_outcomes(screened.labels, is_train)
    if run is not None:
        _require_fair(run, features, labels, screened)
    kept, weight = thinned(screened.labels, config.fit.most_rows)
    if len(kept) == len(is_train):
        return Problem(screened.labels.from_end_of_gap(), is_train, config, run, screened)
    log.info(f"{len(kept):>14,}  of them, from every subject and with weights, stand for all (fit.most_rows)")
    some = screened.labels[kept].with_weight(weight)
    return Problem(some.from_end_of_gap(), is_train[kept], config, run, screened, kept)


def _require_outcomes(labels: Labels, train: np.ndarray) -> None:
    for split, inside in [("train", train), ("tuning", ~train)]:
        events = labels[inside].cases
        if not events and not (labels.is_binary and split == "tuning"):
            raise MotorError(
                f"{labels.path}: none of the {inside.sum():,} labels in the {split} split has the outcome. "
                "Choose a commoner outcome, give more subjects, or cross-validate with `motor compare --folds`."
            )
        if not events:
            log.warning(
                "No label in tuning has the outcome, so the choice of settings favours low predictions."
            )
        subjects = labels.subjects_among(inside)
        log.info(
            f"{inside.sum():>14,}  labels in {split}, of {subjects:,} subjects, {events:,} with the outcome"
        )
    if labels.is_binary and labels.observed[train].all():
        raise MotorError(f"{labels.path}: every label in the train split is true. Give some that are false.")


def _require_fair(run: Run, features: Features, labels: Labels, screened: Screened) -> None:
    """Refuses a run that has seen what these labels' model is to be tested on: later records, or held-out subjects."""
    dataset = features.dataset
    if labels.until is not None and run.guard.saw_after(labels.until, screened.subjects, dataset.fingerprint):
        raise MotorError(
            f"{run.path}: was pretrained on records after {labels.until}, which {labels.path} hides, so a "
            f"test on later dates would be unfair. Prepare its corpus with --until {labels.until} too."
        )
    held_out = dataset.split[dataset.find(labels.subject_ids, labels.path)] == SPLITS.index("held_out")
    if held_out.any() and len(run.guard.hashes):
        keys = replace(labels[held_out], table=labels[held_out].keys)  # their outcomes stay unread
        is_seen = features.screen(keys, run.guard).is_seen
        run.guard.require_unseen(run.path, dataset.name, dataset.fingerprint, is_seen)


@one_thread_each()
def fit_method(name: str, features: Features, problem: Problem, scratch: Path) -> Model:
    method = method_named(name)
    problem = replace(problem, scratch=scratch)
    assert problem.screened is not None
    alerts = checked_budget(problem.config.alerts, problem.screened.labels)
    outcome = fit_once(name, features, problem)
    log.info(f"Best of {len(outcome.tried)} fits on tuning: {spell_settings(outcome.chosen)}")
    competing = None
    if _can_fit_competing(problem):
        readers = {member.method: member.reader for member in outcome.members}
        of_competing = replace(problem, labels=problem.labels.of_competing(), outcome_readers=readers)
        competing = fit_once(name, features, of_competing)
        log.info(
            f"And for {competing_events(problem.labels.facts)} before the outcome: {spell_settings(competing.chosen)}"
        )
    known_codes = tokenizer_for(outcome.members[0].reader.vocabulary, features.dataset).known_codes
    if (share := problem.screened.known_share(known_codes)) is not None:
        log.info(f"The model knows the codes of {share:.0%} of these subjects' events.")
    facts = ModelFacts(
        task=problem.labels.task,
        definition=problem.labels.definition,
        moments=Moments.of(problem.screened.labels, problem.screened.rows["is_after_event"].to_numpy())
        .with_codes(features.dataset, problem.screened.labels)
        ._asdict(),
        heads_span_gap=False,
        fitted_without_marks=not len(problem.screened.guard.hashes),
        yes_no=problem.labels.is_binary,
        chosen=outcome.chosen,
        tried=outcome.tried,
        competing=Choice(chosen=competing.chosen, tried=competing.tried) if competing else None,
        fingerprint=features.dataset.fingerprint,
        familiar=problem.screened.coverage(known_codes),
        predictors=method.importance.strongest(outcome, features, problem) if method.importance else None,
        on_tuning=None,
        profile=None,
        recalibration=None,
        alerts=None,
        leanings=None,
    )
    of_others = competing.members if competing else []
    model = Model(name, problem.config, outcome.members, of_others, facts, problem.screened.guard)
    predicted = model.predict_from(problem.tuning_inputs(features, model.readers).values())
    given = problem.screened.labels
    if problem.kept is not None:
        given = given[problem.kept].with_weight(problem.labels.weight)
    tuning = given[~problem.is_train]
    profile = profile_of(features, problem.screened, known_codes, tuning, predicted)
    model = replace(model, facts=facts | {"on_tuning": on_tuning(tuning, predicted), "profile": profile})
    model = replace(model, facts=model.facts | {"leanings": leanings_of(model, features.dataset, tuning)})
    if alerts is not None:
        if problem.kept is not None:  # alerts are counted in every row
            tuning = problem.screened.labels[in_split(features.dataset, problem.screened.labels, "tuning")]
            predicted = model.predict(features, tuning)
        model = replace(model, facts=model.facts | {"alerts": chosen_threshold(alerts, tuning, predicted)})
    return _remembering_how_it_read(model, features, problem)


def _remembering_how_it_read(model: Model, features: Features, problem: Problem) -> Model:
    """An imported run knows no units, so its model keeps those that it was fitted on, and the ontology."""
    if model.run is None or model.run.catalogue.names_tasks:
        return model
    here = Columns.for_baseline(features, problem).vocabulary
    return model.with_readers(
        States(reader.run.reading_as(here)) if isinstance(reader, States) else reader
        for reader in model.readers
    )


def _can_fit_competing(problem: Problem) -> bool:
    ended = problem.labels.competing
    if not problem.config.fit.competing or ended is None or not ended.any():
        return False
    if all(part.any() for part in problem.split(ended)):
        return True
    events = competing_events(problem.labels.facts)
    log.warning(
        f"Too few subjects have {events} before the outcome to fit that hazard, so risks will leave it out."
    )
    return False
