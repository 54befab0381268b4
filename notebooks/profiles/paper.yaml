# The papers' settings. Whatever is not named here is as in quick.yaml.

# Slicer, Table 3. Its optimiser, augmentation and classifiers are the library's defaults.
images: covidgr
image_size: 512
epochs: 50
batch_size: 8
n_components: 128
mu: 0.01
zeta: 0.1

# The dual-loss paper's Table 1. Its hidden size, dropout and learning rate are the defaults.
cohort: nhefs
alpha: 1
beta: 0.7
latent_size: 16
max_epochs: 200

folds: 5
repeats: 5
out: runs/paper
