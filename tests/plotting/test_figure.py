"""Saving figures."""

import pytest

from asrlm.plotting.figure import create_figure

pytest.importorskip("matplotlib", reason="needs the plot extra")


@pytest.mark.parametrize("file_name", ["p.png", "p.SVG", "p.pdf"])
def test_create_figure_is_reproducible_and_keeps_the_file_after_an_error(tmp_path, file_name):
    def draw_figure(should_fail=False):
        with create_figure(tmp_path / file_name) as figure:
            figure.text(0, 0, "$x^$")
            if should_fail:
                raise ZeroDivisionError
        return (tmp_path / file_name).read_bytes()

    expected = draw_figure()
    assert draw_figure() == expected
    with pytest.raises(ZeroDivisionError):
        draw_figure(should_fail=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [expected]
