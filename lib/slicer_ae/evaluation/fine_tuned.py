"""The transfer-learning baseline for images: fine-tuning all of a pretrained ResNet-18."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator

from ..errors import InputError
from .fold import Arrays, Data
from .splits import Split


@dataclass(eq=False, repr=False)
class FineTunedResNet(BaseEstimator):
    """ResNet-18 fine-tuned by AdamW, with a warm-up, a cosine decay and affine augmentation.

    Parameters
    ----------
    image_size : int, default=128
        The side in pixels to which images are resized.
    epochs : int, default=12
        The length of each training run. The validation loss selects the epoch.
    batch_size : int, default=32
        The number of images per step.
    learning_rates : tuple of float, default=(0.001,)
        The peak learning rate of each training run. The validation loss selects the run.
    """

    image_size: int = 128
    epochs: int = 12
    batch_size: int = 32
    learning_rates: tuple[float, ...] = (0.001,)

    uses_keras = True

    def run_fold(self, data: Data, split: Split) -> Arrays:
        """Fine-tune on one split, and predict its test rows.

        Parameters
        ----------
        data : Data
            The images and their labels.
        split : Split
            The row indices. It must have validation rows.

        Returns
        -------
        dict of str to ndarray
            `predict_proba` and `predict` for the test rows, and `best_epoch`.
        """
        from ..training import predict_in_batches

        if not len(split.val):
            raise InputError("Fine-tuning needs validation rows, and split.val is empty.")
        classes, y = np.unique(data.y, return_inverse=True)
        X = data.X.reshape(*data.X.shape[:3], -1)
        runs = (self._train(X, y, split, rate) for rate in self.learning_rates)
        model, history = min(runs, key=lambda run: min(run[1].terms["val_loss"]))
        logits = predict_in_batches(model, X[split.test], max(X[0].size, self.image_size**2))
        p = softmax(logits, axis=1)
        best_epoch = np.array(history.best_epoch)
        return {"predict_proba": p, "predict": classes[p.argmax(axis=1)], "best_epoch": best_epoch}

    def _train(self, X: np.ndarray, y: np.ndarray, split: Split, rate: float) -> tuple[Any, Any]:
        from ..backend import keras
        from ..estimators import resnet
        from ..layers import Augment
        from ..losses import class_loss
        from ..training import Job, seed_scope, train

        class Classifier(keras.Model):
            def compute_loss(self, x: Any, y: Any, y_pred: Any, *_: Any, **__: Any) -> Any:
                return class_loss(y, y_pred)

        with seed_scope(split.seed):
            images = keras.Input(X.shape[1:])
            augmented = Augment(flip=False, rotation=7, zoom=0.08, shift=0.05)(images)
            last_stage = resnet.stages(augmented, 4, self.image_size)[-1]
            pooled = keras.layers.GlobalAveragePooling2D()(last_stage)
            logits = keras.layers.Dense(int(y.max()) + 1)(pooled)
            model = resnet.load_imagenet(Classifier(images, logits))
        steps = self.epochs * math.ceil(len(split.train) / self.batch_size)
        schedule = keras.optimizers.schedules.CosineDecay(
            rate / 25, steps - steps // 4, warmup_target=rate, warmup_steps=steps // 4
        )
        scale, targets = np.float32(255 if X.dtype == "uint8" else 1), np.eye(y.max() + 1)[y]
        datasets = [(X[rows] / scale, targets[rows]) for rows in (split.train, split.val)]
        optimizer = keras.optimizers.AdamW(schedule, weight_decay=0.01)
        options: Any = {"epochs": self.epochs, "batch_size": self.batch_size, "seed": split.seed}
        return model, train(Job(model, optimizer, *datasets, **options))
