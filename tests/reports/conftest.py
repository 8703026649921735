import pytest
from matplotlib.figure import Figure


@pytest.fixture
def drawn(monkeypatch):
    """The figures that would have been saved, by file name."""
    figures = {}

    def save(figure, draft, **_):
        draft.touch()
        figures[draft.stem.removeprefix(".")] = figure

    monkeypatch.setattr(Figure, "savefig", save)
    return figures
