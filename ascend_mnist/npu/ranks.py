"""Starts one process for each card, and tells a process which rank it is.

HCCL reads the job's layout from environment variables and a rank table, and so does this module.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from ascend_mnist.errors import CommandError, InputError
from ascend_mnist.runtime.device import explanation, say

_MOST_CARDS = 16  # in one machine
_DEVICES = Path("/dev")
_CARD_ADDRESSES = Path("/etc/hccn.conf")
_MODELARTS_TABLE = "jobstart_hccl.json"
_SECONDS_TO_END = 2  # between SIGTERM and SIGKILL
_LOG_LINES_SHOWN = 20
_LOG_BYTES_READ = 100_000
_PR_SET_PDEATHSIG = 1

# With CM_CHIEF_IP in place of a rank table, only HCCL knows these. They are kept by variable name.
from_hccl: dict[str, int] = {}


def size() -> int:
    """Returns the number of ranks, on all machines."""
    return _number("RANK_SIZE", 0) or _number("CM_WORKER_SIZE", 0) or 1


def rank() -> int:
    """Returns this process's rank, from 0."""
    return _number("RANK_ID", 0) if size() > 1 else 0


def local_rank() -> int:
    """Returns this process's rank among those on its machine."""
    return _number("ASCEND_DEVICE_ID", _number("DEVICE_ID", rank())) if size() > 1 else 0


def local_size() -> int:
    """Returns the number of ranks on this machine."""
    if size() > 1 and os.environ.get("RANK_TABLE_FILE"):
        for server in _read_servers(_given_table()).values():
            if rank() in server:
                return len(server)
    return from_hccl.get("LOCAL_SIZE", size())


def is_given() -> bool:
    """Whether the environment gives this process's rank. With CM_CHIEF_IP it does not."""
    return "RANK_ID" in os.environ


def _number(variable: str, default: int) -> int:
    value = os.environ.get(variable, "").strip()
    if value and not re.fullmatch("[0-9]{1,6}", value):
        raise InputError(f"{variable} is {value!r}. Set it to an integer, or unset it.")
    return from_hccl.get(variable, int(value) if value else default)


def become_first_rank(cards: int) -> None:
    """Sets the variables that rank 0 would get, for a rehearsal or for a single card."""
    os.environ.pop("CM_WORKER_SIZE", None)
    os.environ.update(RANK_SIZE=str(cards), RANK_ID="0")
    os.environ.setdefault("ASCEND_DEVICE_ID", os.environ.get("DEVICE_ID", "0"))
    os.environ.setdefault("JOB_ID", "ascend-mnist")


def prepare_hccl() -> None:
    """Checks the variables of a rank. With a wrong one, HCCL hangs or silently stays off."""
    os.environ.setdefault("JOB_ID", "ascend-mnist")  # Huawei's optimiser wrappers crash without it
    if "CM_CHIEF_IP" in os.environ:
        for variable in ("RANK_TABLE_FILE", "RANK_SIZE", "RANK_ID"):
            if variable in os.environ:
                raise InputError(f"CM_CHIEF_IP and {variable} are both set. Unset one of them.")
        return
    for variable in ("RANK_ID", "RANK_TABLE_FILE"):
        if not os.environ.get(variable):
            raise InputError(
                f"This job has {size()} ranks, but {variable} is not set.\n"
                f"To start one process for each card, unset RANK_ID and pass --cards {size()}."
            )
    if rank() >= size():
        raise InputError(f"RANK_ID is {rank()}, but it must be below RANK_SIZE, which is {size()}.")
    table = _given_table()
    os.environ["RANK_TABLE_FILE"] = str(table)
    listed = sum(map(len, _read_servers(table).values()))
    # Huawei's optimisers divide by RANK_SIZE, and never compare it with the table.
    if listed not in (0, size()):
        raise InputError(f"RANK_SIZE is {size()}, but {table} lists {listed} cards.")


def start_ranks(cards: int | None) -> None:
    """Runs this process's command again for each card, and then exits.

    It returns in a process that is a rank already, and where there is only one card.
    """
    if size() > 1 and (is_given() or "CM_CHIEF_IP" in os.environ):
        if cards and cards not in (size(), local_size()):
            say(f"Ignoring --cards {cards}: this process was started as one of {size()} ranks.")
        return
    if cards is None:
        return
    if cards > _MOST_CARDS:
        raise InputError(f"--cards counts the cards of one machine, so at most {_MOST_CARDS}.")
    table = _given_table() if os.environ.get("RANK_TABLE_FILE") else None
    servers = _read_servers(table) if table else {}
    if cards == 1 and len(servers) < 2:
        become_first_rank(1)
        return
    if table is None:
        devices = _local_devices(cards)
        own_ranks, total = list(range(cards)), cards
    else:
        own_ranks, total = _ranks_here(servers, table, cards), sum(map(len, servers.values()))

    folder = Path(tempfile.mkdtemp(prefix="ascend-mnist-ranks-"))
    if table is None:
        table = folder / "rank_table.json"
        servers_field = [{"server_id": "0", "device": devices}]
        fields = {"status": "completed", "version": "1.0", "server_count": "1"}
        table.write_text(json.dumps({**fields, "server_list": servers_field}, indent=2))
    say(f"Starting {cards} of {total} ranks. The logs of all but the first are in {folder}")
    shared = {"JOB_ID": "ascend-mnist", "PYTHONUNBUFFERED": "1", **os.environ}
    shared.update(RANK_SIZE=str(total), RANK_TABLE_FILE=str(table))
    _run_ranks([sys.executable, *sys.argv], own_ranks, shared, folder)
    raise SystemExit(0)


def _given_table() -> Path:
    path = Path(os.environ["RANK_TABLE_FILE"]).absolute()
    return path / _MODELARTS_TABLE if path.is_dir() else path  # ModelArts may name its folder


def _read_servers(table: Path) -> dict[str, dict[int, str]]:
    """Returns each server's ranks with their cards' addresses, or {} for another kind of table."""
    try:
        return {
            str(server["server_id"]): {
                int(device["rank_id"]): device.get("device_ip", "") for device in server["device"]
            }
            for server in json.loads(table.read_bytes()).get("server_list", [])
        }
    except OSError as error:
        raise InputError(f"RANK_TABLE_FILE names {table}: {error.strerror}.") from error
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"RANK_TABLE_FILE names {table}, which is not a rank table.") from error


def _ranks_here(servers: dict[str, dict[int, str]], table: Path, cards: int) -> list[int]:
    """Finds this machine in the user's table, by SERVER_ID or by the addresses of its cards."""
    if not servers:
        raise InputError(f"{table} has no server_list. Use a rank table of version 1.0 or 1.2.")
    if len(servers) == 1:
        names = list(servers)
    elif "SERVER_ID" in os.environ:
        names = [name for name in servers if name == os.environ["SERVER_ID"]]
    else:
        addresses = set(_card_addresses().values())
        names = [name for name, server in servers.items() if addresses & set(server.values())]
    if len(names) != 1:
        raise InputError(
            f"{table} lists {len(servers)} machines. Say which one this is, by setting SERVER_ID "
            f"to one of: {', '.join(servers)}"
        )
    own_ranks = sorted(servers[names[0]])
    if len(own_ranks) != cards:
        raise InputError(
            f"{table} lists {len(own_ranks)} cards for this machine. "
            f"Pass --cards {len(own_ranks)}, or unset RANK_TABLE_FILE."
        )
    return own_ranks


def _local_devices(cards: int) -> list[dict[str, str]]:
    """Returns the rank table's entries for the first cards of this machine."""
    found = [re.fullmatch(r"davinci(\d+)", path.name) for path in _DEVICES.glob("davinci*")]
    # The table takes physical numbers, and a container may have been given cards 4 to 7.
    physical = sorted(int(match[1]) for match in found if match) or list(range(_MOST_CARDS))
    visible = re.findall(r"\d+", os.environ.get("ASCEND_RT_VISIBLE_DEVICES", ""))
    if visible:
        physical = [physical[index] for index in map(int, visible) if index < len(physical)]
    if len(physical) < cards:
        raise InputError(f"--cards is {cards}, but this process can see only {len(physical)}.")
    addresses = _card_addresses()
    devices = []
    for rank_id, card in enumerate(physical[:cards]):
        address = {"device_ip": addresses[card]} if card in addresses else {}  # a 910 needs it
        devices.append({"device_id": str(card), **address, "rank_id": str(rank_id)})
    return devices


def _card_addresses() -> dict[int, str]:
    try:
        text = _CARD_ADDRESSES.read_text(errors="replace")
    except OSError:
        return {}
    return {int(card): ip for card, ip in re.findall(r"(?m)^address_(\d+)\s*=\s*(\S+)", text)}


def _run_ranks(command: list[str], ranks: list[int], shared: dict[str, str], logs: Path) -> None:
    """Ends all ranks when one fails. HCCL would let the others wait for half an hour."""
    processes: dict[int, subprocess.Popen[bytes]] = {}
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) is not signal.SIG_IGN:  # as it is under nohup
            signal.signal(stop, lambda number, _: sys.exit(128 + number))
    try:
        for card, rank_id in enumerate(ranks):
            own = {"RANK_ID": str(rank_id), "ASCEND_DEVICE_ID": str(card), "DEVICE_ID": str(card)}
            log = logs / f"rank_{rank_id}.log" if card else None
            processes[rank_id] = _start(command, {**shared, **own}, log)
        while True:
            statuses = {rank_id: process.poll() for rank_id, process in processes.items()}
            failed = [rank_id for rank_id, status in statuses.items() if status]
            if failed or None not in statuses.values():
                break
            time.sleep(0.05)
    finally:
        _end(list(processes.values()))
    if failed:
        raise _failure(failed[0], processes[failed[0]].returncode, logs)


def _start(command: list[str], env: dict[str, str], log: Path | None) -> subprocess.Popen[bytes]:
    def end_with_parent() -> None:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))

    with contextlib.ExitStack() as files:
        streams: dict[str, Any] = {}
        if log is not None:
            file = files.enter_context(log.open("xb"))
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
        # In a process group of its own, so that ending a rank also ends its data workers.
        return subprocess.Popen(
            command, env=env, start_new_session=True, preexec_fn=end_with_parent, **streams
        )


def _end(processes: list[subprocess.Popen[bytes]]) -> None:
    for stop in (signal.SIGTERM, signal.SIGKILL):
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, stop)
        deadline = time.monotonic() + _SECONDS_TO_END
        for process in processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline - time.monotonic()))


def _failure(rank_id: int, status: int, logs: Path) -> CommandError:
    how = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
    message = f"Rank {rank_id} {how}, so the other ranks were ended."
    log = logs / f"rank_{rank_id}.log"
    if log.exists():  # the first rank has none, as its output is on the screen
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - _LOG_BYTES_READ))
            lines = file.read().decode(errors="replace").splitlines()
        ending = "\n".join(lines[-_LOG_LINES_SHOWN:])
        message += f"\nThe end of {log}:\n{ending}"
        causes = explanation("\n".join(lines))
        if causes and "Cause:" not in ending:  # a rank that was not aborted has explained itself
            message += f"\n{causes}"
    return InputError(message) if status == InputError.exit_status else CommandError(message)
