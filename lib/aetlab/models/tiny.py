"""The real architectures with seeded random weights: tiny for quick tests, or full size for offline timing."""

import string
from typing import Any

import torch
from torch import nn

from aetlab.data.embedded import load_embedded

_BLOCKS = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 96}


def tokenizer() -> Any:
    """WordPiece over the demo set's words. Any other word falls apart into letters."""
    from transformers import BertTokenizer

    words = sorted({word for caption in load_embedded().captions for word in caption.split()})
    letters = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters), *words]
    return BertTokenizer(vocab={token: index for index, token in enumerate(dict.fromkeys(tokens))})


def _clip() -> nn.Module:
    import open_clip

    from aetlab.models.clip import Clip

    vision = {"image_size": 64, "patch_size": 16, "width": 48, "layers": 2, "head_width": 24}
    text = {"width": 32, "heads": 2, "layers": 2}
    network = open_clip.CLIP(32, vision, text, quick_gelu=True)
    open_clip.set_model_preprocess_cfg(network, vars(open_clip.transform.PreprocessCfg(size=64)))
    return Clip(network, open_clip.SimpleTokenizer())


def _full_clip() -> nn.Module:
    import open_clip

    from aetlab.models.clip import Clip

    return Clip(open_clip.create_model("ViT-B-16-quickgelu"), open_clip.SimpleTokenizer())


def _siglip() -> nn.Module:
    from transformers import SiglipConfig, SiglipImageProcessor, SiglipModel

    from aetlab.models.hf import DualEncoder

    words = tokenizer()
    ids = {"vocab_size": len(words), "pad_token_id": 0, "bos_token_id": None, "eos_token_id": None}
    text, vision = {**_BLOCKS, **ids, "max_position_embeddings": 24}, {**_BLOCKS, "image_size": 48}
    network = SiglipModel(SiglipConfig(text_config=text, vision_config=vision))
    return DualEncoder(network, SiglipImageProcessor(size={"height": 48, "width": 48}), words)


def _albef(**shape: int) -> nn.Module:
    from aetlab.models.albef import Albef

    return Albef(tokenizer(), **shape)


def _bert() -> nn.Module:
    from transformers import BertConfig, BertForMaskedLM

    from aetlab.models.hf import MaskedLM

    words = tokenizer()
    # Wide weights give logits above the word swap's threshold.
    return MaskedLM(BertForMaskedLM(BertConfig(vocab_size=len(words), initializer_range=0.2, **_BLOCKS)), words)


def _smolvlm() -> nn.Module:
    from transformers import Idefics3Config, Idefics3ForConditionalGeneration, Idefics3ImageProcessor, Idefics3Processor

    from aetlab.models.describer import Describer

    images = Idefics3ImageProcessor(size={"longest_edge": 128}, max_image_size={"longest_edge": 32})
    template = "<image>{{ messages[0]['content'][1]['text'] }}"
    processor = Idefics3Processor(images, tokenizer(), image_seq_len=4, chat_template=template)
    processor.tokenizer.model_input_names = ["input_ids", "attention_mask"]
    text = {**_BLOCKS, "vocab_size": len(processor.tokenizer), "pad_token_id": 0, "initializer_range": 0.3}
    vision = {**_BLOCKS, "image_size": 32, "patch_size": 8}
    config = Idefics3Config(
        text_config=text, vision_config=vision, image_token_id=processor.image_token_id, pad_token_id=0
    )
    return Describer(Idefics3ForConditionalGeneration(config), processor)


def _timm(name: str, **options: Any) -> nn.Module:
    import timm

    from aetlab.models.classifier import Timm

    return Timm(timm.create_model(name, pretrained_cfg_overlay={"input_size": (3, 64, 64)}, **options))


def build(name: str) -> nn.Module:
    vit = {"img_size": 64, "embed_dim": 48, "depth": 2, "num_heads": 2}
    builders = {
        "tiny-clip": _clip,
        "tiny-siglip": _siglip,
        "tiny-albef": lambda: _albef(size=80, width=48, depth=2, heads=2),
        "random-albef": _albef,
        "random-clip-vit-b16": _full_clip,
        "tiny-bert": _bert,
        "tiny-smolvlm": _smolvlm,
        "tiny-vit": lambda: _timm("vit_tiny_patch16_224", **vit),
        "tiny-dino": lambda: _timm("vit_tiny_patch16_224", num_classes=0, patch_size=8, **vit),
        "tiny-resnet": lambda: _timm("resnet10t", channels=(8, 16, 24, 32), zero_init_last=False),
    }
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return builders[name]()
