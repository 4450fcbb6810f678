"""The learning rate schedule of Vaswani et al. (2017), known as Noam."""

from dataclasses import dataclass

from fvcore.common.param_scheduler import ParamScheduler


@dataclass
class NoamSchedule(ParamScheduler):
    """Rises in a line through the warm-up, and then falls with the square root of the step."""

    width: int
    warmup_steps: int
    num_steps: int

    def __call__(self, where: float) -> float:
        step = round(where * self.num_steps) + 1
        return self.width**-0.5 * min(step**-0.5, step * max(self.warmup_steps, 1) ** -1.5)
