from weightport.cli.progress import ProgressDisplay
from weightport.model.results import Step


def test_a_narrow_terminal_keeps_the_count_and_the_time_left_beside_long_losses(monkeypatch, capsys):
    for name, value in {"TTY_COMPATIBLE": "1", "FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "80"}.items():
        monkeypatch.setenv(name, value)
    with ProgressDisplay() as display:
        display(Step("training", 120, 300, "  ".join(f"loss_{number} 0.123" for number in range(12))))
    shown = capsys.readouterr().err
    assert all(part in shown for part in ("120/300", "-:--:--", "loss_11"))
