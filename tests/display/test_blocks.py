"""Tables in a terminal and in a log."""

import re
import sys

from kit.display.blocks import Grid, Status, as_text, show

BLOCKS = [Status("Failed", "bad"), Grid(["name", "rows"], [["[red]a\x1b[2J " + "word " * 12, 12]])]


def test_a_terminal_gets_colours_and_its_own_width_and_data_stays_text(monkeypatch, capsys):
    show(BLOCKS)
    assert capsys.readouterr().out == as_text(BLOCKS) + "\n"

    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    show(BLOCKS)

    printed = capsys.readouterr().out
    assert "31mFailed" in printed and r"[red]a\x1b[2J" in printed and printed.count("word") == 12
    assert max(map(len, re.sub(r"\x1b\[[\d;]*m", "", printed).splitlines())) <= 40
