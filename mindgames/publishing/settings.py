"""Where a run is published: two sections of its recipe."""

from pydantic import Field

from mindgames.core.errors import Settings

DEFAULT_PROJECT = "mindgames"  # on W&B


class Wandb(Settings):
    project: str | None = Field(None, description="Turns logging to W&B on")
    entity: str | None = None
    name: str | None = Field(None, description="The run's name; the folder's if unset")
    artifact: bool = Field(True, description="Upload the result as a `model` artifact")
    artifact_name: str | None = Field(None, description="`<name>-ckpt` if unset")
    artifact_aliases: tuple[str, ...] = ("latest", "end")


class Hub(Settings):
    repo: str | None = Field(None, description="OWNER/NAME; turns the push on")
    private: bool = True
