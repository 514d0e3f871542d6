# Real weights on public samples under DATA, at the paper's settings. About 10 hours on 2 cores.
data: flickr8k
offset: 200  # The images before these are for tuning.
limit: 24
sources: [clip-vit-b32]
targets: [clip-vit-b32, clip-vit-b16, siglip-b16]
steps: 10
step_size: null  # Each attack's own.
substitutes: released
verdicts: true

notebooks:
  03_hyperparameters:
    corpus_shares: [0.1, 0.4, 0.7, 1.0]
    projections: []
    sample_counts: [1, 3, 4, 5, 6, 7]
  04_main_tables:
    sources: [clip-vit-b32, clip-vit-b16, siglip-b16]
    source_limits: {clip-vit-b32: 100}
    ablation_limit: 24
    ablation_steps: 10
    ablation_step_size: null
  05_cross_task: {caption_data: coco, grounding_data: refcoco+, offset: 0}
  06_mllm: {limit: 8, steps: 100, step_size: 0.5/255, examples: 1}
  08_fapa:
    data: imagenet
    offset: 50
    limit: 100
    ablation_limit: 24
    sources: ["hf:google/vit-base-patch16-224"]
    targets: [clip-vit-b32, clip-vit-b16, siglip-b16, "timm:resnet50.a1_in1k", "timm:resnet18.a1_in1k"]
    foreground_model: timm:vit_small_patch16_224.dino  # The paper's.
    region_weightings: [[1.0, 1.0], [1.1, 0.9], [1.2, 0.8], [1.3, 0.7], [1.4, 0.6], [1.5, 0.5]]
  09_audit: {model: siglip-b16, surrogate: clip-vit-b32, attacks: [], steps: null, step_counts: [3, 6], example_data: demo}
