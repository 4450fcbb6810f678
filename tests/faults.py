"""Faults that a process of `tests.processes` sets up for itself before its command runs."""

import os
import resource
import signal
import subprocess
import time


def limit_file_size(num_bytes):
    """Writes beyond it then fail, as on a full disk."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (num_bytes, num_bytes))


def signal_in_step(number, step):
    """The whole group gets it in the middle of that step, counted from 0."""
    from detectron2.utils.events import get_event_storage
    from torch.optim.optimizer import register_optimizer_step_pre_hook

    def send(*_):
        if get_event_storage().iter == step:
            # From another process, as a scheduler's would be: workers obey their parent's.
            subprocess.run(
                ["bash", "-c", f"trap '' {int(number)}; kill -{int(number)} 0"], check=True
            )
            time.sleep(0.2)

    register_optimizer_step_pre_hook(send)


def signal_in_validation(number, step):
    from detectron2.utils.events import get_event_storage
    from torch.nn.modules.module import register_module_forward_pre_hook

    def send(module, _):
        is_model = type(module).__name__ == "SceneGraphRCNN"
        if is_model and not module.training and get_event_storage().iter == step:
            os.kill(os.getpid(), number)

    register_module_forward_pre_hook(send)


def die_while_saving(nth):
    """kill -9 when half of the nth checkpoint of this process is on disk."""
    import torch

    save, calls = torch.save, []

    def save_half(contents, file):
        save(contents, file)
        calls.append(1)
        if len(calls) == nth:
            file.truncate(file.tell() // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    torch.save = save_half


def count_steps(path):
    from detectron2.utils.events import get_event_storage
    from torch.optim.optimizer import register_optimizer_step_post_hook

    def note(*_):
        with open(path, "a") as file:
            print(get_event_storage().iter + 1, file=file)

    register_optimizer_step_post_hook(note)
