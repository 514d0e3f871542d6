# The FAPA paper (foreground-weighted perturbations for transfer attacks on vision transformers).
# The text that we have has lost its formulas and tables, so these are the numbers that its prose gives.
models:
  - timm:pit_b_224.in1k
  - timm:cait_s24_224.fb_dist_in1k
  - timm:visformer_small.in1k
  - timm:tnt_s_legacy_patch16_224.in1k
  - timm:levit_256.fb_dist_in1k
  - timm:convit_base.fb_in1k
  - timm:inception_v3.tf_in1k
  - timm:inception_v4.tf_in1k
  - timm:inception_resnet_v2.tf_in1k
data: {imagenet: {images: 1000}}
settings: {eps: 16/255, steps: 10, precision: float32, foreground_model: "timm:vit_small_patch16_224.dino"}
assumed: [eps, steps, precision, patch_share, norm_term]  # Taken to be PNA's.
families:
  CNN: resne|rn\d|inception|convnext|efficientnet|vgg|densenet|mobilenet|regnet
  ViT: vit|deit|pit_|cait|visformer|tnt_|swin|beit|clip|siglip|albef|tcl

# Mean black-box ASR, in percent. PNA's follow from the stated gaps: 2.27 on ViTs and 1.18 overall.
means:
  1, 3, 4 on ViTs: {fgsm: 21.12, sgm: 53.14, pna: 61.92, fapa: 64.19}
  2, 5 on CNNs: {fgsm: 18.65, mi: 36.42, fapa: 48.07}
  3 overall: {pna: 54.95, fapa: 56.13}
  6 on ViTs: {weights 1.3/0.7: 64.19}

# The fields are as in sa-aet.yaml. `family` keeps only those targets.
claims:
  - claim: FAPA transfers better than PNA
    where: Table 3
    notebook: 08_fapa
    evidence: {table: means_paired, figure: means}
    headline: true
    metric: asr
    better: [fapa]
    than: [pna]
    table: 3 overall
  - claim: FAPA beats PNA on ViTs
    where: Table 3
    notebook: 08_fapa
    evidence: {table: families_paired, figure: families}
    metric: asr
    family: ViT
    better: [fapa]
    than: [pna]
    table: 1, 3, 4 on ViTs
  - claim: FAPA beats the older attacks on ViTs
    where: Tables 1, 4
    notebook: 08_fapa
    evidence: {table: families_paired, figure: families}
    metric: asr
    family: ViT
    better: [fapa]
    than: [fgsm, bim, mi, sim, sgm, tap]
    table: 1, 3, 4 on ViTs
  - claim: FAPA beats the older attacks on CNNs
    where: Tables 2, 5
    notebook: 08_fapa
    evidence: {table: families_paired, figure: families}
    metric: asr
    family: CNN
    better: [fapa]
    than: [fgsm, bim, mi, sim, sgm, tap]
    table: 2, 5 on CNNs
  - claim: More weight on the foreground helps
    where: Table 6
    notebook: 08_fapa
    evidence: {table: table6_paired, figure: table6}
    metric: asr
    better: [weights 1.3/0.7]
    than: [weights 1.0/1.0]
  - claim: The foreground is the region that matters
    where: Section 1; our control
    notebook: 08_fapa
    evidence: {table: readings_paired, figure: readings}
    metric: asr
    better: [fapa]
    than: [regions swapped]

# The paper has no code, so these are what its text leaves open.
partings:
  - paper: 40/40/20 is a schedule in Section 3.2, and odds at each step in Section 1.
    here: The schedule. phases=random is the other.
    notebook: 08_fapa
    measured: {table: 08_readings_paired, variant: phases at random, against: fapa}
  - paper: The mask may scale the step as well as what the model sees.
    here: Only what it sees. scale_step=true is the other.
    notebook: 08_fapa
    measured: {table: 08_readings_paired, variant: mask scales the step, against: fapa}
  - paper: Our copy has lost ε, the steps, the patch count and λ.
    here: Assumed to be PNA's.
