"""Answer questions from a file or a Hub dataset."""

from mindgames.games.qa.game import QA
from mindgames.games.qa.options import QAOptions

__all__ = ["QA", "QAOptions"]
