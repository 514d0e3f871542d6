"""Where a classifier ranks the true class."""

import numpy as np
from scipy.special import logsumexp

ZERO_SHOT_SCALE = 100  # CLIP's temperature, used for every dual encoder.


def zero_shot_prompts() -> list[str]:
    """One for each ImageNet class."""
    from open_clip import IMAGENET_CLASSNAMES

    return [f"a photo of a {name}." for name in IMAGENET_CLASSNAMES]


def judge(logits: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Rank of the true class (ties count against it), cross-entropy and predicted class of each image."""
    logits = logits.astype(np.float64)
    own = logits[np.arange(len(labels)), labels]
    return {"rank": (logits >= own[:, None]).sum(1), "loss": logsumexp(logits, 1) - own, "prediction": logits.argmax(1)}
