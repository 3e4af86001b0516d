"""A scripted model behind the Anthropic Messages, OpenAI Responses, OpenAI Chat and Gemini APIs."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT = 8411
URL = f"http://127.0.0.1:{PORT}"
LAST_WORDS = "The script has ended."


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict | str
    """A string is the input of a free-form tool."""
    id: str = ""


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: tuple[ToolCall, ...] = ()


class ScriptedModel:
    """Gives its replies in order, and then `LAST_WORDS`."""

    def __init__(self, replies):
        self.replies = list(replies)
        self.requests = []
        """The bodies of the conversation's requests. They hold what each tool returned."""
        self._lock = threading.Lock()

    @property
    def has_finished(self):
        return len(self.requests) >= len(self.replies)

    def was_told(self, text):
        return any(text in json.dumps(request) for request in self.requests)

    def answer(self, request):
        # Agents also ask for titles and summaries. Those requests have no tools, and use up no reply.
        if not request.get("tools") and any(reply.calls for reply in self.replies):
            return Reply("A title")
        with self._lock:
            turn = len(self.requests)
            self.requests.append(request)
        return self.replies[turn] if turn < len(self.replies) else Reply(LAST_WORDS)


class ModelServer(ThreadingHTTPServer):
    """Serves on a socket that already listens, which may belong to another network namespace."""

    def __init__(self, listener, model):
        super().__init__(listener.getsockname(), ModelRequestHandler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.model = listener, model
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class ModelRequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        api = next((api for ending, api in APIS.items() if path.endswith(ending)), None)
        if api is None:
            self.send_error(404)
            return
        body = api(self.server.model.answer(request), request)
        is_stream = isinstance(body, list)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
        self.end_headers()
        self.wfile.write(("".join(map(server_sent_event, body)) if is_stream else json.dumps(body)).encode())

    def log_message(self, *_):
        pass


def server_sent_event(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def anthropic_messages(reply, request):
    blocks = [
        (
            {"type": "tool_use", "id": call.id, "name": call.name, "input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)},
        )
        for call in reply.calls
    ] or [({"type": "text", "text": ""}, {"type": "text_delta", "text": reply.text})]
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{len(request['messages'])}", "type": "message", "role": "assistant"}
    message |= {"model": request["model"], "content": [], "usage": usage}
    events = [{"type": "message_start", "message": message}]
    for index, (block, delta) in enumerate(blocks):
        events += [
            {"type": "content_block_start", "index": index, "content_block": block},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    stop = {"stop_reason": "tool_use" if reply.calls else "end_turn"}
    return [*events, {"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]


def openai_responses(reply, request):
    items = [
        {"call_id": call.id, "name": call.name}
        | (
            {"type": "custom_tool_call", "input": call.arguments}
            if isinstance(call.arguments, str)
            else {"type": "function_call", "arguments": json.dumps(call.arguments)}
        )
        for call in reply.calls
    ] or [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply.text}]}]
    response = {"id": f"resp_{len(request['input'])}"}
    return [
        {"type": "response.created", "response": response},
        *({"type": "response.output_item.done", "item": item} for item in items),
        {"type": "response.completed", "response": response},
    ]


def openai_chat(reply, request):
    message = {"role": "assistant", "content": reply.text}
    if reply.calls:
        message["tool_calls"] = [
            {
                "index": index,
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
            }
            for index, call in enumerate(reply.calls)
        ]
    choice = {"index": 0, "finish_reason": "tool_calls" if reply.calls else "stop"}
    body = {"id": f"chat_{len(request['messages'])}", "created": 0, "model": request["model"]}
    body["usage"] = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    if request.get("stream"):
        return [body | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}]
    return body | {"object": "chat.completion", "choices": [choice | {"message": message}]}


def gemini_content(reply, request):
    parts = [{"functionCall": {"id": it.id, "name": it.name, "args": it.arguments}} for it in reply.calls]
    content = {"role": "model", "parts": parts or [{"text": reply.text}]}
    return {"candidates": [{"content": content, "finishReason": "STOP"}]}


APIS = {
    "/messages": anthropic_messages,
    "/responses": openai_responses,
    "/chat/completions": openai_chat,
    ":generateContent": gemini_content,
    ":streamGenerateContent": lambda reply, request: [gemini_content(reply, request)],
}
"""By the end of the request's path. Each returns a JSON body, or a list of events to stream."""
