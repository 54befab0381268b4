"""A progress bar for the lessons' own calls of Keras's `fit`."""

from typing import Any

from ..backend import keras
from ..utils.progress import make_progress_bar


class EpochProgress(keras.callbacks.Callback):
    """Counts the epochs in one line, which disappears when the training ends.

    Parameters
    ----------
    name : str
        The text before the bar.
    """

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def on_train_begin(self, logs: Any = None) -> None:
        """Show the bar."""
        self.bar = make_progress_bar(total=self.params["epochs"], desc=self.name, unit="epoch")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        """Advance the bar, and show the loss in `logs`."""
        self.bar.set_postfix_str(f"loss {logs['loss']:.3f}", refresh=False)
        self.bar.update()

    def on_train_end(self, logs: Any = None) -> None:
        """Remove the bar."""
        self.bar.close()
