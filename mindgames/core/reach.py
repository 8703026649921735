"""What a setting bears on, which its field says by its type: `steps: Adjustable[int]`.

A resume, a sweep's shared warm starts and a report's groups of seeds all go by this.
"""

from enum import Enum, auto
from typing import Annotated, TypeVar

from pydantic import BaseModel

T = TypeVar("T")


class Reach(Enum):
    RUN = auto()  # every result, from the warm start on
    GRPO = auto()
    EVALUATION = auto()
    PACE = auto()  # where, how fast and how far a run goes, which a resume may change
    NOTHING = auto()  # runs that differ only by this are runs of one setting


ForRun = Annotated[T, Reach.RUN]
ForGrpo = Annotated[T, Reach.GRPO]
ForEvaluation = Annotated[T, Reach.EVALUATION]
Adjustable = Annotated[T, Reach.PACE]
Incidental = Annotated[T, Reach.NOTHING]


def reach_of(model: type[BaseModel], key: str) -> Reach:
    """Of a dotted key. A field that says nothing has the reach of its section, and at the top that of the whole run."""
    reach = Reach.RUN
    for name in key.split("."):
        if (field := getattr(model, "model_fields", {}).get(name)) is None:
            break
        reach, model = next((each for each in field.metadata if isinstance(each, Reach)), reach), field.annotation
    return reach
