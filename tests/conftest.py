import jax
import pytest

import motor_jax

jax.config.update("jax_num_cpu_devices", 8)


@pytest.fixture(scope="session", autouse=True)
def _compile_cache(tmp_path_factory):
    """Tests and their subprocesses share compiled programs, and leave the user's own cache alone."""
    folder = str(tmp_path_factory.getbasetemp().parent / "motor-jax-compiled")
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", folder)
        yield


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
