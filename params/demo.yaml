# Real weights on the embedded set, rationed to minutes on 2 cores. It illustrates, and gives no verdicts.
# Top-level keys go to every notebook. A notebook's own section wins. All keys are in docs/parameters.md.
data: demo
sources: [clip-vit-b32]
targets: [clip-vit-b32, clip-vit-b16, siglip-b16]
seeds: [0]
eps: 8/255
substitutes: released
verdicts: false

notebooks:
  01_motivation: {limit: 8, steps: 10}
  02_sub_triangles: &short {limit: 3, steps: 3, step_size: 3/255}
  03_hyperparameters:
    <<: *short
    corpus_shares: [0.4, 1.0]
    sample_counts: [1, 3, 5]
  04_main_tables: {limit: 8, steps: 10, ablation_limit: 3, ablation_steps: 3, ablation_step_size: 3/255}
  05_cross_task: *short
  06_mllm: {limit: 2, eps: 16/255, steps: 4, step_size: 4/255}
  07_alpha_metric:
    <<: *short
    limit: 2
    targets: [clip-vit-b32, clip-vit-b16]
  08_fapa:
    sources: ["hf:google/vit-base-patch16-224"]
    targets: [clip-vit-b32, "timm:resnet50.a1_in1k", "timm:resnet18.a1_in1k"]
    eps: 16/255
    substitutes: null
    limit: 2
    steps: 5
  09_audit: {limit: 3, step_counts: [3]}
  10_step_by_step: {substitutes: aligned}
