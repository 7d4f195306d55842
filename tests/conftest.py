import os
from types import SimpleNamespace

import jax
import numpy as np
import polars as pl
import pytest

import motor_jax
from motor_jax.cli.process import reuse_freed_memory
from motor_jax.records.splits import hash_splits
from tests.builders import at, write_meds

jax.config.update("jax_num_cpu_devices", 8)
reuse_freed_memory()

# Tiny models take far longer to compile than to run. The demo's test keeps the compiler as users have it.
_QUICK_TO_COMPILE = "--xla_backend_optimization_level=1"
if jax.__version_info__ < (0, 11):  # XLA aborts on a flag that it does not know
    _QUICK_TO_COMPILE += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _QUICK_TO_COMPILE)


@pytest.fixture(scope="session", autouse=True)
def _compile_cache(tmp_path_factory):
    """Tests and their subprocesses share compiled programs, and leave the user's own cache alone."""
    folder = str(tmp_path_factory.getbasetemp().parent / "motor-jax-compiled")
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", folder)
        patch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
        yield


@pytest.fixture(scope="module")
def _unoptimised():
    """For files that compile many programs, and run each only a few times."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated") / "data"
    motor_jax.simulate(folder, subjects=1_500, seed=1)
    return folder


@pytest.fixture(scope="session")
def labels(data):
    return data / "simulation/heart_attack/labels.parquet"


@pytest.fixture(scope="session")
def corpus(data):
    motor_jax.prepare(data, data.parent / "corpus", config="tiny", withhold=["ICD10CM/I21*"])
    return data.parent / "corpus"


@pytest.fixture(scope="session")
def run(corpus):
    motor_jax.pretrain(corpus, corpus.parent / "run")
    return corpus.parent / "run"


@pytest.fixture(scope="session")
def models(data, labels, run):
    for method in ("probe", "cox"):
        motor_jax.fit(method, data, labels, data.parent / method, run=run)
    return {method: data.parent / method for method in ("probe", "cox")}


@pytest.fixture(scope="session")
def causal(tmp_path_factory):
    """Records in which one event, CAUSE, makes OUTCOME ten times as frequent, and a run on them."""
    folder, rng, rows = tmp_path_factory.mktemp("causal"), np.random.default_rng(0), []
    for subject in range(1_500):
        end, has_cause = rng.integers(100, 600), subject % 3 == 0
        rows += [(subject, None, "SMOKES", None, ["often", "=never"][subject % 2]), (subject, at(0), "VISIT")]
        rows += [
            (subject, at(int(day)), f"NOISE/{rng.integers(4)}")
            for day in rng.choice(np.arange(1, 20), 3, False)
        ]
        rows += [(subject, at(int(rng.integers(1, 20)), 9), "CAUSE")] * has_cause + [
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
    labels = pl.DataFrame(
        motor_jax.label(data, folder / "labels.parquet", codes="OUTCOME", overrides=at_check)
    )
    return SimpleNamespace(data=data, run=folder / "run", labels=labels)
