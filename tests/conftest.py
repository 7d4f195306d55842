import gc
import os
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import polars as pl
import pytest
from filelock import FileLock

import motor_jax
from motor_jax.parallel.memory import reuse_freed_memory
from motor_jax.records.splits import hash_splits
from tests.builders import at, write_meds

# Tiny models take far longer to compile than to run. The tests of an install keep the compiler as users have it.
_QUICK_TO_COMPILE = "--xla_backend_optimization_level=1 --xla_cpu_parallel_codegen_split_count=1"
_QUICK_TO_COMPILE += " --xla_cpu_multi_thread_eigen=false"
if jax.__version_info__ < (0, 11):  # XLA aborts on a flag that it does not know
    _QUICK_TO_COMPILE += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _QUICK_TO_COMPILE)

# Workers, their subprocesses and later runs share compiled programs, apart from the user's own cache.
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "motor-jax-tests"
for name, value in {
    "jax_num_cpu_devices": 8,
    "jax_disable_most_optimizations": True,
    "jax_traceback_in_locations_limit": 0,
    "jax_compilation_cache_dir": str(_CACHE),
    "jax_persistent_cache_min_compile_time_secs": 0.05,
}.items():
    jax.config.update(name, value)
    os.environ[name.upper()] = str(value)
reuse_freed_memory()
gc.set_threshold(50_000, 20, 50)  # tracing makes many objects, and each full collection walks all of JAX's


def pytest_collection_modifyitems(items):
    """The slowest folders come first, so that the workers end together."""
    slowest = ("studies", "training", "methods", "pretraining", "inference", "notes")
    items.sort(key=lambda item: item.path.parent.name not in slowest)


@pytest.fixture(autouse=True, scope="session")
def _figures_in_svg_alone():
    """Each further format doubles the time of a report. The tutorial's test has them all."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("motor_jax.io.pages.figures.FOR_PRINT", {})
        yield


@contextmanager
def optimising(on):
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", not on)
    try:
        yield
    finally:
        jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture(scope="module")
def _optimised():
    """For files that run a few programs many times."""
    with optimising(True):
        yield


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Gives the folder of a name, which the first worker to ask fills with `make(folder)` for them all."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def folder_of(name, make):
        with FileLock(root / f"{name}.lock"), optimising(False):
            if not (root / f"{name}.done").exists():
                make(root / name)
                (root / f"{name}.done").touch()
        return root / name

    return folder_of


@pytest.fixture(scope="session")
def data(made_once):
    return made_once("data", lambda folder: motor_jax.simulate(folder, subjects=1_500, seed=1))


@pytest.fixture(scope="session")
def labels(made_once, data):
    """One row for each subject, which keeps fits quick."""

    def write(folder):
        motor_jax.label(
            data, folder / "labels.parquet", task="heart_attack", overrides={"labels.at": "random_visit"}
        )

    return made_once("labels", write) / "labels.parquet"


@pytest.fixture(scope="session")
def corpus(made_once, data):
    return made_once("corpus", partial(motor_jax.prepare, data, config="tiny", withhold=["ICD10CM/I21*"]))


@pytest.fixture(scope="session")
def run(made_once, corpus):
    return made_once("run", partial(motor_jax.pretrain, corpus))


@pytest.fixture(scope="session")
def models(made_once, data, labels, run):
    methods = ("probe", "cox")
    return {name: made_once(name, partial(motor_jax.fit, name, data, labels, run=run)) for name in methods}


@pytest.fixture(scope="session")
def causal(made_once):
    """Records in which one event, CAUSE, makes OUTCOME ten times as frequent, and a run on them."""
    folder = made_once("causal", write_causal)
    return SimpleNamespace(
        data=folder / "data", run=folder / "run", labels=pl.read_parquet(folder / "labels.parquet")
    )


def write_causal(folder):
    rng = np.random.default_rng(0)
    rows = []
    for subject in range(1_500):
        end = rng.integers(100, 600)
        has_cause = subject % 3 == 0
        rows += [(subject, None, "SMOKES", None, ["often", "=never"][subject % 2]), (subject, at(0), "VISIT")]
        rows += [
            (subject, at(int(day)), f"NOISE/{rng.integers(4)}")
            for day in rng.choice(np.arange(1, 20), 3, False)
        ]
        rows += ([(subject, at(int(rng.integers(1, 20)), 9), "CAUSE")] if has_cause else []) + [
            (subject, at(20), "CHECK")
        ]
        days = 20 + np.cumsum(rng.exponential(150 if has_cause else 1_500, 12))
        rows += [(subject, at(int(day) + 1), "OUTCOME") for day in days[days < end - 1]]
        rows += [
            (subject, at(int(end)), code)
            for code in ["OBSERVATION_END", "MEDS_DEATH"][: 1 + (subject % 5 == 1)]
        ]
    splits = dict(hash_splits(range(1_500)).rows())
    data = write_meds(folder / "data", rows, splits=splits)
    described = {"code": ["CAUSE", "OUTCOME"], "description": ["<b>The cause</b>", "The outcome itself"]}
    pl.DataFrame(described).write_parquet(data / "metadata/codes.parquet")
    settings = {"corpus.death_task": True, "corpus.wait_share": 0, "train.steps": 240}
    motor_jax.prepare(data, folder / "corpus", config="tiny", overrides=settings)
    motor_jax.pretrain(folder / "corpus", folder / "run")
    at_check = {"labels.at": "code", "labels.at_codes": "CHECK", "labels.min_history_days": 0}
    motor_jax.label(data, folder / "labels.parquet", codes="OUTCOME", overrides=at_check)
