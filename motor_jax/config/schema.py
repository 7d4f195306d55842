"""Frozen, typed settings. docs/settings.md explains each one.

The defaults here are the product's. A new setting that changes what stored files mean needs its old value in
io/migrations.py.
"""

import datetime
import re
import zoneinfo
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from functools import cache
from itertools import pairwise
from typing import Any, ClassVar, Literal, TypeVar

from motor_jax.config.durations import EXAMPLES, days_of
from motor_jax.limits import LONGEST_TOKEN_TEXT, MOST_LAYERS
from motor_jax.messages import MotorError, nearest

T = TypeVar("T")
Overrides = Mapping[str, Any]

AUTO = -1  # how `auto` is held, until sizes.py finds the number
_MAY_BE_AUTO = (
    "corpus.vocabulary_size",
    "corpus.tasks",
    "model.width",
    "model.mlp_width",
    "model.layers",
    "model.window",
    "model.piece_width",
    "train.steps",
    "train.tune_every",
)
# How the name of a setting that takes a duration ends, and the days in 1 of it.
_DURATIONS = {"(_days|days_after_last_event|labels.every)$": 1, "_hours$": 1 / 24, "_minutes$": 1 / 1_440}
_IN_WHOLE_DAYS = "records."
_ALSO_YES_NO = ("records.midnight_to_end_of_day", "cox.log_counts", "cox.standardise", "trees.random_splits")


def _bounded(default: T, **bounds: float) -> T:
    return field(default=default, metadata=bounds)


def _grid(default: T, allowed: str = "above 0") -> T:
    """Values to try, each of which must be `allowed`."""
    return field(default=default, metadata={"min_length": 1, "each": allowed})


_ALLOWED: dict[str, Callable[[Any], bool]] = {
    "above 0": lambda value: value > 0,
    "at least 0 and at most 1": lambda value: 0 <= value <= 1,
    "at least 0": lambda value: value >= 0,
    "above 0 and below 100": lambda value: 0 < value < 100,
    "at least 0 and below 1": lambda value: 0 <= value < 1,
}


@dataclass(frozen=True)
class RecordsConfig:
    time_zone: str | None = None
    midnight_to_end_of_day: bool | None = None  # or none, to decide for each code
    date_alone: Literal["auto", "start_of_day", "end_of_day"] = "auto"
    admission_codes: tuple[str, ...] = (
        "HOSPITAL_ADMISSION*",
        "ADMISSION",
        "ADMISSION/*",
        "INPATIENT_ADMISSION*",
    )
    discharge_codes: tuple[str, ...] = (
        "HOSPITAL_DISCHARGE*",
        "DISCHARGE",
        "DISCHARGE/*",
        "INPATIENT_DISCHARGE*",
    )
    billing_codes: tuple[str, ...] = (
        "DIAGNOSIS//*",
        "PROCEDURE//ICD//*",
        "DRG//*",
        "HCPCS/*",
        "CPT4/*",
        "ICD9*/*",
        "ICD10*/*",
    )
    birth_codes: tuple[str, ...] = ()  # beside those that MEDS and FEMR have used
    death_codes: tuple[str, ...] = ()
    missing_values: tuple[str, ...] = ()  # each VALUE or CODE=VALUE
    longest_stay_days: int = _bounded(180, ge=1, le=36_500)
    transfer_hours: float = _bounded(12.0, ge=0, le=720)
    follow_up_end_date: datetime.date | None = None
    follow_up_days_after_last_event: int | None = _bounded(None, ge=0, le=36_500)
    follow_up_bridged_days: int = _bounded(30, ge=0, le=36_500)

    def __post_init__(self) -> None:
        if self.time_zone is not None and self.time_zone not in zoneinfo.available_timezones():
            raise ValueError(
                f"records.time_zone must be a name such as America/New_York, not {self.time_zone!r}"
            )


@dataclass(frozen=True)
class CorpusConfig:
    vocabulary_size: int = _bounded(AUTO, ge=16)
    min_subjects: int = _bounded(5, ge=1)
    value_bins: int = _bounded(10, ge=1)
    variables: int = _bounded(64, ge=0, le=1_024)
    longest_text: int = _bounded(32, ge=0, le=LONGEST_TOKEN_TEXT)
    drop_repeats: bool = True
    share_among_kinds: bool = True
    required_tokens: tuple[str, ...] = ()
    required_tasks: tuple[str, ...] = ()
    thin_dense_days: bool = True
    tasks: int = _bounded(AUTO, ge=1)
    pieces: int = _bounded(8, ge=1)
    wait_share: float = _bounded(1.0, ge=0, le=1)
    first_occurrences: bool = True
    death_task: bool = True
    value_rules: tuple[str, ...] = ()
    value_codes: int = _bounded(16, ge=0)
    value_percentiles: tuple[float, ...] = _grid((10.0, 90.0), "above 0 and below 100")


@dataclass(frozen=True)
class ModelConfig:
    width: int = _bounded(AUTO, ge=2)
    mlp_width: int = _bounded(AUTO, ge=1)
    heads: int = _bounded(1, ge=1)
    layers: int = _bounded(AUTO, ge=1, le=MOST_LAYERS)
    window: int = _bounded(AUTO, ge=1)
    piece_width: int = _bounded(AUTO, ge=1)
    block: str = "transformer"  # one of model.blocks.BLOCKS
    ancestors: int = _bounded(3, ge=0)
    value_slopes: bool = True
    latest_values: bool = True
    whole_history: bool = True
    demographics: bool = True
    record_knots_days: tuple[float, ...] = (
        0.0,
        0.25,
        1.0,
        2.0,
        7.0,
        30.0,
        91.0,
        182.0,
        365.0,
        730.0,
        1825.0,
        3650.0,
    )
    count_windows_days: tuple[float, ...] = (30.0, 182.0, 36500.0)
    readout: int = _bounded(4, ge=0)
    fastest_radians_per_day: float = _bounded(1.0, gt=0)
    dropout: float = _bounded(0.1, ge=0, lt=1)
    variable_dropout: float = _bounded(0.3, ge=0, lt=1)
    # Nobody should need to change these. They are here because a run's weights mean nothing without them.
    slowest_radians_per_day: float = _bounded(1e-8, gt=0)
    age_knots_years: tuple[float, ...] = _grid(
        (0.0, 0.1, 1.0, 5.0, 12.0, 20.0, 30.0, 40.0, 50.0, 60.0, 70.0, 80.0, 90.0, 110.0), "at least 0"
    )
    interval_knots_days: tuple[float, ...] = _grid(
        (0.0, 1 / 1_440, 1 / 24, 0.25, 1.0, 7.0, 30.0, 91.0, 365.0, 1_095.0, 3_650.0), "at least 0"
    )
    piece_drift: float = _bounded(0.2, gt=0)
    own_bin_weight: float = _bounded(0.3, ge=0)
    latest_scale: float = _bounded(1.5, gt=0)
    latest_damping: float = _bounded(10.0, gt=0)
    count_damping: float = _bounded(10.0, gt=0)
    count_power: float = _bounded(0.75, ge=0, le=1)  # 0 gives a sum, and 1 a mean

    @property
    def carries_history(self) -> bool:
        return self.latest_values and self.whole_history

    def __post_init__(self) -> None:
        for name in ("age_knots_years", "interval_knots_days", "record_knots_days"):
            if any(low >= high for low, high in pairwise(getattr(self, name))):
                raise ValueError(f"model.{name} must rise")
        if not all(0 < days <= 36_500 for days in self.count_windows_days):
            raise ValueError("model.count_windows_days must each be above 0 and at most 36500")
        if self.width != AUTO and self.width % (2 * self.heads):
            raise ValueError("model.width must be a multiple of twice model.heads")


@dataclass(frozen=True)
class TrainConfig:
    steps: int = _bounded(AUTO, ge=1)
    seed: int = _bounded(0, ge=0, lt=2**31)
    pack_tokens: int = _bounded(2_048, ge=16)
    packs_per_step: int = _bounded(2, ge=1)
    objective: str = "time_to_event"  # one of objectives.OBJECTIVES
    more_objectives: tuple[str, ...] = ()  # each NAME or NAME=WEIGHT
    optimiser: Literal["adamw", "muon"] = "muon"
    learning_rate: float = _bounded(0.003, gt=0)
    warmup_share: float = _bounded(0.05, ge=0, lt=1)
    weight_decay: float = _bounded(0.1, ge=0)
    average_weights: bool = True
    clip_norm: float = _bounded(1.0, gt=0)
    checkpoint_every: int = _bounded(200, ge=1)
    checkpoint_minutes: float = _bounded(10.0, gt=0)
    tune_every: int = _bounded(AUTO, ge=1)
    tuning_packs: int = _bounded(48, ge=1)
    patience: int = _bounded(3, ge=1)
    likelihood: Literal["auto", "xla", "pallas", "plain"] = "auto"
    attention: Literal["auto", "xla", "pallas"] = "auto"
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    rematerialise: bool = False
    shard_parameters: bool = False
    tensorboard: bool = False

    @property
    def head_weights(self) -> dict[str, float]:
        """Of each objective in the loss. The first is `objective`."""
        others = (spelt.partition("=") for spelt in self.more_objectives)
        return {self.objective: 1.0} | {name: float(weight or 1) for name, _, weight in others}

    def __post_init__(self) -> None:
        if not all(re.fullmatch(r"\w+(=\d*\.?\d+(e-?\d+)?)?", spelt) for spelt in self.more_objectives):
            raise ValueError(
                "train.more_objectives must each be a name, or a name and a weight as in next_code=0.5"
            )
        if len(self.head_weights) <= len(self.more_objectives):
            raise ValueError("train.more_objectives must name each objective once, and not train.objective")


@dataclass(frozen=True)
class LabelsConfig:
    at: Literal[
        "regular", "random_visit", "first_visit", "every_visit", "date", "code", "every_code", "discharge"
    ] = "regular"
    every: float | None = _bounded(None, ge=1 / 1_440, le=36_500)  # in days, or none to follow the data
    at_date: datetime.date | None = None
    at_codes: tuple[str, ...] = ()
    after_date: datetime.date | None = None
    visit: Literal["stay_or_day", "day"] = "stay_or_day"
    min_history_days: float = _bounded(365.0, ge=0, le=36_500)
    min_age_years: int | None = _bounded(None, ge=0, le=150)
    max_age_years: int | None = _bounded(None, ge=0, le=150)
    washout_days: float = _bounded(0.0, ge=0, le=36_500)
    gap_days: float = _bounded(0.0, ge=0, le=36_500)
    horizon_days: float | None = _bounded(None, gt=0, le=36_500)
    discharge_competes: bool = False
    yes_no: bool = False
    drop_censored: float = _bounded(0.0, ge=0, lt=1)
    weighted: bool = True
    seed: int = _bounded(0, ge=0, lt=2**31)

    def __post_init__(self) -> None:
        if self.every is not None and self.at != "regular":
            raise ValueError(
                f"labels.every spaces the times of labels.at=regular, and labels.at is {self.at}"
            )
        if (self.at == "date") != (self.at_date is not None):
            raise ValueError("labels.at=date and labels.at_date go together: set both or neither")
        if (self.at in ("code", "every_code")) != bool(self.at_codes):
            raise ValueError(
                "labels.at=code or every_code and labels.at_codes go together: set both or neither"
            )
        if self.yes_no and (self.horizon_days is None or self.drop_censored):
            raise ValueError("labels.yes_no needs labels.horizon_days, and no labels.drop_censored")
        if self.horizon_days is not None and self.horizon_days <= self.gap_days:
            raise ValueError(
                "labels.horizon_days counts from the prediction time, so it must exceed labels.gap_days"
            )
        if self.max_age_years is not None and self.max_age_years < (self.min_age_years or 0):
            raise ValueError("labels.max_age_years must be at least labels.min_age_years")


@dataclass(frozen=True)
class FitConfig:
    competing: bool = True
    most_rows: int = _bounded(100_000, ge=1)
    paper_baselines: bool = False
    seed: int = _bounded(0, ge=0, lt=2**31)


@dataclass(frozen=True)
class AlertsConfig:
    per_day: float | None = _bounded(None, gt=0)  # for each subject, or none for no threshold
    horizon_days: float | None = _bounded(None, gt=0, le=36_500)  # or none, for the labels'
    silence_days: float | None = _bounded(None, ge=0, le=36_500)  # or none, for the horizon


@dataclass(frozen=True)
class ProbeConfig:
    prior: Literal["plain", "tasks"] = "tasks"
    penalties: int = _bounded(10, ge=2)
    quantiles: int = _bounded(8, ge=1)


@dataclass(frozen=True)
class FinetuneConfig:
    learning_rates: tuple[float, ...] = _grid((0.002,))
    head_learning_rate: float | None = _bounded(0.003, gt=0)  # or none, for the encoder's
    pretraining_weight: float = _bounded(0.3, ge=0)
    dropouts: tuple[float, ...] = _grid((0.1,), "at least 0 and below 1")
    epochs: int | None = _bounded(None, ge=1)  # or none, for the method's own number
    auto_minutes: float = _bounded(3.0, ge=0)
    patience: int = _bounded(4, ge=1)
    packs_per_step: int | None = _bounded(None, ge=1)


@dataclass(frozen=True)
class CountsConfig:
    features: Literal["plain", "all"] = "all"
    min_subjects: tuple[int, ...] = _grid((10,))
    quantiles: tuple[int, ...] = _grid((8, 16, 32))


@dataclass(frozen=True)
class CoxConfig:
    penalties: int = _bounded(17, ge=2)
    l1_ratios: tuple[float, ...] = _grid((0.0, 0.5), "at least 0 and at most 1")
    log_counts: tuple[bool, ...] = _bounded((True,), min_length=1)
    standardise: tuple[bool, ...] = _bounded((False,), min_length=1)


@dataclass(frozen=True)
class ForestConfig:
    trees: int = _bounded(100, ge=1)
    node_sizes: tuple[int, ...] = _grid((15, 50))


@dataclass(frozen=True)
class NetworksConfig:
    first_widths: tuple[int, ...] = _grid((32, 128))
    second_width: int = _bounded(32, ge=1)
    learning_rates: tuple[float, ...] = _grid((0.002,))
    dropouts: tuple[float, ...] = _grid((0.1, 0.5), "at least 0 and below 1")
    batch_size: int = _bounded(256, ge=2)
    epochs: int = _bounded(200, ge=1)
    patience: int = _bounded(10, ge=1)
    ranking_weights: tuple[float, ...] = _grid((0.0, 0.1), "at least 0")
    components: tuple[int, ...] = _grid((3,))
    distributions: tuple[Literal["weibull", "log_normal"], ...] = _bounded(
        ("weibull", "log_normal"), min_length=1
    )


@dataclass(frozen=True)
class TreesConfig:
    leaves: tuple[int, ...] = _grid((4, 12))
    random_splits: tuple[bool, ...] = _bounded((False, True), min_length=1)
    learning_rate: float = _bounded(0.04, gt=0)
    rounds: int = _bounded(3_000, ge=1)


@dataclass(frozen=True)
class NotesConfig:
    chunk_tokens: int = _bounded(128, ge=8)
    chunks_at_once: int = _bounded(32, ge=1)


@dataclass(frozen=True)
class NotesPretrainConfig:
    epochs: float = _bounded(10.0, gt=0)
    corpus_tokens: int | None = _bounded(None, ge=1)
    batch_size: int = _bounded(500, ge=1)
    learning_rate: float = _bounded(1e-4, gt=0)
    warmup_share: float = _bounded(0.1, ge=0, lt=1)


@dataclass(frozen=True)
class NotesFitConfig:
    method: Literal["stack", "network", "words", "tfidf", "finetune"] = "stack"
    epochs: tuple[int, ...] = _grid((3, 4, 10))
    chunks: int = _bounded(10, ge=1)
    batch_size: int = _bounded(32, ge=1)
    learning_rate: float = _bounded(2e-5, gt=0)


@dataclass(frozen=True)
class Config:
    __pydantic_config__: ClassVar = {"allow_inf_nan": False}

    records: RecordsConfig = RecordsConfig()
    corpus: CorpusConfig = CorpusConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    labels: LabelsConfig = LabelsConfig()
    fit: FitConfig = FitConfig()
    alerts: AlertsConfig = AlertsConfig()
    probe: ProbeConfig = ProbeConfig()
    finetune: FinetuneConfig = FinetuneConfig()
    counts: CountsConfig = CountsConfig()
    cox: CoxConfig = CoxConfig()
    rsf: ForestConfig = ForestConfig()
    networks: NetworksConfig = NetworksConfig()
    trees: TreesConfig = TreesConfig()
    notes: NotesConfig = NotesConfig()
    notes_pretrain: NotesPretrainConfig = NotesPretrainConfig()
    notes_fit: NotesFitConfig = NotesFitConfig()

    def __post_init__(self) -> None:
        for name, section in vars(self).items():
            for key in fields(section):
                allowed = key.metadata.get("each")
                if allowed and not all(map(_ALLOWED[allowed], getattr(section, key.name))):
                    raise ValueError(f"{name}.{key.name} must each be {allowed}")

    def as_json(self) -> dict[str, dict[str, Any]]:
        return {
            section: {key: _plain(f"{section}.{key}", value) for key, value in values.items()}
            for section, values in asdict(self).items()
        }

    def updated(self, overrides: Overrides, source: object = "--set") -> "Config":
        """A copy with the settings `{"section.key": value}` changed, and checked."""
        from pydantic import ValidationError  # an accelerator machine may lack it

        sections = self.as_json()
        known = flatten(sections)
        for name, value in overrides.items():
            if name not in known:
                raise MotorError(f"{source}: unknown setting {name}. Nearest: {nearest(name, known)}.")
            section, key = name.split(".")
            takes_yes_no = isinstance(known[name], bool) or name in _ALSO_YES_NO
            if isinstance(value, bool) and not takes_yes_no:  # else it would count as 1
                raise MotorError(f"{source}: {name} cannot be {value}. It is not a yes/no setting.")
            value = _without_units(name, value, source)
            is_list = isinstance(known[name], list)
            sections[section][key] = [value] if is_list and isinstance(value, str | int | float) else value
        for section, key in (name.split(".") for name in _MAY_BE_AUTO):
            if sections[section][key] == "auto":  # which is its default, and no value that may be given
                del sections[section][key]
        try:
            return _validator()(sections)
        except ValidationError as error:
            first = error.errors()[0]
            if first["type"] == "value_error":
                raise MotorError(f"{source}: {first['ctx']['error']}.") from error
            name = ".".join(map(str, first["loc"][:2]))
            raise MotorError(f"{source}: {name} cannot be {first['input']!r}. {first['msg']}.") from error

    def differences(self, other: "Config", *sections: str) -> dict[str, tuple[Any, Any]]:
        """The settings, in `sections` or else anywhere, that differ: name to (ours, theirs)."""
        ours = flatten(self.as_json())
        theirs = flatten(other.as_json())
        wanted = sections or [section.name for section in fields(self)]
        return {
            name: (value, theirs[name])
            for name, value in ours.items()
            if value != theirs[name] and name.split(".")[0] in wanted
        }


def with_fixed_sections(
    settings: Config, earlier: Config, sections: Sequence[str], overrides: Overrides, source: object
) -> Config:
    """`settings` with those sections as `source` was made, whatever a preset says. To ask otherwise is an error."""
    fixed = earlier.differences(settings, *sections)
    if asked := sorted(fixed.keys() & overrides.keys()):
        raise MotorError(f"{source}: was made with {asked[0]}={fixed[asked[0]][0]}, which cannot change now.")
    return settings.updated({name: values[0] for name, values in fixed.items()})


def at_site(config: Config, overrides: Overrides | None, sections: Sequence[str] = ("records",)) -> Config:
    """For using a run or model as it is, where only how records are read may change."""
    if others := [name for name in overrides or {} if name.split(".")[0] not in sections]:
        raise MotorError(f"--set {others[0]}: only {' and '.join(sections)} settings can change here.")
    return config.updated(overrides) if overrides else config


def _without_units(name: str, value: Any, source: object) -> Any:
    """A duration such as 6h, as a number in its setting's own unit."""
    if isinstance(value, list | tuple):
        return [_without_units(name, item, source) for item in value]
    unit_days = next((days for ending, days in _DURATIONS.items() if re.search(ending, name)), None)
    if unit_days is None or not isinstance(value, str) or not re.search("[^-+.e0-9 ]", value):
        return value
    if (days := days_of(value)) is None:
        if value == "auto" and name == "labels.every":
            return None
        raise MotorError(f"{source}: {name} cannot be {value!r}. Write {EXAMPLES}.")
    if unit_days != 1:
        return round(days / unit_days, 9)
    return round(days) if name.startswith(_IN_WHOLE_DAYS) and days.name.endswith("y") else float(days)


def _plain(name: str, value: Any) -> Any:
    if name in _MAY_BE_AUTO and value == AUTO:
        return "auto"
    if isinstance(value, datetime.date):
        return value.isoformat()
    return list(value) if isinstance(value, tuple) else value


@cache
def _validator() -> Callable[[Any], Config]:
    from pydantic import TypeAdapter

    return TypeAdapter(Config).validate_python


def flatten(sections: Mapping[str, Any]) -> dict[str, Any]:
    """`{"train": {"steps": 1}}` as `{"train.steps": 1}`."""
    flat: dict[str, Any] = {}
    for section, values in sections.items():
        if isinstance(values, Mapping):
            named = {f"{section}.{key}": value for key, value in values.items()}
        else:
            named = {} if values is None else {str(section): values}
        if twice := flat.keys() & named.keys():
            raise MotorError(f"The setting {min(twice)} is given twice. Keep one.")
        flat |= named
    return flat


def stored_config(sections: Mapping[str, Any], source: object) -> Config:
    """The settings that `Config.as_json` wrote into `source`."""
    return Config().updated(flatten(sections), source)
