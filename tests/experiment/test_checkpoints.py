import errno
import io
from contextlib import nullcontext

import pytest
import torch

from foxhunt_lit.errors import Interrupted
from foxhunt_lit.experiment import checkpoints


@pytest.mark.parametrize("cause", [Interrupted(), OSError(errno.ENOSPC, "No space left on device")], ids=repr)
def test_a_save_that_is_cut_short_at_any_write_raises_what_cut_it(cause, tmp_path, monkeypatch):
    class File(io.BytesIO):
        def __init__(self, fails_at=None):
            self.writes, self.fails_at = 0, fails_at

        def write(self, data):
            self.writes += 1
            if self.writes == self.fails_at:
                raise cause
            return super().write(data)

    def save_to(file):
        monkeypatch.setattr(checkpoints, "atomic", lambda _: nullcontext(file))
        checkpoints.save_tensors({"weights": torch.ones(3)}, tmp_path / "last.ckpt")

    save_to(whole := File())
    assert whole.writes > 1
    for write in range(1, whole.writes + 1):
        with pytest.raises(type(cause)):
            save_to(File(fails_at=write))
