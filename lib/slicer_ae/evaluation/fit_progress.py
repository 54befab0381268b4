"""A cross-validation's progress bar, which advances with every epoch of every worker."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from ..utils.progress import UPDATE_INTERVAL_SECONDS, make_progress_bar
from .tasks import Task

# The cost of a fit without a network, relative to one with a network. At the paper's settings,
# the pixel baseline takes between 2% and 5% of a network's time.
NO_NETWORK_COST = 0.03


class FitProgress:
    """Shows the finished share of `tasks` and the remaining time, while its block runs.

    Parameters
    ----------
    tasks : sequence of Task
        The fits to run.
    stored_count : int
        The number of fits that are already stored. They do not count towards the estimate.
    """

    def __init__(self, tasks: Sequence[Task], stored_count: int) -> None:
        self.costs = {t.progress_path: 1 if t.device_key else NO_NETWORK_COST for t in tasks}
        self.fractions = dict.fromkeys(self.costs, 0.0)
        self.finished_count, self.fit_count = stored_count, stored_count + len(tasks)
        self.is_closed, self.lock = threading.Event(), threading.Lock()
        self.bar = make_progress_bar(
            total=1,
            desc=self._format_count(),
            bar_format="{desc}{percentage:4.0f}%|{bar}| {elapsed} so far, {remaining} left",
        )

    def __enter__(self) -> Self:
        threading.Thread(target=self._poll_workers, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.is_closed.set()
            self.bar.close()

    def finish_task(self, task: Task) -> None:
        """Count `task` as finished."""
        self.fractions[task.progress_path] = 1
        self.finished_count += 1
        self.update_bar()

    def update_bar(self) -> None:
        """Read the progress file of each unfinished task, and redraw the bar."""
        with self.lock:
            if self.is_closed.is_set():
                return
            for path in [path for path, fraction in self.fractions.items() if fraction < 1]:
                with suppress(OSError, ValueError):  # not started yet, or being written
                    self.fractions[path] = max(float(path.read_text()), self.fractions[path])
            finished_cost = sum(cost * self.fractions[path] for path, cost in self.costs.items())
            self.bar.set_description_str(self._format_count(), refresh=False)
            self.bar.update(min(1, finished_cost / sum(self.costs.values())) - self.bar.n)

    def _poll_workers(self) -> None:
        while not self.is_closed.wait(UPDATE_INTERVAL_SECONDS):
            self.update_bar()

    def _format_count(self) -> str:
        return f"{self.finished_count}/{self.fit_count} fits"
