# Jia et al., "Semantic-Aligned Adversarial Evolution Triangle for High-Transferability Vision-Language Attack".
# Tables I to IV are in sa-aet-tables.csv, as printed. Figures 1, 3, 5, 6 and 10 have no numbers in the text.
models: [albef, tcl, albef-coco, tcl-coco, clip-vit-b16, clip-rn101]
settings: {eps: 8/255, steps: 10, step_size: 2/255, substitutes: released, antialias: false, sep_token: false, baseline: original}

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

# A claim says that every variant in `better` beats every one in `than` (`*` matches anything), on `metric`
# (by default black-box ASR@1). The paper's own difference is read from `table`, or given as `published`.
claims:
  - claim: Image augmentation improves SGA's transfer
    where: Fig. 3, by 6.14 to 17.81 points
    notebook: 01_motivation
    better: [sga]
    than: [sga without views]
    published: 6.14
  - claim: SGA succeeds less on other models than on its source
    where: Section III-A
    notebook: 01_motivation
    better: [sga on its source]
    than: [sga]

  - claim: Sub-triangle A beats the whole triangle
    where: Fig. 5
    notebook: 02_sub_triangles
    better: [A]
    than: [whole]
  - claim: A is the best sub-triangle
    where: Fig. 5
    notebook: 02_sub_triangles
    better: [A]
    than: [B, C, D, E, F]
  - claim: C is the worst sub-triangle
    where: Fig. 5
    notebook: 02_sub_triangles
    better: [A, B, D, E, F]
    than: [C]

  - claim: The projection improves transfer
    where: Table I
    notebook: 03_hyperparameters
    better: [corpus 40%]
    than: [no projection]
    table: I
  - claim: A 40% corpus is best
    where: Table I
    notebook: 03_hyperparameters
    better: [corpus 40%]
    than: [corpus *]
    table: I
  - claim: Weights 0.6/0.2/0.2 are best
    where: Table II
    notebook: 03_hyperparameters
    better: [weights 0.6/0.2/0.2]
    than: [weights *]
    table: II
  - claim: More weight on the clean image helps at first
    where: Table II
    notebook: 03_hyperparameters
    better: [weights 0.6/0.2/0.2]
    than: [weights 0.2/0.2/0.6]
    table: II
  - claim: Five samples beat fewer
    where: Table II
    notebook: 03_hyperparameters
    better: [m = 5]
    than: [m = 3, m = 4]
    table: II

  - claim: SA-AET transfers better than DRA
    where: Tables III, IV
    notebook: 04_main_tables
    better: [sa-aet]
    than: [dra]
    table: III
    for_data: {coco: {table: IV}}
  - claim: SA-AET transfers better than SGA
    where: Fig. 1, Tables III, IV
    notebook: 04_main_tables
    better: [sa-aet]
    than: [sga]
    table: III
    for_data: {coco: {table: IV}}
  - claim: SA-AET transfers better than the four older attacks
    where: Tables III, IV
    notebook: 04_main_tables
    better: [sa-aet]
    than: [pgd, bert-attack, sep-attack, co-attack]
    table: III
    for_data: {coco: {table: IV}}
  - claim: SGA, DRA and SA-AET exceed 99.8% on their source
    where: Section IV-C
    notebook: 04_main_tables
    variants: [sga, dra, sa-aet]
    floor: 99.8
  - claim: The triangle for images helps
    where: Fig. 6
    notebook: 04_main_tables
    better: [all three parts]
    than: [no image triangle]
  - claim: The triangle for text helps
    where: Fig. 6
    notebook: 04_main_tables
    better: [all three parts]
    than: [no text triangle]
  - claim: The semantic projection helps
    where: Fig. 6
    notebook: 04_main_tables
    better: [all three parts]
    than: [no projection]

  - claim: SA-AET has a higher alpha than SGA and DRA
    where: Fig. 10
    notebook: 07_alpha_metric
    metric: alpha
    better: [sa-aet]
    than: [sga, dra]
  - claim: DRA has a higher alpha than SGA
    where: Fig. 10
    notebook: 07_alpha_metric
    metric: alpha
    better: [dra]
    than: [sga]
