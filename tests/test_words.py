import pytest
import torch

import aetlab
from aetlab.attacks.budget import caption_fits
from aetlab.attacks.retrieval import substitutes
from aetlab.attacks.retrieval.words import swap_words


@pytest.fixture
def bert():
    return aetlab.load_model("tiny-bert")


@pytest.mark.parametrize("sep", [True, False])
@pytest.mark.parametrize(("mode", "position"), [("aligned", 3), ("released", 2)])
def test_substitutes_come_from_the_documented_position(bert, mode, position, sep):
    tokenizer, caption = bert.module.tokenizer, "a red cat on a table"
    ids = tokenizer(caption, return_tensors="pt")["input_ids"][:, : None if sep else -1]
    top = tokenizer.convert_ids_to_tokens(bert.module.network(ids).logits[0, position].topk(10).indices)
    offered = substitutes.offer(
        bert, (caption, "a much longer caption that needs the first to be padded"), mode, sep, 77
    )[0]
    assert set(offered) == {1, 2, 5}
    usable = [word for word in top if word != "cat" and "##" not in word and word not in substitutes.stop_words()]
    assert offered[2] == [word for word in usable if mode == "released" or (word.isalpha() and len(word) > 1)]


def test_only_released_offers_several_words_or_non_words(bert):
    places = [[("red", 5.0), ("##x", 4.0), ("cat", 0.1)], [("##s", 5.0), ("cup", 4.0)]]
    assert substitutes.candidates(bert, "word", places, "released") == ["reds", "red cup", "cats", "cat cup"]
    assert substitutes.candidates(bert, "word", places, "aligned") == ["red"]


def test_the_walk_stops_at_the_first_word_that_helps(bert):
    """`table` matters most but no substitute for it helps, so `cat` is replaced and `red` is kept."""
    caption = "a red cat on a table"
    worst = substitutes.offer(bert, (caption,), "aligned", True, 77)[0][2][-1]

    def encode(captions):
        words = [each.split() for each in captions]
        return torch.tensor(
            [[3.0 * (w[5] == "table"), 2.0 * (w[2] == "cat"), w[1] == "red", w[2] == worst] for w in words]
        )

    def score(variants, original, image):
        return 5 * variants[:, 3] - 10 * variants[:, 2]

    swapped = swap_words(aetlab.load_model("tiny-clip"), encode, [[caption]], score, bert, "aligned", True)
    assert swapped == [[f"a red {worst} on a table"]]


@pytest.mark.parametrize("mode", ["aligned", "released"])
@pytest.mark.parametrize("source", ["tiny-clip", "tiny-albef"])
def test_awkward_captions(bert, source, mode):
    model = aetlab.load_model(source)
    kept = ["on the of it", "一只猫坐在桌子上", "\u200b"]
    captions = [*kept, "cat", "ein kätzchen läuft", "zzzzzzzzzzzzzzzzzz " * 29 + "cat", "[cls] [unk] <b>cat</b> 🐈"]
    (swapped,) = swap_words(model, model.encode_text, [captions], lambda v, o, _: -(v @ o), bert, mode, True)
    assert swapped[:3] == kept
    assert swapped[3] != "cat"
    assert all(caption_fits(old, new, mode) for old, new in zip(captions, swapped, strict=True))
