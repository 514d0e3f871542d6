# The real architectures, tiny and with random weights. Offline and quick; its rates mean nothing.
data: demo
sources: [tiny-clip]
targets: [tiny-clip, tiny-siglip, tiny-albef]
masked_lm: tiny-bert
limit: 6
steps: 3
step_size: 3/255
substitutes: released
verdicts: true

notebooks:
  01_motivation: {seeds: [0, 1]}
  04_main_tables: {ablation_sources: [tiny-clip], ablation_limit: 6}
  05_cross_task: {captioner: tiny-smolvlm, grounder: tiny-albef, limit: 3}
  06_mllm: {llms: [tiny-smolvlm], judge: tiny-siglip, limit: 3}
  08_fapa:
    sources: [tiny-vit]
    targets: [tiny-clip, tiny-resnet]
    foreground_model: tiny-dino
    steps: 5
    step_size: null
    ablation_limit: 6
  09_audit: {model: tiny-siglip, surrogate: tiny-clip, limit: 3, step_size: null, step_counts: [1], attacks: [swift, sga, noise]}
  10_step_by_step: {encoder: tiny-clip, classifier: tiny-vit, foreground_model: tiny-dino}
