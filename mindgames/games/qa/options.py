"""Where the questions are, how their rows are laid out, and how answers are compared."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, field_validator

from mindgames.core.errors import AnyCase
from mindgames.core.identity import adjustable
from mindgames.environments.mcp_options import McpOptions

HUB = "hf:"
Comparison = Literal["math", "text", "choice"]
AnswerForm = Literal["letter", "index", "position", "text"]
AnswerList = Literal["any", "all", "text"]
_COLUMNS = ("column_names", "question_column", "answer_column", "choices_column")
LAYOUT = ("subset", "split", *_COLUMNS, "answer_form", "answer_list", "shuffle_choices", "skip_unanswered")
_TOOLS = ("tools", "max_calls", "mcp", "mcp_tools", "mcp_shared")


class QAOptions(McpOptions):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # a split or a column may be called 2024
    # `contents` stands for all that says where the rows are, so a deal is the same wherever they are kept.
    display_options = ("file", *LAYOUT, "style", "time_limit", "test_sets", *_TOOLS)

    file: Path = Field(description=f"Required: a .jsonl, .csv, .tsv or .parquet file, or {HUB}OWNER/NAME on the Hub")
    subset: str | None = Field(None, description="The Hub dataset's subset (configuration), if it has several")
    split: str | None = Field(None, description="The Hub dataset's split, if it has several")
    column_names: str | None = Field(None, description="For a CSV file with no line of names, as in question,answer")
    question_column: str | None = Field(
        None, description="A column, a nested field or several to join, as in story,item.text. Unless set: the usual"
    )
    answer_column: str | None = Field(
        None, description="A column or a nested field, as in key.0.text. Unless set: `answer`, or another usual name"
    )
    choices_column: str | None = Field(
        None, description="A column of lists, or a column for each choice, as in A,B,C,D. Unless set: the usual"
    )
    answer_form: Annotated[AnswerForm | None, AnyCase] = Field(
        None, description="How the file names the right choice, if that is unclear. `index` is from 0, `position` 1"
    )
    answer_list: Annotated[AnswerList | None, AnyCase] = Field(
        None, description="What a list of answers asks for, if that is unclear: `any` entry, `all`, or its very `text`"
    )
    shuffle_choices: bool | None = Field(None, description="Unless set: only if their order gives the answer away")
    skip_unanswered: bool = Field(False, description="Leave out a row that no reply could get right, and not refuse")
    compare: Annotated[Comparison | None, AnyCase] = Field(
        None, description="Unless set: `choice` if the rows have choices, or else `math`"
    )
    time_limit: float = Field(5.0, ge=0.1, le=60, description="CPU seconds for comparing an answer, or for one call")
    tools: Annotated[Literal["python"] | None, AnyCase] = Field(
        None, description="`python`: the model may run code in a sandbox before it answers"
    )
    style: Annotated[Literal["full", "terse"], AnyCase] = Field(
        "full", description="`terse`: the bare question, with no word on how to mark the answer"
    )
    contents: str | None = Field(
        None, description="A digest of the rows, which the game fills in. Give a record's own to refuse any others"
    )
    test_sets: tuple[dict[str, Any], ...] | None = Field(
        None, description="The options of each file whose questions training never asks. A training run fills it in"
    )

    @field_validator("file", mode="before")
    @classmethod
    def _one_spelling_of_the_hub(cls, file: Any) -> Any:
        for prefix in ("hf://datasets/", "https://huggingface.co/datasets/"):
            if isinstance(file, str) and file.startswith(prefix):
                return HUB + file.removeprefix(prefix)
        return file

    @field_validator("test_sets")
    @classmethod
    def _as_recorded(cls, sets: tuple[dict[str, Any], ...] | None) -> tuple[dict[str, Any], ...] | None:
        """Drop the adjustable options. Otherwise a new `timeout` would change this option, which a resume refuses."""
        return sets and tuple({name: each[name] for name in each if name not in adjustable(cls)} for each in sets)
