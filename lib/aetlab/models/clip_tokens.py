"""CLIP's tokens, found once for each distinct word. Its tokenizer takes longer than a GPU takes to encode them."""

import functools
import re
from typing import Any

from open_clip.tokenizer import SimpleTokenizer

WORDS_REMEMBERED = 100_000
_PLAIN = re.compile("[ -%'-~]*")  # Printable ASCII without "&". The repair of other text may reach across a space.


@functools.lru_cache(WORDS_REMEMBERED)
def _word_tokens(tokenizer: Any, word: str) -> list[int]:
    return tokenizer.encode(word)


def pooled_tokens(tokenizer: Any, caption: str) -> list[int]:
    """Up to the largest, whose state CLIP reads."""
    if type(tokenizer) is SimpleTokenizer and tokenizer.reduction_fn is None and _PLAIN.fullmatch(caption):
        inner = [token for word in caption.split() for token in _word_tokens(tokenizer, word)]
        row = [tokenizer.sot_token_id, *inner[: tokenizer.context_length - 2], tokenizer.eot_token_id]
    else:
        row = tokenizer([caption])[0].tolist()
    return row[: row.index(max(row)) + 1]
