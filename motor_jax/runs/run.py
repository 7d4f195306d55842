"""A run on disk, and loading its best checkpoint."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import jax
import numpy as np
import polars as pl
from flax import nnx

from motor_jax.config.arguments import public
from motor_jax.config.origin import Origin
from motor_jax.config.schema import Config, Overrides, at_site, stored_config
from motor_jax.corpus.catalogue import Catalogue, tokenizer_for
from motor_jax.corpus.extension import extended_table
from motor_jax.corpus.folder import RunManifest, Stage
from motor_jax.corpus.tokenizer import Timelines
from motor_jax.corpus.vocabulary import Vocabulary
from motor_jax.io.outputs import PathLike, read_manifest, remedy_for, write_manifest
from motor_jax.io.tables import TableLike
from motor_jax.kernels.compute import Compute
from motor_jax.labels.file import Labels, read_labels
from motor_jax.labels.screening import TrainingCoverage
from motor_jax.labels.splits import Predictor, rows_to_predict
from motor_jax.messages import MotorError, log, reading
from motor_jax.objectives.network import Motor
from motor_jax.objectives.objective import CorpusSummary
from motor_jax.parallel.journal import Work, temporary
from motor_jax.records.cutoff import as_date
from motor_jax.records.dataset import Dataset
from motor_jax.records.guard import Guard
from motor_jax.records.maps import NO_MAP, read_map
from motor_jax.runs.queries import LabelPack, LabelPacks, QueryPacks, ShardTimelines, needed_timelines
from motor_jax.training import checkpoints
from motor_jax.training.manager import best_parameters, has_failed, last_progress
from motor_jax.training.step import Parameters, abstract_model, parameters_of, with_parameters

TASK_SCORES = "task_scores.parquet"
EMBEDDINGS = "encoder.embedding.table"


def new_model(config: Config, catalogue: Catalogue) -> Motor:
    corpus = CorpusSummary(catalogue.vocabulary.composition(config.model), catalogue.log_rates)
    return Motor(config, corpus, nnx.Rngs(config.train.seed))


@dataclass(frozen=True, repr=False, eq=False)
class Run:
    """A pretrained MOTOR, as `load_run` gives it.

    Attributes
    ----------
    path : Path
        Its folder.
    step : int
        Of the checkpoint with the best tuning loss.
    config : Config
        Its settings, such as `run.config.model.width`.
    parameters : dict of str to jax.Array
        The weights, by dotted name.
    network : flax.nnx.Module
        The network with those weights: an `encoder` under the pretraining `head`.
    tasks : list of str
        The codes that it was pretrained to predict, in the order of the head's weights.
    is_finished : bool
        Whether its pretraining had ended, and beaten the event rates, when it was opened or copied.
    is_adapted : bool
        Whether it is a fine-tuned model's copy, whose encoder no longer fits the pretraining head.
    """

    path: Path
    step: int
    config: Config
    catalogue: Catalogue
    network: Motor
    manifest: RunManifest
    guard: Guard

    def __repr__(self) -> str:
        size = sum(array.size for array in self.parameters.values())
        return f"Run({str(self.path)!r}, step {self.step:,}, {size:,} parameters, {len(self.tasks):,} tasks)"

    @property
    def parameters(self) -> dict[str, jax.Array]:
        return parameters_of(self.network)

    @property
    def is_finished(self) -> bool:
        return not self.manifest.get("unfinished")

    @property
    def is_adapted(self) -> bool:
        return self.manifest.get("adapted", False)

    @property
    def imported_from(self) -> str | None:
        """The format of the checkpoint that it began as, if it is not all our own."""
        return self.manifest.get("imported_from")

    @property
    def tasks(self) -> list[str]:
        return self.catalogue.tasks["code"].to_list()

    @property
    def vocabulary(self) -> Vocabulary:
        return self.catalogue.vocabulary

    @property
    def gives_curves(self) -> bool:
        return self.network.head.gives_curves

    def packs(
        self, data: TableLike, labels: TableLike, split: str, *, code_map: TableLike | None = None
    ) -> LabelPacks:
        """Tokenises the records behind some labels, for `apply`.

        Parameters
        ----------
        data
            A MEDS folder, or a table of events.
        labels
            A file or table with `subject_id` and `prediction_time`.
        split
            `train`, `tuning`, `held_out` or `all`.
        code_map
            A file or table of `code` and `to_code`, as `map` writes, to read the data through.

        Returns
        -------
        Sequence
            Packs of one shape, and as `.labels` the table of that split's labels. For each row of a pack, `label` is
            its place in that table, and `is_label` is false if it is padding.

        Examples
        --------
        >>> run.packs("DATA", "labels.parquet", "train")[0].is_label
        """
        with temporary(None) as work:
            mapped = read_map(code_map)
            dataset = as_run(self, code_map=mapped).open_data(data, work).checked_against(mapped)
            given = read_labels(labels, need_outcomes=False)
            asked = rows_to_predict(dataset, given, split, self.predictor(dataset))
            rows = asked.labels[asked.reason.is_null().to_numpy()]
            if not len(rows):
                asked.require_all()
            timelines, subject = self.needed_timelines(dataset, rows)
        queries = self.query_packs(timelines, subject, rows.times, seed=self.config.fit.seed)
        return LabelPacks(queries, rows.table.to_arrow())

    def apply(
        self,
        parameters: Parameters,
        pack: LabelPack,
        *,
        layer: int | None = None,
        dropout_key: jax.Array | None = None,
    ) -> jax.Array:
        """The state at each row of a pack. It is a pure function, for `jit`, `grad` and `vmap`.

        Parameters
        ----------
        parameters
            `run.parameters`, or weights in place of some of them.
        pack
            One of `packs`.
        layer
            For the output of that block at each row's last token instead. Layer 0 is the embedding.
        dropout_key
            With one, dropout is as in pretraining.

        Returns
        -------
        jax.Array
            `[rows, width]`. With `run.parameters`, these are the states that `embed` gives.

        Examples
        --------
        >>> jax.jit(run.apply)(run.parameters, pack)
        """
        if unknown := sorted(parameters.keys() - self.parameters.keys()):
            raise MotorError(f"{self.path}: has no parameter {unknown[0]}. `run.parameters` has their names.")
        encoder = with_parameters(self.network, self.parameters | parameters).encoder
        tokens, rows = jax.tree.map(jax.numpy.asarray, (pack.tokens, pack.rows))
        compute = Compute(jax.default_backend())
        if layer is None:
            return encoder(tokens, rows, compute, dropout_key)
        if not 0 <= layer <= self.config.model.layers:
            raise MotorError(f"layer must be from 0 to {self.config.model.layers}, not {layer}.")
        return encoder.layers(tokens, compute, dropout_key)[layer][rows.position]

    def timelines_of(self, dataset: Dataset, labels: Labels) -> Iterator[ShardTimelines]:
        subjects = dataset.find(labels.subject_ids, labels.path)
        tokenizer = tokenizer_for(self.vocabulary, dataset)
        for shard in dataset.shards(subjects, "Embedding"):
            rows, subject = shard.holds(subjects)
            yield rows, tokenizer.timelines(shard, self.config.corpus.drop_repeats), subject

    def needed_timelines(self, dataset: Dataset, labels: Labels) -> tuple[Timelines, np.ndarray]:
        earlier = None if self.config.model.carries_history else self.network.encoder.receptive_field
        return needed_timelines(self.timelines_of(dataset, labels), labels.times, earlier)

    def query_packs(
        self,
        timelines: Timelines,
        subject: np.ndarray,
        time: np.ndarray,
        tokens: int | None = None,
        seed: int | None = None,
    ) -> QueryPacks:
        """Of so many `tokens` each, or else as many as in pretraining."""
        carried = self.catalogue.carry_forward(self.config.model)
        tokens = tokens or self.config.train.pack_tokens
        return QueryPacks(
            timelines, subject, time, tokens, self.network.encoder.receptive_field, carried, seed
        )

    def hazards_per_day(self, states: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        """[rows, tasks, pieces], for a run that gives curves."""
        return self.network.head.hazards_per_day(states, tasks)

    def adapted(self, parameters: Parameters) -> "Run":
        """With these weights in place of its own."""
        network = with_parameters(self.network, self.parameters | parameters)
        return replace(self, network=network, manifest=self.manifest | {"adapted": True})

    def parameters_for(self, later: Catalogue) -> Parameters:
        """Its weights, for a catalogue that continues its own with more tokens or fewer tasks."""
        if not self.catalogue.names_tasks:  # the later tasks are others, and need a new head
            return {name: array for name, array in self.parameters.items() if name.startswith("encoder.")}
        wanted = parameters_of(abstract_model(lambda: new_model(self.config, later)))
        kept = later.tasks["code"].replace_strict(self.tasks, range(len(self.tasks))).to_numpy()
        parameters = self.parameters
        for name, array in parameters.items():
            if name == EMBEDDINGS:
                table = extended_table(
                    np.asarray(array), self.vocabulary, later.vocabulary, self.config.model
                )
                parameters[name] = jax.numpy.asarray(table)
            elif len(shorter := np.flatnonzero(np.not_equal(array.shape, wanted[name].shape))):
                parameters[name] = array.take(kept, axis=int(shorter[0]))
        return parameters

    def through(self, code_map: pl.DataFrame) -> "Run":
        """Reading records through that map."""
        return replace(self, catalogue=replace(self.catalogue, vocabulary=self.vocabulary.through(code_map)))

    def reading_as(self, vocabulary: Vocabulary) -> "Run":
        return replace(
            self, catalogue=replace(self.catalogue, vocabulary=self.vocabulary.reading_as(vocabulary))
        )

    def untrained(self, seed: int) -> "Run":
        """With random weights. Only its vocabulary, pieces and shape are left."""
        config = self.config.updated({"train.seed": seed})
        return self.adapted(jax.jit(lambda: parameters_of(new_model(config, self.catalogue)))())

    def fitting_defaults(self) -> Config:
        """What `fit` starts from."""
        return Origin(**self.manifest["origin"]).with_current_grids(self.config)

    def open_data(self, data: TableLike, work: Work | None = None) -> Dataset:
        """The data as the run reads it: with its corrections, and its ontology added to the data's own."""
        return Dataset(data, self.config.records, self.vocabulary.learnt, work, follows_up=False)

    def predictor(self, dataset: Dataset) -> Predictor:
        known_codes = tokenizer_for(self.vocabulary, dataset).known_codes
        coverage = TrainingCoverage(**self.manifest["familiar"])
        return Predictor(self.path, self.guard, coverage, known_codes)

    def save(self, folder: Path) -> None:
        """Writes the weights and what they mean: not the optimiser's state, nor the marks of its subjects."""
        folder.mkdir(exist_ok=True)
        write_manifest(folder, "run", self.manifest)
        self.catalogue.save(folder)
        if (self.path / TASK_SCORES).exists() and not self.is_adapted:
            shutil.copyfile(self.path / TASK_SCORES, folder / TASK_SCORES)
        saver = checkpoints.Saver(folder)
        saver.save("best", self.step, self.parameters, {})
        saver.wait()


@public
def load_run(run: PathLike) -> Run:
    """Opens a run at the checkpoint with the best tuning loss.

    Parameters
    ----------
    run
        Its folder. Nothing outside it is needed.

    Returns
    -------
    Run
        The run.

    Examples
    --------
    >>> motor_jax.load_run("run").parameters["head.tasks"]
    """
    path = Path(run)
    manifest = cast(RunManifest, read_manifest(path, "run"))
    with reading(path, remedy_for("run")):
        config = stored_config(manifest["config"], path)
        catalogue = Catalogue.load(path)
    model = abstract_model(lambda: new_model(config, catalogue))
    step, parameters = best_parameters(path, parameters_of(model))
    score = checkpoints.metadata_of(path, "best", step, remedy_for("run")).get("score")
    if score is not None:  # a copy has none, and keeps what was found when it was made
        manifest["unfinished"] = _why_unfinished(path, score, manifest["event_rates_loss"], config)
    if why := manifest.get("unfinished"):
        log.warning(f"{path}: {why}. These are the weights of step {step:,}.")
    guard = Guard.load(path)
    stages: list[Stage | RunManifest] = [*manifest["earlier"], manifest]
    if len(guard.hashes):
        stages = [stage for stage in manifest["earlier"] if not stage.get("marked")]
    guard = replace(guard, stages=[(stage["fingerprint"], as_date(stage["until"])) for stage in stages])
    return Run(path, step, config, catalogue, with_parameters(model, parameters), manifest, guard)


def _why_unfinished(path: Path, score: float, trivial_loss: float | None, config: Config) -> str | None:
    if has_failed(score, trivial_loss, config.train):
        raise MotorError(
            f"{path}: has learnt nothing. Its best tuning loss, {score:.5g}, is no better than that of the event "
            f"rates alone, {trivial_loss:.5g}. Run `motor pretrain` again: it resumes, or says what to change."
        )
    if trivial_loss is not None and score >= trivial_loss:
        return "it was only a trial, too short to beat the event rates"
    if (path / TASK_SCORES).exists():
        return None
    progress = last_progress(path)
    return None if progress and progress.is_finished(config.train) else "its pretraining has not finished"


def as_run(run: Run | PathLike, overrides: Overrides | None = None, code_map: pl.DataFrame = NO_MAP) -> Run:
    """`overrides` are the records settings of another site, and `code_map` is of its codes."""
    run = run if isinstance(run, Run) else load_run(run)
    if len(code_map):
        run.vocabulary.warn_of_unknown_targets(code_map)
        run = run.through(code_map)
    return replace(run, config=at_site(run.config, overrides)) if overrides else run
