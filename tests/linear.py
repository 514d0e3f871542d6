"""A linear classifier, whose robustness has a closed form, and twins of it that hide their gradient."""

import numpy as np
import torch
from PIL import Image
from transformers.modeling_outputs import ImageClassifierOutput

import aetlab

SIDE, LEVEL = 8, 3


class Linear(torch.nn.Module):
    frame = aetlab.Frame(SIDE)

    def __init__(self, count=4, seed=0):
        super().__init__()
        weight = torch.randn(count, 3 * SIDE**2, generator=torch.Generator().manual_seed(seed))
        self.weight = torch.nn.Parameter(weight)

    def forward(self, images):
        return (images - 0.5).flatten(1) @ self.weight.T


def twin(before=lambda x: x, after=lambda z: z, **options):
    class Twin(Linear):
        def forward(self, images):
            return after(super().forward(before(images)))

    return Twin(**options)


TWINS = {
    "plain": Linear,
    "scaled": lambda: twin(after=lambda z: 1000 * z),
    "softmax": lambda: twin(after=lambda z: (100 * z).softmax(1)),
    "rounded": lambda: twin(before=lambda x: (255 * x).round() / 255),
    "bytes": lambda: twin(before=lambda x: (255 * x + 0.5).to(torch.uint8).float() / 255),
    "opaque": lambda: twin(before=lambda x: torch.from_numpy(x.detach().numpy())),
    "tuple": lambda: twin(after=lambda z: (z, None)),
    "output": lambda: twin(after=lambda z: ImageClassifierOutput(logits=z)),
    "half": lambda: twin(before=lambda x: x.half()).half(),
}


def write_set(folder, module, count=24, names=None, label=int):
    """Noise in mid-grey, labelled by the module. Returns the file, the images and their true classes."""
    levels = np.random.default_rng(0).integers(64, 192, (count, 3, SIDE, SIDE), np.uint8)
    images = torch.from_numpy(levels) / 255
    truth, rows = module(images).argmax(1), ["filename,label"]
    for number, (image, index) in enumerate(zip(levels, truth.tolist(), strict=True)):
        path = folder / (names[index] if names else "images") / f"{number:03d}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.transpose(1, 2, 0)).save(path)
        rows.append(f"{path.name},{label(index)}")
    if not names:
        (folder / "labels.csv").write_text("\n".join(rows))
    return folder, images, truth


def truly_robust(module, images, truth, level=LEVEL):
    """A rival gains at most ε times the L1 distance between its weights and the true class's."""
    logits, reach = module(images), level / 255 * torch.cdist(module.weight, module.weight, p=1)[truth]
    return ((logits.gather(1, truth[:, None]) - logits - reach) >= 0).all(1).numpy()
