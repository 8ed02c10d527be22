"""Messages to and from each worker's `Host`.

A host is a Dask actor, so the scheduler frees it when the driver dies, and reports its loss. Messages go over
the client's own connections, all in one turn of its event loop: a task costs fifteen times as much, and an
`Actor` handle twice as much.
"""

import asyncio
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from plboost.cluster.host import Host
from plboost.cluster.workers import POLL_SECONDS, cannot_import, distributed, free_workers, versions

_DIRECT_CONTACT_SECONDS = 3.0
_WATCH_SECONDS = 0.2
_AHEAD_OF_OTHER_TASKS = 1000


@dataclass(frozen=True, eq=False)
class Connection:
    address: str
    host: Any  # the actor's future
    is_direct: bool


def open_connections(client: Any, addresses: Iterable[str]) -> list[Connection]:
    """Start a host on each of these workers that neither dies nor pauses first."""
    hosts = {
        address: client.submit(
            Host, versions(), actor=True, workers=[address], pure=False, priority=_AHEAD_OF_OTHER_TASKS
        )
        for address in addresses
    }
    while starting := [address for address, host in hosts.items() if not host.done()]:
        time.sleep(POLL_SECONDS)
        for address in set(starting) - set(free_workers(client)):
            hosts.pop(address).release()
    for address, host in list(hosts.items()):
        if host.status == "error" and isinstance(error := host.exception(), ImportError):
            raise cannot_import(error)
        if host.status != "finished":
            hosts.pop(address).release()
    routes = client.sync(_find_direct_routes, client, list(hosts))
    return [Connection(*started, is_direct) for started, is_direct in zip(hosts.items(), routes, strict=True)]


async def _find_direct_routes(client: Any, addresses: list[str]) -> list[bool]:
    async def is_direct(address: str) -> bool:
        if client.direct_to_workers is not None:
            return bool(client.direct_to_workers)
        try:
            await asyncio.wait_for(client.rpc(address).identity(), _DIRECT_CONTACT_SECONDS)
        except OSError:
            return False
        return True

    return await asyncio.gather(*map(is_direct, addresses))


def exchange(client: Any, messages: Mapping[Connection, bytes]) -> dict[Connection, bytes]:
    """Send all the messages at once. A host that is lost has no reply; one that raises, raises here."""
    replies = client.sync(_exchange, client, messages)
    for reply in replies.values():
        if reply["status"] != "OK":
            error = reply["exception"]
            raise cannot_import(error) if isinstance(error, ImportError) else error
    return {connection: reply["result"] for connection, reply in replies.items()}


async def _exchange(client: Any, messages: Mapping[Connection, bytes]) -> dict[Connection, Any]:
    asked = {asyncio.ensure_future(_ask(client, *addressed)): addressed[0] for addressed in messages.items()}
    waiting = set(asked)
    while waiting:
        _, waiting = await asyncio.wait(waiting, timeout=_WATCH_SECONDS)
        # A connection to a frozen or vanished machine stays open. The scheduler misses its heartbeat.
        for task in [task for task in waiting if asked[task].host.status != "finished"]:
            task.cancel()
            waiting.remove(task)
            del asked[task]
    return {connection: reply for task, connection in asked.items() if (reply := task.result()) is not None}


async def _ask(client: Any, connection: Connection, message: bytes) -> Any:
    """The one use of Dask's private `actor_execute`. A paused worker answers it too."""
    call = {
        "op": "actor_execute",
        "actor": connection.host.key,
        "function": "run",
        "args": [distributed.protocol.to_serialize(message)],
    }
    try:
        if connection.is_direct:
            return await getattr(client.rpc(connection.address), call.pop("op"))(**call)
        return await client.scheduler.proxy(worker=connection.address, msg=call)
    except Exception as error:
        # The worker is gone, or has restarted without the host. The scheduler relays that KeyError as text.
        if isinstance(error, OSError) or connection.host.key in str(error):
            return None
        raise
