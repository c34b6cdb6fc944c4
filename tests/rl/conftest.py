import numpy as np
import pytest


@pytest.fixture
def no_pictures(monkeypatch):
    """Drawing each evaluation's chart takes longer than a tiny run's training."""
    monkeypatch.setattr("agents.rl.training.curves.gantt_figure", lambda schedule: None)
    monkeypatch.setattr(
        "agents.rl.training.curves.figure_to_rgb", lambda figure: np.zeros((1, 1, 3), np.uint8)
    )
