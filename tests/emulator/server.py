"""fakesnow's HTTP application, with sign-in and queries routed to the stricter sessions."""

import asyncio
import base64
import gzip
import json
import secrets
import socket
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor

import uvicorn
from fakesnow.converter import from_binding
from fakesnow.server import SERVER_VERSION, routes, shared_fs, to_token
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from . import Refused, external, metadata  # noqa: F401  (they register their commands)
from .access import TOKEN
from .account import Account
from .session import Session

account = Account(shared_fs.duck_conn)
sessions = {}
# Statements wait for locks, so each needs a thread of its own.
threads = ThreadPoolExecutor(64)


def listen(port):
    app = Starlette(
        routes=[
            Route("/session/v1/login-request", login, methods=["POST"]),
            Route("/session", logout, methods=["POST"]),
            Route("/session/heartbeat", lambda _: success(None), methods=["POST"]),
            Route("/queries/v1/query-request", query, methods=["POST"]),
            Route("/emulator/fault", plan_fault, methods=["POST"]),
            Route("/session/authenticator-request", single_sign_on, methods=["POST"]),
            Route("/emulator/delay", set_delay, methods=["POST"]),
            Route("/emulator/statements/{database}", statements),
            *routes,
        ]
    )
    config = uvicorn.Config(app, log_level="warning", lifespan="off", timeout_keep_alive=24 * 3600)
    server = uvicorn.Server(config)
    account.open_sockets = lambda: {protocol.client for protocol in list(server.server_state.connections)}
    listener = socket.create_server(("127.0.0.1", port))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return server, listener


async def body_of(request):
    body = await request.body()
    return json.loads(gzip.decompress(body) if request.headers.get("Content-Encoding") == "gzip" else body)


def in_thread(function, *arguments):
    return asyncio.get_running_loop().run_in_executor(threads, function, *arguments)


def success(data):
    return JSONResponse({"data": data, "success": True})


def failure(error):
    code = f"{error.number:06d}"
    data = {"errorCode": code, "sqlState": error.state, "queryId": str(uuid.uuid4())}
    return JSONResponse({"data": data, "code": code, "message": str(error), "success": False})


async def login(request):
    sent, asked = (await body_of(request))["data"], request.query_params
    try:
        role = account.access.sign_in(sent, asked.get("roleName"))
    except Refused as error:
        return failure(error)
    session = Session(account, sent["LOGIN_NAME"].upper(), role, asked, sent["SESSION_PARAMETERS"])
    session.account_name = sent["ACCOUNT_NAME"].upper()  # accounts differ only in name
    token = secrets.token_urlsafe()
    sessions[token] = session
    return success(
        {
            "token": token,
            "masterToken": token,
            "idToken": TOKEN if sent["SESSION_PARAMETERS"].get("CLIENT_STORE_TEMPORARY_CREDENTIAL") else None,
            "masterValidityInSeconds": 4 * 3600,
            "sessionId": session.id,
            "serverVersion": SERVER_VERSION,
            "parameters": [
                {"name": "AUTOCOMMIT", "value": True},
                {"name": "TIMEZONE", "value": session.parameters["TIMEZONE"]},
                {"name": "CLIENT_TELEMETRY_ENABLED", "value": False},
                {"name": "CLIENT_SESSION_KEEP_ALIVE_HEARTBEAT_FREQUENCY", "value": 3600},
                {"name": "CLIENT_STAGE_ARRAY_BINDING_THRESHOLD", "value": 0},
                {"name": "PYTHON_SNOWPARK_USE_SQL_SIMPLIFIER", "value": True},
            ],
            "sessionInfo": {
                "databaseName": session.database,
                "schemaName": session.schema,
                "warehouseName": session.warehouse,
                "roleName": role,
            },
        }
    )


async def single_sign_on(request):
    """Its identity provider sends the browser straight back to the client, with a token."""
    port = (await body_of(request))["data"]["BROWSER_MODE_REDIRECT_PORT"]
    return success({"ssoUrl": f"http://127.0.0.1:{port}/?token={TOKEN}", "proofKey": "proof"})


async def set_delay(request):
    asked = await request.json()
    account.delays[asked["database"]] = asked["seconds"], asked["pattern"]
    return success(None)


async def logout(request):
    if session := sessions.pop(to_token(request), None):
        await in_thread(session.end)
    return success(None)


async def plan_fault(request):
    """Lose the answer to a database's next statement that starts with `statement`, and to its retries.
    `lands` says whether the statement runs first."""
    fault = await request.json()
    account.faults[fault["database"]] = fault
    return success(None)


async def statements(request):
    return JSONResponse(account.statements[request.path_params["database"]])


async def query(request):
    session = sessions.get(to_token(request))
    if session is None or session.ended:
        return failure(Refused(390111, "Session no longer exists. New login required to access the service."))
    sent = await body_of(request)
    session.socket = tuple(request.client)
    sql, fault = sent["sqlText"], account.faults.get(session.database)
    if fault and sql.startswith(fault["statement"]):
        del account.faults[session.database]
        session.unreachable = True
        if fault["lands"]:
            await in_thread(session.execute, sql)
    if session.unreachable:
        return Response(status_code=504)
    try:
        answer = await in_thread(answer_for, session, sent)
    except Refused as error:
        return failure(error)
    except Exception as error:
        traceback.print_exc()
        return failure(Refused(603, f"The emulator failed ({error!r}) on: {sql[:2000]}"))
    current = {"finalDatabaseName": session.database, "finalSchemaName": session.schema}
    return success(answer | current | {"queryId": str(uuid.uuid4())})


def answer_for(session, sent):
    bound = list((sent.get("bindings") or {}).values())
    if bound and isinstance(bound[0]["value"], list):
        rows = zip(*([one | {"value": value} for value in one["value"]] for one in bound), strict=True)
    else:
        rows = [bound]
    for row in rows:
        values = [None if one["value"] is None else from_binding(one) for one in row]
        answer = session.execute(sent["sqlText"], values, sent.get("describeOnly", False))
    if "rowsetBase64" in answer:
        answer["rowsetBase64"] = base64.b64encode(answer["rowsetBase64"]).decode()
    return answer
