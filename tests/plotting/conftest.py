from itertools import combinations

import pytest


@pytest.fixture
def saved_axes(monkeypatch, tmp_path):
    """The axes of the last figure saved. Saving asserts that texts fit and do not overlap."""
    figure_class = pytest.importorskip("matplotlib.figure", reason="needs the plot extra").Figure
    monkeypatch.chdir(tmp_path)
    original_savefig = figure_class.savefig
    axes_list = []

    def check_and_save(figure, *arguments, **options):
        axes_list[:] = figure.axes
        for axes in axes_list:
            boxes = [text.get_window_extent() for text in axes.texts]
            assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
            assert all(axes.bbox.x0 - 1 < box.x0 < box.x1 < axes.bbox.x1 + 1 for box in boxes)
        original_savefig(figure, *arguments, **options)

    monkeypatch.setattr(figure_class, "savefig", check_and_save)
    return axes_list
