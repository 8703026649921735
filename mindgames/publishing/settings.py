"""Where a run is published: two sections of its recipe."""

from pydantic import Field

from mindgames.core.errors import Settings

DEFAULT_PROJECT = "mindgames"  # on W&B
WANDB_FILE = "wandb.json"  # in a training folder: its run, and how much of it has been sent


class Wandb(Settings):
    project: str | None = Field(None, description="Turns logging to W&B on")
    entity: str | None = Field(None, description="The user or team")
    name: str | None = Field(None, description="The run's name; the folder's if unset")
    artifact: bool = Field(True, description="Upload the result as a `model` artifact")
    artifact_name: str | None = Field(None, description="`<name>-ckpt` if unset")
    artifact_aliases: tuple[str, ...] = Field(("latest", "end"), description="Further names of that artifact")


class Hub(Settings):
    repo: str | None = Field(None, description="OWNER/NAME; turns the push on")
    private: bool = Field(True, description="Whether a new repository is private")
