"""The workers that hold one table: which has which piece, and how a lost piece is made again."""

import logging
import pickle
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from plboost.cluster.connections import Connection, exchange, open_connections
from plboost.cluster.host import TABLE, Message, removal
from plboost.cluster.workers import POLL_SECONDS, free_workers, kept_dying, pickled, worker_threads
from plboost.errors import PlboostError

_ATTEMPTS = 4
# A nanny restarts its worker within seconds. Waiting for that spares the others the memory of its rows.
WAIT_FOR_REPLACEMENT_SECONDS = 10.0
LOOK_FOR_NEW_WORKERS_SECONDS = 10.0

_log = logging.getLogger("plboost")


@dataclass
class Journal:
    """The commands that bring a held thing to its present state."""

    lasting: list[bytes] = field(default_factory=list)
    #: Those of the round under way.
    passing: list[bytes] = field(default_factory=list)

    def settle(self, command: bytes) -> None:
        """Note a lasting command, after which the passing ones no longer matter."""
        self.passing.clear()
        self.lasting.append(command)


@dataclass
class Traffic:
    round_trips: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0


class Crew:
    """Pieces are fixed and answer in order, so a result never depends on which worker holds which."""

    def __init__(self, client: Any, openings: Sequence[Callable[[], bytes]]) -> None:
        """`openings` make, for each piece, the command that creates its table."""
        self._client, self._openings = client, openings
        self.n_pieces, self.traffic = len(openings), Traffic()
        self.journals = {TABLE: Journal()}
        self._numbers = count(TABLE + 1)
        self._deferred: list[tuple[int, bytes]] = []
        self._dropped: deque[int] = deque()
        self._pieces_of: dict[Connection, list[int]] = {}
        self._leaving: dict[Connection, list[int]] = {}
        self._to_build = set(range(self.n_pieces))
        self._full_strength, self._next_look = 0, 0.0

    def new_number(self) -> int:
        """The number of one more held thing, with an empty journal."""
        self.journals[number := next(self._numbers)] = Journal()
        return number

    def drop(self, held: int) -> None:
        """Free a held thing with the next message. The garbage collector may call this at any moment."""
        self._dropped.append(held)

    def defer(self, held: int, command: bytes) -> None:
        """Run a command with the next question. Its effect must be in the journal by then."""
        self._deferred.append((held, command))

    def ask(self, question: bytes, fold: Callable[[list[Any]], Any] | None = None) -> list[Any]:
        """Each piece's answer, in order; or with `fold`, some answers that cover each piece once."""
        script = [*self._take_deferred(), question]
        answers: dict[int, Any] = {}
        unanswered = set(range(self.n_pieces))
        if time.monotonic() >= self._next_look:
            self._spread_out()
        for _ in range(_ATTEMPTS):
            messages = self._messages(unanswered, script, fold)
            replies = exchange(self._client, messages)
            self.traffic.round_trips += 1
            self.traffic.bytes_sent += sum(map(len, messages.values()))
            self.traffic.bytes_received += sum(map(len, replies.values()))
            for connection, reply in replies.items():
                answers |= pickle.loads(reply)
                self._to_build -= unanswered.intersection(self._pieces_of[connection])
                unanswered.difference_update(self._pieces_of[connection])
            for connection in messages.keys() - replies.keys():
                self._lose(connection)
            if not unanswered:
                return [answers[piece] for piece in sorted(answers)]
            self._wait_for_replacement()
            self._spread_out(only_homeless=True)
        raise kept_dying()

    def close(self) -> None:
        for connection in self._pieces_of:
            connection.host.release()
        self._pieces_of.clear()

    def _take_deferred(self) -> list[bytes]:
        dropped = [self._dropped.popleft() for _ in range(len(self._dropped))]
        for held in dropped:
            del self.journals[held]
        deferred, self._deferred = self._deferred, []
        return [*map(removal, dropped), *(command for held, command in deferred if held in self.journals)]

    def _messages(
        self, pieces: set[int], script: list[bytes], fold: Callable[[list[Any]], Any] | None
    ) -> dict[Connection, bytes]:
        history = []
        for journal in self.journals.values() if self._to_build else ():
            history += journal.lasting + journal.passing
        messages = {}
        for connection, own in self._pieces_of.items():
            scripts = {
                piece: [self._openings[piece](), *history, script[-1]] if piece in self._to_build else script
                for piece in own
                if piece in pieces
            }
            if (leaving := self._leaving.pop(connection, [])) or scripts:
                messages[connection] = pickled(Message(scripts, fold, leaving))
        return messages

    def _lose(self, connection: Connection) -> None:
        _log.warning("Lost the worker %s. Its rows will be read again.", connection.address)
        self._to_build.update(self._pieces_of.pop(connection))
        connection.host.release()

    def _new_workers(self) -> list[str]:
        connected = {connection.address for connection in self._pieces_of}
        # Workers that hold pieces go on answering while paused, so wait only if there are none.
        found = (free_workers if connected else worker_threads)(self._client)
        return [address for address in found if address not in connected]

    def _wait_for_replacement(self) -> None:
        deadline = time.monotonic() + WAIT_FOR_REPLACEMENT_SECONDS
        while len(self._pieces_of) < self._full_strength and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            self._connect_new_workers()

    def _connect_new_workers(self) -> None:
        if wanted := self.n_pieces - len(self._pieces_of):
            self._pieces_of |= {
                connection: [] for connection in open_connections(self._client, self._new_workers()[:wanted])
            }

    def _spread_out(self, *, only_homeless: bool = False) -> None:
        """Give each homeless piece to the least loaded worker, then even the load out."""
        for _ in range(_ATTEMPTS):
            self._connect_new_workers()
            if self._pieces_of:
                break
        else:
            raise PlboostError("No worker could start plboost. The workers' logs say why.")
        loads = self._pieces_of.values()
        for piece in sorted(set(range(self.n_pieces)).difference(*loads)):
            min(loads, key=len).append(piece)
        while not only_homeless:
            busiest = max(self._pieces_of, key=lambda connection: len(self._pieces_of[connection]))
            if len(self._pieces_of[busiest]) - len(idlest := min(loads, key=len)) < 2:
                break
            idlest.append(piece := self._pieces_of[busiest].pop())
            self._leaving.setdefault(busiest, []).append(piece)
            self._to_build.add(piece)
        self._full_strength = len(self._pieces_of)
        self._next_look = time.monotonic() + LOOK_FOR_NEW_WORKERS_SECONDS
