"""YAML from users, read strictly and within limits."""

from typing import Any

import yaml

from aetlab.support.errors import AetlabError

MOST_VALUES, MOST_LEVELS = 100_000, 50


class _StrictLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """YAML would let the second of two equal keys win in silence."""
        names = set()
        for key, _ in node.value:
            if str(key.value) in names:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is set twice", problem_mark=key.start_mark)
            names.add(str(key.value))
        return super().construct_mapping(node, deep)


def _check_size(text: str, where: object) -> None:
    """With aliases, a few lines can stand for billions of values."""
    total, sizes = 0, {}
    unclosed: list[tuple[str, int]] = []
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((str(event.anchor), total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            sizes[anchor] = total - before
        total += sizes.get(str(event.anchor), 1) if isinstance(event, yaml.AliasEvent) else 1
        if total > MOST_VALUES or len(unclosed) > MOST_LEVELS:
            raise AetlabError(f"{where} is past the limit of {MOST_VALUES:,} values or {MOST_LEVELS} levels.")


def parse_yaml(text: str, where: object) -> Any:
    try:
        _check_size(text, where)
        return yaml.load(text, _StrictLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise AetlabError(f"{where}, line {line}: not valid YAML ({error.problem}).") from None
    except yaml.YAMLError:
        raise AetlabError(f"{where} holds characters that are not text. Save it as UTF-8.") from None
