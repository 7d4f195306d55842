"""Our BERT against the one in `transformers`: tokens, hidden states, both heads, and what we export.

    pip install torch transformers
    python -m eval.bert_reference google/bert_uncased_L-2_H-128_A-2 google-bert/bert-base-uncased

It fails if tokens differ, or hidden states by more than 1e-4.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import transformers
from flax import nnx

from motor_jax.io.pages.grids import Cell, as_markdown
from motor_jax.kernels.compute import Compute
from motor_jax.notes.bert.folder import StoredBert
from motor_jax.notes.bert.network import Classifier, Pretrainer, Text
from motor_jax.training.step import parameters_of, with_parameters

TOLERANCE = 1e-4
PAIRS = (
    ("Chest pain since 03:15, radiating to the jaw.", "Troponin was 0.42 ng/mL; aspirin 325 mg given."),
    ("Ménière's disease, naïve to β-blockers. 头痛", "No\tfever.\x00 " + "a" * 101),
    ("The lungs are clear. " * 16, "There is no pneumothorax or hepatosplenomegaly."),
)


@torch.no_grad()
def differences(name: str) -> dict[str, float]:
    """The largest of each kind, over the tokens that are not padding."""
    stored = StoredBert.open(name)
    compute = Compute()
    inputs = _inputs(name)
    is_token = inputs["attention_mask"].numpy() == 1
    lengths = is_token.sum(1)
    text = Text(inputs["input_ids"].numpy(), lengths - inputs["token_type_ids"].numpy().sum(1), lengths)
    words = stored.wordpiece
    ours = []
    for pair in map(words, PAIRS):
        ours += [words.first, *pair[0], words.separator, *pair[1], words.separator]
    found = {"tokens": float(ours != text.ids[is_token].tolist())}

    def loaded(build: Any, new: tuple[str, ...] = ()) -> Any:
        model = build()
        return with_parameters(model, parameters_of(model) | stored.weights_for(build, new))

    def apart(one: Any, other: Any) -> float:
        return float(np.abs(np.asarray(one) - np.asarray(other)).max())

    pretrainer = loaded(lambda: Pretrainer(stored.shape, nnx.Rngs(0)))
    theirs = transformers.BertModel.from_pretrained(name)(**inputs).last_hidden_state
    found["hidden states"] = apart(pretrainer.bert(text, compute)[is_token], theirs.numpy()[is_token])

    with TemporaryDirectory() as folder:
        stored.export(parameters_of(pretrainer), Path(folder))
        theirs = _whole(transformers.AutoModelForPreTraining, folder)(**_inputs(folder))
        logits, follows = pretrainer(text, np.tile(np.arange(1, 9), (len(PAIRS), 1)), compute)
        found["exported: word logits"] = apart(logits, theirs.prediction_logits[:, 1:9])
        found["exported: next-sentence logits"] = apart(follows, theirs.seq_relationship_logits)

        classifier = loaded(lambda: Classifier(stored.shape, 2, nnx.Rngs(0)), ("classifier",))
        stored.export(parameters_of(classifier), Path(folder), ["one", "two"])
        theirs = _whole(transformers.AutoModelForSequenceClassification, folder)(**_inputs(folder))
        found["exported: label logits"] = apart(classifier(text, compute), theirs.logits)
    return found


def _inputs(source: str) -> Any:
    first, second = map(list, zip(*PAIRS, strict=True))
    return transformers.AutoTokenizer.from_pretrained(source)(
        first, second, padding=True, return_tensors="pt"
    )


def _whole(kind: Any, folder: str) -> Any:
    model, problems = kind.from_pretrained(folder, output_loading_info=True)
    if any(problems.values()):
        sys.exit(f"error: transformers did not load the export whole: {problems}")
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="+", metavar="FOLDER|OWNER/NAME")
    found = {name: differences(name) for name in parser.parse_args().models}
    rows = [
        [kind, *(f"{errors[kind]:.1e}" for errors in found.values())] for kind in next(iter(found.values()))
    ]
    print(as_markdown([list(map(Cell, row)) for row in [["Largest difference", *found], *rows]]))
    sys.exit(any(errors["tokens"] or not errors["hidden states"] <= TOLERANCE for errors in found.values()))
