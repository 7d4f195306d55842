import json

import jax
import numpy as np
import pytest
from flax import nnx, serialization, traverse_util
from safetensors.numpy import load_file

from motor_jax import MotorError
from motor_jax.kernels.compute import Compute
from motor_jax.notes.bert.folder import StoredBert
from motor_jax.notes.bert.network import Classifier, Pretrainer, Text
from motor_jax.notes.bert.sentences import encode_sentences
from motor_jax.training.step import abstract_model, with_parameters
from tests.notes.berts import WORDS, weights, write_bert

TEXT = Text(
    np.array([[2, 9, 10, 3, 11, 12, 3, 0], [2, 13, 4, 15, 16, 17, 5, 3]]), np.array([4, 8]), np.array([7, 8])
)
PLACES = np.array([[1, 5], [2, 6]])


def pretrainer_of(stored):
    def build():
        return Pretrainer(stored.shape, nnx.Rngs(0))

    return with_parameters(abstract_model(build), stored.weights_for(build))


def read(folder):
    stored = StoredBert.open(folder)
    return stored.weights_for(lambda: Pretrainer(stored.shape, nnx.Rngs(0)))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return pretrainer_of(StoredBert.open(write_bert(tmp_path_factory.mktemp("bert") / "bert", weights(0.5))))


@jax.jit
def states_of(model, text, at=None, key=None):
    return model.bert(text, Compute(), key, at)


def test_states_and_logits_are_those_that_transformers_gave(model):
    words, follows = jax.jit(lambda own: own(TEXT, PLACES, Compute()))(model)
    np.testing.assert_allclose(
        states_of(model, TEXT)[:, 5, :3],
        [[-1.38016, 0.62062, -0.81469], [-1.37439, 0.85066, -0.41878]],
        atol=1e-4,
    )
    np.testing.assert_allclose(
        words[:, 1, :3], [[-4.9341, -0.12166, 0.15291], [-3.38557, 0.49899, -1.44674]], atol=1e-4
    )
    np.testing.assert_allclose(follows, [[3.46641, 3.4149], [2.533, 1.46968]], atol=1e-4)


def test_a_published_bert_gives_the_tokens_and_states_that_transformers_gave():
    try:
        stored = StoredBert.open("google/bert_uncased_L-2_H-128_A-2")
    except MotorError as error:
        if "could not be downloaded" not in str(error):
            raise
        pytest.skip("the model hub is out of reach")
    words = stored.wordpiece
    ids = np.array([[words.first, *words(["No PNEUMOTHORAX; naïve."])[0], words.separator]])
    assert ids[0].tolist() == [101, 2053, 1052, 2638, 2819, 29288, 2527, 2595, 1025, 15743, 1012, 102]
    states = states_of(pretrainer_of(stored), Text(ids, np.array([ids.size]), np.array([ids.size])))
    np.testing.assert_allclose(
        states[0, [0, -1], :3], [[-0.3775, -0.04051, -3.04659], [-1.2559, 0.31126, 0.05746]], atol=1e-4
    )


def test_states_at_a_few_places_are_those_of_the_whole_last_layer(model):
    whole = np.take_along_axis(np.asarray(states_of(model, TEXT)), PLACES[..., None], 1)
    np.testing.assert_allclose(states_of(model, TEXT, PLACES), whole, atol=1e-5)


def test_padding_changes_nothing_and_dropout_needs_a_key(model):
    plain = states_of(model, TEXT)
    other = TEXT.ids.copy()
    other[0, -1] = 20
    np.testing.assert_array_equal(states_of(model, TEXT._replace(ids=other))[0, :-1], plain[0, :-1])
    assert np.abs(states_of(model, TEXT, key=jax.random.key(0)) - plain).max() > 0.1


def test_an_export_has_the_names_and_weights_that_were_read(tmp_path):
    stored = StoredBert.open(write_bert(tmp_path / "bert"))
    stored.export(read(stored.folder), tmp_path)
    np.testing.assert_equal(load_file(tmp_path / "model.safetensors"), weights())
    again = StoredBert.open(tmp_path)
    assert (again.shape, again.wordpiece.words) == (stored.shape, WORDS)


def test_old_names_half_precision_and_the_flax_file_load_alike(tmp_path):
    clean = read(write_bert(tmp_path / "clean"))
    old = {
        name.replace("Norm.weight", "Norm.gamma")
        .replace("Norm.bias", "Norm.beta")
        .removeprefix("bert."): values
        for name, values in weights().items()
    }
    np.testing.assert_equal(read(write_bert(tmp_path / "old", old)), clean)

    for kind in (np.float16, jax.numpy.bfloat16):
        halves = {name: values.astype(kind) for name, values in weights().items()}
        expected = {name: values.astype(kind).astype(np.float32) for name, values in clean.items()}
        np.testing.assert_equal(read(write_bert(tmp_path / kind.__name__, halves)), expected)

    flat = {}
    for name, values in weights().items():
        kind = "scale" if "Norm" in name else "embedding" if "_embeddings" in name else "kernel"
        flat[name.replace(".weight", f".{kind}")] = values.T if kind == "kernel" else values
    (tmp_path / "old/model.safetensors").unlink()
    tree = traverse_util.unflatten_dict(flat, sep=".")
    (tmp_path / "old/flax_model.msgpack").write_bytes(serialization.msgpack_serialize(tree))
    np.testing.assert_equal(read(tmp_path / "old"), clean)


def test_a_missing_head_starts_at_random_but_a_missing_layer_is_refused(tmp_path, caplog):
    caplog.set_level("INFO", "motor_jax")
    body = {name: values for name, values in weights().items() if not name.startswith("cls.")}
    assert all(name.startswith("bert.") for name in read(write_bert(tmp_path / "body", body)))
    assert "start at random" in caplog.text
    stored = StoredBert.open(write_bert(tmp_path / "deeper", num_hidden_layers=3))
    with pytest.raises(MotorError, match=r"has no bert\.encoder\.layer\.2"):
        stored.weights_for(lambda: Classifier(stored.shape, 1, nnx.Rngs(0)), ["classifier"])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", '{"model_type": "roberta"}', "has model_type roberta"),
        ("config.json", "{", "It must be a whole BERT"),
        ("config.json", '{"vocab_size": 9}', "more words than embeddings"),
        ("vocab.txt", None, "has no vocab.txt"),
        ("vocab.txt", "a\nb\n", r"lacks \[PAD\]"),
        ("model.safetensors", None, "has no model.safetensors"),
        ("model.safetensors", "version https://git-lfs", "Copy or download it again"),
    ],
)
def test_a_damaged_folder_gets_a_message(tmp_path, name, content, message):
    path = write_bert(tmp_path / "bert") / name
    path.unlink() if content is None else path.write_text(content)
    with pytest.raises(MotorError, match=message):
        read(path.parent)


def test_a_mistyped_folder_is_not_sent_to_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    for name in ("bert", "runs/bert", "/no/bert", tmp_path / "a/b"):
        with pytest.raises(MotorError, match="no such folder"):
            StoredBert.open(name)


def test_tokens_follow_the_stored_case_and_a_spelt_separator_is_text(tmp_path):
    def tokens(text):
        return [WORDS[number] for number in StoredBert.open(folder).wordpiece([text])[0]]

    folder = write_bert(tmp_path / "bert")
    expected = ["cough", "##ing", "[", "sep", "]", "rash", "[UNK]"]
    assert tokens("Coughing [SEP] rásh zzz") == expected
    (folder / "vocab.txt").unlink()
    (folder / "tokenizer.json").write_text(
        json.dumps({"model": {"vocab": {w: n for n, w in enumerate(WORDS)}}})
    )
    assert tokens("Coughing [SEP] rásh zzz") == expected
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    assert tokens("Rash rash") == ["[UNK]", "rash"]


def test_a_sentence_is_the_mean_of_its_states_whatever_it_is_batched_with(model, tmp_path):
    folder = write_bert(tmp_path / "bert", weights(0.5))
    texts = ["cough", "w1 " * 20, "rash w2 coughing", "w3 " * 99]
    words = StoredBert.open(folder).wordpiece
    for text, vector in zip(texts[:3:2], encode_sentences(folder, texts)[:3:2], strict=True):
        ids = np.array([[words.first, *words([text])[0], words.separator]])
        mean = states_of(model, Text(ids, np.array([99]), np.array([ids.size])))[0].mean(axis=0)
        np.testing.assert_allclose(vector, mean / np.linalg.norm(mean), atol=1e-5)
