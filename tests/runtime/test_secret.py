import os
import stat
import threading
from pathlib import Path

import pytest
import uvicorn
from fastapi import FastAPI

from mindgames.core import InputError
from mindgames.runtime import secret
from mindgames.runtime.ports import answers, free_port, get
from mindgames.swift.about import ABOUT_ROUTE
from mindgames.training.ms_swift.servers import Servers


def test_a_server_beyond_loopback_makes_the_users_secret_once(machine):
    assert secret.of_server("127.0.0.1") == "" and secret.header() == {}
    made, file = secret.of_server("0.0.0.0"), Path(secret.USERS_FILE).expanduser()
    assert len(made) > 40 and secret.of_server("10.0.0.7") == made
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    file.write_bytes(f"\ufeff{made} \r\n".encode())  # as a copy by hand may leave it
    assert secret.header() == {"Authorization": f"Bearer {made}"}
    os.environ[secret.VARIABLE] = "given"
    assert secret.of_server("127.0.0.1") == secret.of_server("0.0.0.0") == "given"
    os.environ[secret.VARIABLE] = "two\nlines"
    with pytest.raises(InputError, match="one line"):
        secret.header()


def test_a_run_on_loopback_needs_no_home_folder(machine):
    os.environ["HOME"] = os.devnull
    assert secret.header() == {}


def test_a_trainer_without_the_secret_is_told_where_to_get_it(machine):
    app, port = FastAPI(), free_port()
    app.get(ABOUT_ROUTE)(lambda: "here")
    app.add_middleware(secret.RequireSecret, "right")
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_level="error"))
    (thread := threading.Thread(target=server.run)).start()
    try:
        while not answers("127.0.0.1", port):
            pass
        statuses = [get("127.0.0.1", port, ABOUT_ROUTE, 30, secret.header(key))[0] for key in ("", "righ", "right")]
        assert statuses == [401, 401, 200]
        with pytest.raises(InputError, match=f"asks for its secret; copy {secret.USERS_FILE}"):
            Servers({"vllm_server_port": port}, print).look()
    finally:
        server.should_exit = True
        thread.join()
