"""One scene of a batch, whose failure is a result unless it would befall the rest too."""

from collections.abc import Generator
from contextlib import AbstractContextManager

from rsisr.arguments import OnProgress
from rsisr.errors import ModelError, RsisrError, UsageError
from rsisr.pipeline.job import upscale_scene
from rsisr.pipeline.options import Result
from rsisr.pipeline.tasks import Task
from rsisr.pipeline.weights import Weights

Results = Generator[Result, None, None]

# These come from the options, the weights or the device, so the next scene would fare no better.
FATAL = UsageError, ModelError


def attempt(
    task: Task, weights: Weights, progress: OnProgress, turn: AbstractContextManager[object]
) -> Result:
    try:
        return upscale_scene(task.source, task.out, task.options, weights, progress, turn)
    except FATAL:
        raise
    except RsisrError as error:
        return failure(task, weights, str(error))
    except Exception as error:
        cause = f"unexpected {type(error).__name__} ({error})"
        return failure(task, weights, f"{task.source}: {cause}; run it again, or report it")


def failure(task: Task, weights: Weights, message: str) -> Result:
    line = " ".join(message.splitlines())
    return Result("failed", task.source, model=weights.recipe.name, error=line)
