"""Progress bars for training."""

import sys

from tqdm import tqdm

_BAR_FORMAT = "{desc:<16}{percentage:3.0f}% |{bar}| {elapsed}"


class Progress:
    """One bar for each step. `enabled` is True, False, or None for terminals only."""

    def __init__(self, enabled: bool | None) -> None:
        is_terminal = bool(sys.stderr and sys.stderr.isatty())
        self._enabled = is_terminal if enabled is None else enabled
        self._bar: tqdm | None = None

    def start_step(self, name: str, total: float = 1) -> None:
        self._finish_step()
        if self._enabled:
            self._bar = tqdm(
                desc=name, total=total, bar_format=_BAR_FORMAT, mininterval=1
            )

    def advance(self, amount: float) -> None:
        if self._bar is not None:
            self._bar.update(min(amount, max(self._bar.total - self._bar.n - 1e-9, 0)))

    def _finish_step(self) -> None:
        if self._bar is not None:
            self.advance(self._bar.total)
            self.close()

    def write_summary(self, text: str) -> None:
        self._finish_step()
        if self._enabled:
            tqdm.write(text, sys.stderr)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
