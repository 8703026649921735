"""Where the questions are, how their rows are laid out, and how answers are compared."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, field_validator

from mindgames.core import TaskOptions
from mindgames.core.errors import AnyCase

HUB = "hf:"
Comparison = Literal["math", "text", "choice"]
AnswerForm = Literal["letter", "index", "position", "text"]
LAYOUT = ("subset", "split", "question_column", "answer_column", "choices_column", "answer_form", "skip_unanswered")


class QAOptions(TaskOptions):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # a split or a column may be called 2024
    # `contents` stands for all that says where the rows are, so a deal is the same wherever they are kept.
    display_options = ("file", *LAYOUT, "style", "time_limit")

    file: Path = Field(description=f"Required: a .jsonl, .csv, .tsv or .parquet file, or {HUB}OWNER/NAME on the Hub")
    subset: str | None = Field(None, description="The Hub dataset's subset (configuration), if it has several")
    split: str | None = Field(None, description="The Hub dataset's split, if it has several")
    question_column: str | None = Field(None, description="Unless set: `question`, or else `problem`")
    answer_column: str | None = Field(None, description="Unless set: `answer`, or else `answerKey` or `solution`")
    choices_column: str | None = Field(
        None, description="A column of lists, or a column for each choice, as in A,B,C,D. Unless set: `choices`"
    )
    answer_form: Annotated[AnswerForm | None, AnyCase] = Field(
        None, description="How the file names the right choice, if that is unclear. `index` is from 0, `position` 1"
    )
    skip_unanswered: bool = Field(False, description="Leave out a row with no usable answer, and not refuse the file")
    compare: Annotated[Comparison | None, AnyCase] = Field(
        None, description="Unless set: `choice` if the rows have choices, or else `math`"
    )
    time_limit: float = Field(5.0, ge=0.1, le=60, description="CPU seconds that math-verify may take over an answer")
    style: Annotated[Literal["full", "terse"], AnyCase] = Field(
        "full", description="`terse`: the bare question, with no word on how to mark the answer"
    )
    contents: str | None = Field(
        None, description="A digest of the rows, which the game fills in. Give a record's own to refuse any others"
    )

    @field_validator("file", mode="before")
    @classmethod
    def _one_spelling_of_the_hub(cls, file: Any) -> Any:
        for prefix in ("hf://datasets/", "https://huggingface.co/datasets/"):
            if isinstance(file, str) and file.startswith(prefix):
                return HUB + file.removeprefix(prefix)
        return file
