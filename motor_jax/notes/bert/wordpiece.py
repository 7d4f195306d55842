"""From text to the numbers of a WordPiece vocabulary."""

import json
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from motor_jax.messages import MotorError
from motor_jax.ragged import Ragged, offsets_of

FILES = _WORDS, _WHOLE, _OPTIONS = "vocab.txt", "tokenizer.json", "tokenizer_config.json"

_DEFAULTS: dict[str, Any] = {"strip_accents": None, "tokenize_chinese_chars": True}
_CASED_SHARE = 0.01
_SPECIAL = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")


class WordPiece:
    """A note that spells out a special token, such as [SEP], gets the tokens of its letters."""

    def __init__(self, words: Sequence[str], options: dict[str, Any]) -> None:
        self.words = list(words)
        defaults = _DEFAULTS | {"do_lower_case": not _is_cased(words)}
        self._options = {key: options.get(key, default) for key, default in defaults.items()}
        numbers = {word: number for number, word in enumerate(words)}
        special = [numbers[word] for word in _SPECIAL]
        self.pad, self.unknown, self.first, self.separator, self.mask = special
        self.ordinary = np.setdiff1d(np.arange(len(words)), special)
        tokenizer = Tokenizer(models.WordPiece(numbers, unk_token="[UNK]", max_input_chars_per_word=100))
        tokenizer.normalizer = normalizers.BertNormalizer(
            lowercase=self._options["do_lower_case"],
            strip_accents=self._options["strip_accents"],
            handle_chinese_chars=self._options["tokenize_chinese_chars"],
        )
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        # From tokenizers 1.0 it must be compiled. `transformers` may hold a user to an earlier version.
        self._tokenizer: Any = getattr(tokenizer, "compile", lambda: tokenizer)()

    @classmethod
    def load(cls, folder: Path) -> Self:
        if (folder / _WORDS).exists():
            words = (folder / _WORDS).read_text("utf-8").removesuffix("\n").split("\n")
        elif (folder / _WHOLE).exists():
            numbers = json.loads((folder / _WHOLE).read_bytes())["model"]["vocab"]
            words = sorted(numbers, key=numbers.get)
        else:
            raise MotorError(f"{folder}: has no {_WORDS} or {_WHOLE}. Copy the whole model.")
        if lacking := [word for word in _SPECIAL if word not in words]:
            raise MotorError(
                f"{folder}: its vocabulary lacks {lacking[0]}. Give a BERT, with its own {_WORDS}."
            )
        options = json.loads((folder / _OPTIONS).read_bytes()) if (folder / _OPTIONS).exists() else {}
        return cls(words, options)

    def save(self, folder: Path, longest: int) -> None:
        (folder / _WORDS).write_text("".join(f"{word}\n" for word in self.words), "utf-8")
        options = self._options | {"tokenizer_class": "BertTokenizer", "model_max_length": longest}
        (folder / _OPTIONS).write_text(json.dumps(options, indent=2) + "\n", "utf-8")

    def __call__(self, texts: Sequence[str]) -> Ragged:
        ids = [text.ids for text in self._tokenizer.encode_batch(list(texts), add_special_tokens=False)]
        return Ragged(offsets_of(np.fromiter(map(len, ids), int)), np.fromiter(chain(*ids), np.int32))


def _is_cased(words: Sequence[str]) -> bool:
    """Some uncased vocabularies hold a few stray capitals, and all hold special tokens such as [CLS]."""
    capitalised = sum(word != word.lower() and not word.startswith("[") for word in words)
    return capitalised > _CASED_SHARE * len(words)
