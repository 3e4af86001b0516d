"""A small shop on the loopback address, for the agent to use."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

PRICES = {"mug": 12, "teapot": 31, "kettle": 45}
STYLE = "body{font:28px sans-serif;margin:3em} button,input,a{font:inherit;margin:.3em}"


class Shop(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Pages)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.cart = []
        self.orders = []

    def page(self, path):
        total = f"<p>{', '.join(self.cart) or 'Nothing'} in the cart: €{sum(map(PRICES.get, self.cart))}</p>"
        products = "".join(
            f'<p>{name}, €{price} <button id="add-{name}" name="item" value="{name}">Add</button></p>'
            for name, price in PRICES.items()
        )
        return {
            "/": f'<h1>Shop</h1><form method="post" action="/cart">{products}</form>',
            "/cart": f'<h1>Cart</h1>{total}<a id="checkout" href="/checkout">Check out</a>',
            "/checkout": f'<h1>Checkout</h1>{total}<form method="post" action="/order">'
            'Address <input id="address" name="address"><button id="place-order">Place order</button></form>',
            "/order": "<h1>Thank you</h1><p>Your order is placed.</p>",
        }.get(path)


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        page = self.server.page(self.path)
        self.send_response(200 if page else 404)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(f"<!doctype html><style>{STYLE}</style>{page or 'No such page'}".encode())

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        if self.path == "/cart":
            self.server.cart += [item for item in form.get("item", ()) if item in PRICES]
        elif self.path == "/order":
            self.server.orders.append(list(self.server.cart))
        self.do_GET()

    def log_message(self, *arguments):
        pass


@contextmanager
def open_shop():
    with Shop() as shop:
        threading.Thread(target=shop.serve_forever, daemon=True).start()
        try:
            yield shop
        finally:
            shop.shutdown()
