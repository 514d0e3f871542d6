# Jia et al., "Semantic-Aligned Adversarial Evolution Triangle for High-Transferability Vision-Language Attack".
# Tables I to IV are in sa-aet-tables.csv, as printed. Figures 1, 3, 5, 6 and 10 have no numbers in the text.
models: [albef, tcl, albef-coco, tcl-coco, albef-refcoco, clip-vit-b16, clip-rn101, "hf:Salesforce/blip-image-captioning-base"]
settings: {eps: 8/255, steps: 10, step_size: 2/255, substitutes: released, antialias: false, sep_token: false, baseline: original, precision: float32}
settings_for: {description: {eps: 16/255, steps: 100, step_size: 0.5/255}}

# Queries right at rank 1 when clean, [TR, IR], from the rank files that come with the authors' code.
data:
  flickr30k:
    images: 1000
    captions: 5000
    right_when_clean: {albef: [959, 4276], tcl: [949, 4200], clip-vit-b16: [815, 3104], clip-rn101: [783, 2915]}
  coco:
    images: 5000
    captions: 25010
    right_when_clean:
      {albef-coco: [3879, 15174], tcl-coco: [3780, 14752], clip-vit-b16: [2621, 8259], clip-rn101: [2447, 7600]}
  refcoco+:
    images: 3000

tables:
  V:
    about: From ALBEF. Grounding accuracy on RefCOCO+, and BLIP's captions on COCO. Lower is a stronger attack.
    columns: [val, testA, testB, BLEU-4, METEOR, ROUGE-L, CIDEr, SPICE]
    rows:
      no attack: [58.46, 65.89, 46.25, 39.7, 31.0, 60.0, 133.3, 23.8]
      sga: [50.56, 57.42, 40.66, 28.0, 24.6, 51.2, 91.4, 17.7]
      dra: [49.70, 56.32, 40.54, 27.2, 24.2, 50.7, 88.3, 17.2]
      sa-aet: [47.44, 53.27, 38.58, 21.0, 20.5, 45.2, 65.7, 13.6]
  VI:
    about: From ALBEF, on 100 Flickr30K images. Attack success, in percent.
    columns: [GPT-4, Claude-3, Qwen-VL]
    rows:
      no attack: [0.0, 0.0, 0.0]
      sga: [6.0, 18.0, 6.0]
      dra: [16.0, 22.0, 15.0]
      sa-aet: [18.0, 24.0, 16.0]

# A claim says that every variant in `better` beats every one in `than` (`*` matches anything), on `metric`
# (by default black-box ASR@1). The paper's own difference is read from `table`, or given as `published`.
# `continuous` decides the direction (by default the margin drop), and `control` is a difference that must show
# before a lack of effect counts. docs/analysis.md has the rule.
# `evidence` names its notebook's table and figure, and a `headline` claim opens the overview.
claims:
  - claim: Image augmentation improves SGA's transfer
    where: Fig. 3, by 6.14 to 17.81 points
    notebook: 01_motivation
    evidence: {table: views_paired, figure: fig3_views}
    better: [sga]
    than: [sga without views]
    published: 6.14
  - claim: SGA succeeds less on other models than on its source
    where: Section III-A
    notebook: 01_motivation
    evidence: {table: gap, figure: fig3_views}
    continuous: asr@1  # Margins are on each model's own scale.
    better: [sga on its source]
    than: [sga]

  - claim: Sub-triangle A beats the whole triangle
    where: Fig. 5
    notebook: 02_sub_triangles
    evidence: {table: triangles_paired, figure: fig5_triangles}
    better: [A]
    than: [whole]
  - claim: A is the best sub-triangle
    where: Fig. 5
    notebook: 02_sub_triangles
    evidence: {table: triangles, figure: fig5_triangles}
    better: [A]
    than: [B, C, D, E, F]
  - claim: C is the worst sub-triangle
    where: Fig. 5
    notebook: 02_sub_triangles
    evidence: {table: triangles, figure: fig5_triangles}
    better: [A, B, D, E, F]
    than: [C]
  - claim: The mean interaction follows the stated formula
    where: Theorem 1, Eq. 11
    notebook: 02_sub_triangles
    evidence: {table: theorem1, figure: theorem1}
    headline: true
    formula: Eq. 11
  - claim: It follows the formula that the proof derives
    where: Eq. 35
    notebook: 02_sub_triangles
    evidence: {table: theorem1, figure: theorem1}
    formula: Eq. 35

  - claim: The projection improves transfer
    where: Table I
    notebook: 03_hyperparameters
    evidence: {table: table1_paired, figure: table1}
    better: [corpus 40%]
    than: [no projection]
    table: I
  - claim: A 40% corpus is best
    where: Table I
    notebook: 03_hyperparameters
    evidence: {table: table1, figure: table1}
    better: [corpus 40%]
    than: [corpus *]
    table: I
  - claim: Weights 0.6/0.2/0.2 are best
    where: Table II
    notebook: 03_hyperparameters
    evidence: {table: table2_weights_paired, figure: table2_weights}
    better: [weights 0.6/0.2/0.2]
    than: [weights *]
    table: II
  - claim: More weight on the clean image helps at first
    where: Table II
    notebook: 03_hyperparameters
    evidence: {table: table2_weights_paired, figure: table2_weights}
    better: [weights 0.6/0.2/0.2]
    than: [weights 0.2/0.2/0.6]
    table: II
  - claim: Five samples beat fewer
    where: Table II
    notebook: 03_hyperparameters
    evidence: {table: table2_samples_paired, figure: table2_samples}
    better: [m = 5]
    than: [m = 3, m = 4]
    table: II

  - claim: SA-AET transfers better than DRA
    where: Tables III, IV
    notebook: 04_main_tables
    evidence: {table: summary_paired, figure: summary}
    headline: true
    better: [sa-aet]
    than: [dra]
    table: III
    for_data: {coco: {table: IV}}
  - claim: SA-AET transfers better than SGA
    where: Fig. 1, Tables III, IV
    notebook: 04_main_tables
    evidence: {table: summary_paired, figure: summary}
    headline: true
    better: [sa-aet]
    than: [sga]
    table: III
    for_data: {coco: {table: IV}}
  - claim: SA-AET transfers better than the four older attacks
    where: Tables III, IV
    notebook: 04_main_tables
    evidence: {table: summary_paired, figure: summary}
    better: [sa-aet]
    than: [pgd, bert-attack, sep-attack, co-attack]
    table: III
    for_data: {coco: {table: IV}}
  - claim: SGA, DRA and SA-AET exceed 99.8% on their source
    where: Section IV-C
    notebook: 04_main_tables
    evidence: {table: main, figure: heat_map}
    variants: [sga, dra, sa-aet]
    floor: 99.8
  - claim: The triangle for images helps
    where: Fig. 6
    notebook: 04_main_tables
    evidence: {table: ablation_paired, figure: fig6_ablation}
    better: [all three parts]
    than: [no image triangle]
  - claim: The triangle for text helps
    where: Fig. 6
    notebook: 04_main_tables
    evidence: {table: ablation_paired, figure: fig6_ablation}
    better: [all three parts]
    than: [no text triangle]
  - claim: The semantic projection helps
    where: Fig. 6
    notebook: 04_main_tables
    evidence: {table: ablation_paired, figure: fig6_ablation}
    better: [all three parts]
    than: [no projection]

  # Here a lower score is a stronger attack, so the weaker attack is the "better" one.
  - claim: SA-AET harms captioning
    where: Table V
    notebook: 05_cross_task
    evidence: {table: captioning_paired, figure: captioning}
    <<: &captioning
      {task: captioning, metric: cider, continuous: likelihood, control: &lowers {better: [no attack], than: [positive control]}}
    better: [no attack]
    than: [sa-aet]
    published: 67.6
  - claim: SA-AET harms captioning more than SGA and DRA
    where: Table V
    notebook: 05_cross_task
    evidence: {table: captioning_paired, figure: captioning}
    <<: *captioning
    better: [sga, dra]
    than: [sa-aet]
    published: 22.6
  - claim: SA-AET harms grounding
    where: Table V, mean of the splits
    notebook: 05_cross_task
    evidence: {table: grounding_paired, figure: grounding}
    <<: &grounding {task: grounding, metric: accuracy, continuous: iou, control: *lowers}
    better: [no attack]
    than: [sa-aet]
    published: 10.44
  - claim: SA-AET harms grounding more than SGA and DRA
    where: Table V, mean of the splits
    notebook: 05_cross_task
    evidence: {table: grounding_paired, figure: grounding}
    <<: *grounding
    better: [sga, dra]
    than: [sa-aet]
    published: 2.42

  - claim: SA-AET misleads multimodal LLMs
    where: Table VI, mean of the models
    notebook: 06_mllm
    evidence: {table: paired, figure: table6}
    control: &raises {better: [positive control], than: [no attack]}
    better: [sa-aet]
    than: [no attack]
    published: 19.33
  - claim: SA-AET misleads them more than SGA and DRA
    where: Table VI, mean of the models
    notebook: 06_mllm
    evidence: {table: paired, figure: table6}
    control: *raises
    better: [sa-aet]
    than: [sga, dra]
    published: 1.67

  - claim: SA-AET has a higher alpha than SGA and DRA
    where: Fig. 10
    notebook: 07_alpha_metric
    evidence: {table: paired, figure: fig10_alpha}
    <<: &alpha {metric: alpha, continuous: alpha, parts: {numerator: transferred drop, denominator: white-box drop}}
    better: [sa-aet]
    than: [sga, dra]
  - claim: DRA has a higher alpha than SGA
    where: Fig. 10
    notebook: 07_alpha_metric
    evidence: {table: paired, figure: fig10_alpha}
    <<: *alpha
    better: [dra]
    than: [sga]

# Where the paper and its released code part. `measured` names a variant in one of a report's paired tables.
partings:
  - paper: The word swap tries substitutes for the chosen word.
    code: Reads BERT one position early, and may put in punctuation or several words.
    here: As the code beside published numbers (substitutes=released). The default, aligned, corrects it.
    notebook: 04_main_tables
    measured: {table: 04_ablation_paired, variant: aligned substitutes, against: released}
  - paper: The projection is P = UUᵀ (Eq. 17), the identity for a large corpus.
    code: Also drops the first singular direction.
    here: As the code does on a large corpus. projection=paper is Eq. 17.
    notebook: 04_main_tables
    measured: {table: 04_ablation_paired, variant: no projection, against: SA-AET}
  - paper: The views have no noise.
    code: Adds Gaussian noise to each.
    here: As the code. noise=0 is the paper's.
    notebook: 04_main_tables
    measured: {table: 04_ablation_paired, variant: views without noise, against: SA-AET}
  - paper: Samples are uniform in the triangle or its part.
    code: Draws whole percentages. DRA's give the current image half of the weight.
    here: Uniform. dra keeps its own distribution.
    notebook: 02_sub_triangles
    measured: {table: 02_triangles_paired, variant: dra, against: whole}
  - paper: The best mix is chosen for each image.
    code: Chooses one mix for a whole batch.
    here: For each image.
  - paper: The start is Gaussian, and there is one swap, at the end.
    code: Starts uniformly, and swaps before and after.
    here: As the code.
  - paper: Eq. 14 maximises similarity.
    code: Maximises its negative.
    here: As the code.
  - paper: Success is counted over all examples.
    code: Counts the queries that were right when clean, mostly on float images.
    here: The code's count, on the saved 8-bit images.
  - paper: Table I has a baseline row that equals DRA's.
    code: Has no script for it.
    here: Read as DRA, with and without the projection.
    notebook: 03_hyperparameters
  - paper: Table IV's Co-Attack rows repeat Table III's or peak outside the white-box column.
    code: Has no Co-Attack.
    here: Shown as printed, and flagged.
    notebook: 04_main_tables
