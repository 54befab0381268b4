# Real data in minutes, as `make real` runs it. Whatever is not named here is as in quick.yaml.
images: kermany-pneumonia
epochs: 50
folds: 5
repeats: 1
out: runs/real
