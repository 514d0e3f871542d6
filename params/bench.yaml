# Real weights on public samples under DATA, at the paper's settings. docs/analysis.md says why these sizes.
data: flickr8k
offset: 300  # The images before these served for tuning, or in the pilot.
limit: 150
sources: [clip-vit-b32]
targets: &all [clip-vit-b32, clip-vit-b16, siglip-b16, clip-rn50]
source_limits: {clip-vit-b16: 60, siglip-b16: 60, clip-rn50: 60}
steps: 10
step_size: null  # Each attack's own.
substitutes: released
verdicts: true

notebooks:
  03_hyperparameters:
    corpus_shares: [0.1, 0.4, 0.7, 1.0]
    projections: []
    sample_counts: [1, 3, 4, 5]
  04_main_tables:
    sources: *all
    ablation_limit: 150
    ablation_steps: 10
    ablation_step_size: null
  05_cross_task:
    sources: [clip-vit-b32, siglip-b16]  # SmolVLM sees through a SigLIP, and the grounder is a CLIP.
    caption_data: flickr8k
    grounding_data: refcoco+
    grounding_offset: 0
    control: swift-max
    control_limit: 24
  06_mllm:
    sources: [clip-vit-b32, siglip-b16]
    limit: 24
    source_limits: {siglip-b16: 12}
    steps: 100
    step_size: 0.5/255
    control: swift-max
    control_limit: 12
    examples: 1
  07_alpha_metric: {limit: 60}
  08_fapa:
    data: imagenet
    offset: 150
    limit: 500
    attack_limits: {fgsm: 150, bim: 30, sim: 30, sgm: 75, tap: 150}
    ablation_limit: 100
    sources: ["hf:google/vit-base-patch16-224"]
    targets: [clip-vit-b32, clip-vit-b16, siglip-b16, "timm:resnet50.a1_in1k", "timm:resnet18.a1_in1k"]
    foreground_model: timm:vit_small_patch16_224.dino  # The paper's.
    region_weightings: [[1.0, 1.0], [1.1, 0.9], [1.2, 0.8], [1.3, 0.7], [1.4, 0.6], [1.5, 0.5]]
  09_audit:
    {model: siglip-b16, surrogate: clip-vit-b32, attacks: [], limit: 24, source_limits: {}, steps: null, step_counts: [3, 6], example_data: demo}
