"""What `mindgames serve` can be told."""

from typing import Annotated, Any, Literal

from pydantic import Field

from mindgames.core.errors import AnyCase, Settings


class ServerSettings(Settings):
    game: str
    options: dict[str, Any] = {}  # these win over a row's
    reward: Annotated[Literal["score", "success", "strict"], AnyCase] = "strict"
    host: str = "127.0.0.1"
    port: int = Field(8200, ge=0, le=65535)
    max_sessions: int = Field(10_000, ge=1)
    session_seconds: float = Field(3600, gt=0)
    max_body_mb: float = Field(8, gt=0)
