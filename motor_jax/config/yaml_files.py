"""YAML as people mean it: `030` is thirty, and a key is given once."""

import re
from collections.abc import Hashable
from typing import Any

import yaml

from motor_jax.limits import MOST_YAML_VALUES


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        waiting = [node]
        values = 0
        while waiting:  # an alias is walked each time that it is used
            current = waiting.pop()
            values = values + 1
            if values > MOST_YAML_VALUES:
                problem = f"with its aliases spelt out, it has over {MOST_YAML_VALUES:,} values, the limit"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
            if isinstance(current, yaml.MappingNode):
                _require_distinct_keys(current)
                waiting += [part for pair in current.value for part in pair]
            elif isinstance(current, yaml.SequenceNode):
                waiting += current.value
        return super().construct_document(node)


def _require_distinct_keys(mapping: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in mapping.value:
        if isinstance(key.value, Hashable):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)


def _whole_number(loader: _Loader, node: yaml.ScalarNode) -> int | str:
    """YAML 1.1 reads 030 in base 8, and 1:30 in base 60."""
    return int(node.value.replace("_", "")) if re.fullmatch(r"[-+]?[\d_]+", node.value) else node.value


_Loader.add_constructor("tag:yaml.org,2002:int", _whole_number)


def parse_yaml(text: str | bytes) -> Any:
    return yaml.load(text, _Loader)
