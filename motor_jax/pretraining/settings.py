"""The settings of a run that is started, resumed or continued."""

from pathlib import Path
from typing import Any

from motor_jax.config import sizes
from motor_jax.config.loading import load_config
from motor_jax.config.origin import Origin
from motor_jax.config.schema import Config, Overrides, stored_config, with_fixed_sections
from motor_jax.corpus.folder import Corpus
from motor_jax.io.outputs import PathLike, read_manifest
from motor_jax.messages import MotorError, log
from motor_jax.runs.run import Run

_CORPUS_SECTIONS = ("records", "corpus")
_PACKS = "train.packs_per_step"

# These say how a step is computed or watched, not what it is, so a resumed run may change them.
_FREE_ON_RESUME = {
    f"train.{key}"
    for key in (
        "checkpoint_every",
        "checkpoint_minutes",
        "likelihood",
        "attention",
        "precision",
        "rematerialise",
        "shard_parameters",
        "tensorboard",
    )
}
MAY_RISE_ON_RESUME = {"train.steps", "train.patience"}


def run_settings(
    source: Corpus,
    corpus: Path,
    resumed: Path | None,
    earlier: Run | None,
    config: PathLike | None,
    overrides: Overrides,
    devices: int = 1,
) -> tuple[Config, Origin]:
    """They default to the corpus's, or to those of the run that is `resumed`. A new run's step fills the `devices`."""
    default = source.config
    origin = Origin(**source.manifest["origin"])
    if resumed is not None:
        manifest = read_manifest(resumed, "run")
        default = stored_config(manifest["config"], resumed)
        origin = Origin(**manifest["origin"])
        if manifest["corpus_hash"] != source.manifest["content_hash"]:
            raise MotorError(
                f"{resumed}: was started on another corpus than {corpus} ({_corpus_difference(manifest, source)}). "
                "Give the corpus it was started on, or pass --overwrite to start anew."
            )
    settings = load_config(config, overrides, default)
    if _PACKS not in Origin().then(config, overrides, settings).changes:
        if resumed is not None:
            settings = settings.updated({_PACKS: default.train.packs_per_step})
        elif _PACKS not in origin.changes:
            settings = sizes.for_devices(settings, devices)
    origin = origin.then(config, overrides, settings)
    settings = sizes.with_sizes_of(settings, source.config, "corpus")
    settings = sizes.for_records(settings, source.train.tokens.lengths)
    if earlier is not None:
        settings = _continuing(earlier, settings, overrides)
    fixed = source.config.differences(settings, *_CORPUS_SECTIONS)
    if asked := {name: values for name, values in fixed.items() if name in overrides}:
        raise MotorError(f"{corpus}: was prepared with {_spell(asked)}. Set that in `motor prepare`.")
    if fixed:
        log.warning(f"{corpus} keeps what it was prepared with: {_spell(fixed)}.")
        settings = settings.updated({name: values[0] for name, values in fixed.items()})
    changed = {
        name: (was, now)
        for name, (was, now) in default.differences(settings, "model", "train").items()
        if resumed is not None and name not in _FREE_ON_RESUME and not _is_longer(name, was, now, overrides)
    }
    if changed:
        raise MotorError(
            f"{resumed}: was started with {_spell(changed)}. Resume it with its own settings, or pass "
            "--overwrite to start anew. Only train.steps and train.patience can be raised, with --set."
        )
    return settings, origin


def _is_longer(name: str, was: Any, now: Any, overrides: Overrides) -> bool:
    return name in MAY_RISE_ON_RESUME and name in overrides and now > was


def _corpus_difference(manifest: dict[str, Any], source: Corpus) -> str:
    if changed := stored_config(manifest["config"], Path()).differences(source.config, *_CORPUS_SECTIONS):
        return f"one with {_spell(changed)}"
    if manifest["withhold"] != source.manifest["withhold"]:
        return f"one that withheld {', '.join(manifest['withhold']) or 'nothing'}"
    if manifest["until"] != source.manifest["until"]:
        return f"one with --until {manifest['until']}" if manifest["until"] else "one with no --until"
    return "one of other events or splits"


def _spell(differences: dict[str, tuple[Any, Any]]) -> str:
    return "; ".join(f"{name}={was}, not {now}" for name, (was, now) in differences.items())


def _continuing(earlier: Run, settings: Config, overrides: Overrides) -> Config:
    if settings.train.objective != earlier.config.train.objective:
        raise MotorError(f"{earlier.path}: has train.objective={earlier.config.train.objective}. Keep that.")
    return with_fixed_sections(settings, earlier.config, ["model"], overrides, earlier.path)
