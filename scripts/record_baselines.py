"""Scores 16×16 thumbnails, and their principal components, on the 25 recorded COVIDGR splits.

    python scripts/record_baselines.py --out runs/recorded

It takes the options of `make paper`, and writes tables/baseline_folds.csv.
"""

from runs import parse_run, run_main
from sklearn.decomposition import PCA
from slicer_ae import compare_features

COMPONENT_COUNTS = (4, 8, 16, 32, 128)


def main(arguments: list[str]) -> None:
    run = parse_run([*arguments, "-p", "image_size", "16"])
    features = {"Thumbnail": None} | {f"PCA {count}": PCA(count) for count in COMPONENT_COUNTS}
    X, y = run.image_data[:2]
    scores = compare_features(
        features, X, y, recorded="covidgr-512", output_directory=run.output_directory
    ).scores
    caption = f"COVIDGR, 16 px; {run.image_caption.partition('; ')[2]}"
    run.save_table(scores[scores["features"].isin(features)], "baseline_folds", caption)


if __name__ == "__main__":
    run_main(main)
