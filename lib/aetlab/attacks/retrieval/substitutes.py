"""The words that a masked language model offers in place of a caption's own."""

import functools
import itertools
import re
from collections.abc import Sequence

import torch

from aetlab.models.memory import in_parts
from aetlab.models.model import Model

CANDIDATES = 10
LEAST_LOGIT = 0.3
PER_PIECE, COMBINATIONS = 4, 24
Prediction = list[tuple[str, float]]  # The top tokens at one position, with their logits.

# scikit-learn's list is made for search, and holds numbers, nouns and verbs that matter in a caption.
_NOT_STOP_WORDS = """two three four five six eight nine ten eleven twelve fifteen twenty forty fifty sixty third
    few many much several each every less last bottom front side top part bill fire mill name system detail
    amount interest full thick thin serious sincere someone be become becomes becoming became call cry describe
    do done fill find found get give go had has have keep made move put see seem seems show take will always
    often still together very well own so further"""
_MORE_STOP_WORDS = "just theirs unless used won don didn doesn isn wasn ll ve b d o s t y"
_PUNCTUATION = '!"%&()*+,-./:;<=>?@^|·～'
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


@functools.cache
def stop_words() -> frozenset[str]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return ENGLISH_STOP_WORDS - set(_NOT_STOP_WORDS.split()) | {*_MORE_STOP_WORDS.split(), *_PUNCTUATION}


def is_swappable(word: str) -> bool:
    """In a script without spaces, what looks like one word is the whole caption."""
    return word not in stop_words() and not _UNSPACED_SCRIPT.search(word)


@functools.lru_cache(maxsize=2)
def _whole_words(masked_lm: Model) -> frozenset[str]:
    return frozenset(word for word in masked_lm.module.tokenizer.get_vocab() if word.isalpha() and len(word) > 1)


@torch.no_grad()
def predictions(
    masked_lm: Model, rows: Sequence[list[int]], sep_token: bool, masks_only: bool = False
) -> list[list[Prediction]]:
    """For each row of token ids, the top tokens and their logits at [CLS] and every position after it, or at [MASK]."""
    tokenizer, network = masked_lm.module.tokenizer, masked_lm.module.network
    ending = [tokenizer.sep_token_id] if sep_token else []
    ids = [torch.tensor([tokenizer.cls_token_id, *row, *ending]) for row in rows]

    def predict(part: list[torch.Tensor]) -> list[list[Prediction]]:
        padded = torch.nn.utils.rnn.pad_sequence(part, batch_first=True)
        present = torch.arange(padded.shape[1]) < torch.tensor([len(row) for row in part])[:, None]
        wanted = present & (padded == tokenizer.mask_token_id) if masks_only else present
        # The layer onto the vocabulary is a fifth of the work, and is given only the positions that are read.
        head = network.get_output_embeddings()
        with masked_lm.fast(), head.register_forward_pre_hook(lambda _, given: given[0][wanted]):
            logits = network(input_ids=padded.to(masked_lm.device), attention_mask=present.to(masked_lm.device)).logits
        top = logits.topk(CANDIDATES)
        named = map(tokenizer.convert_ids_to_tokens, top.indices.tolist())
        places = (list(zip(*place, strict=True)) for place in zip(named, top.values.tolist(), strict=True))
        return [list(itertools.islice(places, count)) for count in wanted.sum(1).tolist()]

    order = sorted(range(len(ids)), key=lambda row: len(ids[row]))  # So that little of a pass is padding.
    result = in_parts(predict, [ids[row] for row in order], 20 if masked_lm.device.type == "cpu" else 256)
    return [found for _, found in sorted(zip(order, result, strict=True))]


def _room(max_tokens: int, sep_token: bool) -> int:
    return max_tokens - 2 if sep_token else max_tokens - 1


def _pieces(masked_lm: Model, words: list[str]) -> list[list[int]]:
    return masked_lm.module.tokenizer(words, add_special_tokens=False)["input_ids"]


def offer_masked(
    masked_lm: Model, places: Sequence[tuple[str, int]], sep_token: bool, max_tokens: int
) -> list[list[str]]:
    """For each caption and place, the substitutes from a pass in which that word is hidden."""
    rows = []
    for caption, index in places:
        pieces = _pieces(masked_lm, caption.split())
        pieces[index] = [masked_lm.module.tokenizer.mask_token_id]
        rows.append(list(itertools.chain(*pieces))[: _room(max_tokens, sep_token)])
    found = zip(places, predictions(masked_lm, rows, sep_token, masks_only=True), strict=True)
    return [candidates(masked_lm, caption.split()[index], masks[:1], "masked") for (caption, index), masks in found]


@functools.lru_cache(maxsize=4)  # A batch asks again after its image attack.
def offer(
    masked_lm: Model, captions: tuple[str, ...], substitutes: str, sep_token: bool, max_tokens: int
) -> list[dict[int, list[str]]]:
    """For each caption, the substitutes for each word that has any, from one pass over the unmasked caption."""
    pieces = [_pieces(masked_lm, caption.split()) for caption in captions]
    rows = [list(itertools.chain(*words))[: _room(max_tokens, sep_token)] for words in pieces]
    offers = []
    for caption, words, places in zip(captions, pieces, predictions(masked_lm, rows, sep_token), strict=True):
        # The released code forgets [CLS], so it reads each prediction one place early.
        start, offered = 1 if substitutes == "aligned" else 0, {}
        for index, (word, its_pieces) in enumerate(zip(caption.split(), words, strict=True)):
            if is_swappable(word) and its_pieces and start <= max_tokens - 2:
                its_places = places[start : start + len(its_pieces)]
                offered[index] = candidates(masked_lm, word, its_places, substitutes)
            start += len(its_pieces)
        offers.append({index: found for index, found in offered.items() if found})
    return offers


def candidates(masked_lm: Model, word: str, places: Sequence[Prediction], substitutes: str) -> list[str]:
    likely = [token for place in places[:1] for token, logit in place if logit >= LEAST_LOGIT]
    found = likely
    if len(places) > 1:
        choices = itertools.product(*([token for token, _ in place[:PER_PIECE]] for place in places[:12]))
        found = [" ".join(choice).replace(" ##", "") for choice in itertools.islice(choices, COMBINATIONS)]
    if substitutes == "aligned":
        found = found + likely
    found = [each for each in found if each != word and "##" not in each]
    found = [each for each in dict.fromkeys(found) if each not in stop_words()]
    if substitutes == "released":
        return found
    # Pieces seldom join into a real word, so the first piece's whole words were added above.
    return [each for each in found if each in _whole_words(masked_lm)][:CANDIDATES]
