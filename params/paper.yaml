# The paper's models and data in full. Needs GPUs; `aetlab reproduce --profile paper --plan` estimates the time.
data: flickr30k
limit: null
sources: [albef]
targets: &all [albef, tcl, clip-vit-b16, clip-rn101]
steps: 10
step_size: null  # Each attack's own.
verdicts: true
check_counts: true
precision: float32  # As the authors' code.

# As the released code runs in the library versions that it pins.
substitutes: released
antialias: false
sep_token: false
baseline: original

notebooks:
  03_hyperparameters:
    corpus_shares: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]
    projections: []
    sample_counts: [1, 3, 4, 5, 6, 7]
  04_main_tables:
    sources: *all
    more_data: [coco]
    ablation_sources: [albef, clip-vit-b16]
    ablation_limit: null
    ablation_steps: 10
    ablation_step_size: null
  05_cross_task:
    caption_data: coco
    captioner: hf:Salesforce/blip-image-captioning-base
    require_metrics: true
    grounding_data: refcoco+  # In DATA/refcoco+, as docs/data.md lays it out.
    grounder: albef-refcoco
    control: swift-max
    control_limit: 100
  06_mllm:
    limit: 100
    steps: 100
    step_size: 0.5/255
    control: swift-max
    control_limit: 100
    # The paper asks GPT-4, Claude-3 and Qwen-VL. Hosted models are used only if you add them: docs/cross-task.md.
    llms: ["hf:HuggingFaceTB/SmolVLM-256M-Instruct"]
  08_fapa:
    data: imagenet  # PNA's 1,000 validation images and their labels, in DATA/imagenet.
    sources: ["timm:pit_b_224.in1k", "timm:cait_s24_224.fb_dist_in1k", "timm:visformer_small.in1k"]
    targets:
      - timm:pit_b_224.in1k
      - timm:cait_s24_224.fb_dist_in1k
      - timm:visformer_small.in1k
      - timm:tnt_s_legacy_patch16_224.in1k
      - timm:levit_256.fb_dist_in1k
      - timm:convit_base.fb_in1k
      - timm:inception_v3.tf_in1k
      - timm:inception_v4.tf_in1k
      - timm:inception_resnet_v2.tf_in1k
    foreground_model: timm:vit_small_patch16_224.dino
    region_weightings: [[1.0, 1.0], [1.1, 0.9], [1.2, 0.8], [1.3, 0.7], [1.4, 0.6], [1.5, 0.5]]
    ablation_limit: null
  09_audit: {model: clip-vit-b16, surrogate: albef, attacks: [], limit: 100, steps: null, step_counts: [3, 6], baseline: framed}
