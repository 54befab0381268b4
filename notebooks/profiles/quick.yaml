# Small and offline: synthetic phantoms and NHEFS. These are also the notebooks' own defaults.
images: phantoms
positive: null
image_size: 64
epochs: 25
batch_size: 8
n_components: 128
mu: 0.01
zeta: 0.1

cohort: nhefs
follow_up: []
exclude: []
alpha: 1
beta: 0.7
latent_size: 16
max_epochs: 200

file: null
label: null
patient: null
inputs: []
pattern: null
where: []
skip_missing: false
encoding: null
negative: []
missing: []
keep: []
sheet: null
ids: null
visits: null
scale: null

folds: 3
repeats: 2
seed: 0
n_jobs: -1
scheduler: null
out: runs/quick
only_folds: null
train: true

backbone_features: null
new_images: null
new_cohort: null
subgroups: []
site: null
threshold: null
classifier: autoencoder
model: null
training_manifest: null
