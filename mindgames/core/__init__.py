"""The vocabulary, the play loop and the registry. Imports nothing else of mindgames."""

from mindgames.core.calls import tool_call
from mindgames.core.conversation import Conversation, ConversationOptions, Response
from mindgames.core.deal import MODEL_SEAT, Deal, Seat, each_kind, is_training_seed, training_seed
from mindgames.core.episode import Ending, Episode, Message, Reply, Tokens, Turn, Usage, read_episodes
from mindgames.core.errors import CannotJudge, ContextFull, GameError, IllegalMove, InputError, Outage, PolicyError
from mindgames.core.game import Bot, Game, Options
from mindgames.core.loop import play
from mindgames.core.policy import Policy, Request, Sampling
from mindgames.core.registry import game_class, game_names, make, make_policy
from mindgames.core.roster import Roster
from mindgames.core.task import Task, TaskOptions
from mindgames.core.text import without_thinking
from mindgames.core.tools import tool
