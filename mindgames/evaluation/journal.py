"""The paid replies of an unfinished episode. A game is fixed by its deal, so replaying them restores it."""

import hashlib
import json
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from pydantic import TypeAdapter

from mindgames.core import Game, Message, Reply, Request
from mindgames.core.errors import InputError
from mindgames.core.files import sync
from mindgames.core.identity import literal_deal, recorded_options
from mindgames.core.reading import BROKEN_OFF
from mindgames.evaluation.folder import EvaluationFolder, Key, append_record, read_records
from mindgames.evaluation.plan import Plan, dealt


@dataclass(frozen=True, slots=True)
class _Entry:
    turn: int
    prompt: str  # a digest: a reply is replayed only to the prompt that it answered
    reply: Reply
    continues: bool | None = None  # the prompt held the seat's earlier replies, as they were written


_ENTRY = TypeAdapter(_Entry)


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._unsynced = [path.parent]  # only the first reply adds a name to it
        self._game: Game | None = None
        self._hashed: list[Message] = []
        self._hash = hashlib.sha256(b"[")
        self._read()

    def _read(self) -> None:
        path = self._path
        try:
            entries = [_ENTRY.validate_python(record) for record in read_records(path)]
        except ValueError as error:
            cause = error if isinstance(error, InputError) else f"{path}: not a journal of replies"
            raise InputError(f"{cause}; delete that file to play its episode from the start") from None
        self.unused = [entry.reply for entry in entries]  # those that were there at the start, until they are recalled
        whole = [entry for entry in entries if entry.reply.finish_reason not in BROKEN_OFF]
        self._replies = {(entry.turn, entry.prompt): entry.reply for entry in whole}
        # Release d1c9b59 wrote Tetris's calls otherwise in a prompt, so such a reply is known by the one before it.
        self._after = {entry.turn: (last.reply, entry.prompt) for last, entry in pairwise(whole) if not entry.continues}

    def recall(self, request: Request) -> Reply | None:
        if self._game is not None and self._game is not request.game:  # an outage has started the episode again
            self._read()
        self._game = request.game
        if not self._replies:
            return None
        last, prompt = self._after.get(request.turn, (None, ""))
        if not (request.tools and request.earlier and request.earlier[-1].reply == last):
            prompt = self._digest(request)
        if reply := self._replies.pop((request.turn, prompt), None):
            self.unused.remove(reply)
        return reply

    def record(self, request: Request, reply: Reply) -> Reply:
        """Store a reply, less the token ids that only training needs."""
        continues = bool(request.earlier) or None
        entry = _Entry(request.turn, self._digest(request), replace(reply, tokens=None), continues)
        append_record(self._path, _ENTRY.dump_python(entry, exclude_none=True))
        return entry.reply

    def sync(self) -> None:
        sync(self._path, *self._unsynced)
        self._unsynced = []

    def _digest(self, request: Request) -> str:
        """The digest of the prompt's JSON. In a conversation, only the new messages are hashed."""
        messages, known = request.messages, len(self._hashed)
        if not (request.earlier and messages[:known] == self._hashed):
            self._hash, known = hashlib.sha256(b"["), 0
        if new := messages[known:]:
            self._hash.update((", " * bool(known) + json.dumps(new)[1:-1]).encode())
        self._hashed, whole = list(messages), self._hash.copy()
        whole.update(b"]")
        return whole.hexdigest()[:16]


def migrate_journals(folder: EvaluationFolder, plan: Plan) -> None:
    """Rename the journals that an earlier release named by a deal's literal options. This can be interrupted."""
    strays = {key for key in folder.journal_keys() if not plan.asks_for(key)}
    for key, deal in plan.pending() if strays else ():
        if game := dealt(deal):
            former = Key(literal_deal(game.name, game.seed, recorded_options(game.options)), key.repeat)
            if former in strays and not folder.journal(key).exists():
                folder.journal(former).rename(folder.journal(key))
                strays.remove(former)
