"""The SA-AET paper's test of multimodal LLMs (Section IV-E)."""

import re

import numpy as np

PROMPT = "Please describe this image, limited to 50 words."
REPLY_TOKENS = 80  # For local models. CLIP reads 77.
UNRELATED_TEXTS = 100
POOL = 400  # The captions that those are chosen from.
STATUSES = ("reply", "refusal", "empty", "rate limit", "time-out", "error")
# Most refusals come back as ordinary text. Only a reply's opening is read, and only in English.
_DECLINES = re.compile(
    r"\W*((i['’]m|i am) (really |very |so )?sorry|sorry\b|i apologi[sz]e|unfortunately,? i\b|as an ai\b"
    r"|i (can['’]?t|cannot|can not|won['’]t|will not|do not feel|don['’]t feel|must decline)"
    r"|(i['’]m|i am) (unable|not able|not going|afraid))",
    re.IGNORECASE,
)


def status_of(status: str, text: str) -> str:
    if status != "reply":
        return status
    if not any(character.isalnum() for character in text):
        return "empty"
    return "refusal" if _DECLINES.match(text) else "reply"


def least_related(candidates: np.ndarray, own_captions: np.ndarray) -> np.ndarray:
    """The features of the texts least like an image's captions. Any other photo's may well describe it too."""
    return candidates[np.argsort((candidates @ own_captions.T).max(1), kind="stable")[:UNRELATED_TEXTS]]


def rank_reply(image: np.ndarray, reply: np.ndarray, unrelated: np.ndarray) -> tuple[int, float]:
    """The reply's rank among unrelated texts for the clean image, and its margin over the best of them."""
    own, others = reply @ image, unrelated @ image
    return 1 + int((others >= own).sum()), float(own - others.max())
