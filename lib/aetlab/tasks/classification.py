"""Where a classifier ranks the true class."""

import numpy as np
from scipy.special import logsumexp


def judge(logits: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Rank of the true class (ties count against it), cross-entropy and predicted class of each image."""
    logits = logits.astype(np.float64)
    own = logits[np.arange(len(labels)), labels]
    return {"rank": (logits >= own[:, None]).sum(1), "loss": logsumexp(logits, 1) - own, "prediction": logits.argmax(1)}
