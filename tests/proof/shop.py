"""A shop that changes every day, its API, and what each table must hold. No part of the kit is used."""

import json
import random
import socket
import struct
import threading
from collections import Counter
from copy import deepcopy
from datetime import UTC, datetime
from urllib.parse import urlencode

from tests.support import Reply

DAYS = 8
PAGE = 4
# From these days on: orders have a coupon, totals have fractions, there is a channel, codes are text.
COUPONS, FRACTIONS, CHANNELS, TEXT_CODES = 2, 3, 5, 4
EDITED = range(2, 6)  # the days on which the pipeline has its `EDITS`
POISON = {"sku": 999, "price": -1}  # it fails the gate of raw.products
API_FAULTS = ("timeout", "reset", "truncated", "repeated page", "429", "5xx")


def history_of(seed):
    """The shop on each day."""
    chance, days = random.Random(seed), []
    shop = {"orders": {}, "lines": {}, "customers": [], "products": {}}
    for day in range(DAYS):
        shop = deepcopy(shop)
        _trade(shop, day, chance)
        tiers = ("tin", "tin", "gold", None)
        present = sorted(chance.sample(range(6), 5))
        shop["customers"] += [{"day": _date(day), "id": id, "tier": chance.choice(tiers)} for id in present]
        prices = {sku: shop["products"].get(sku, 5) + chance.choice((0, 0, 1)) for sku in range(10)}
        shop["products"] = dict(sorted(chance.sample(sorted(prices.items()), 9)))
        days.append(shop)
    return days


def _date(day):
    return f"2024-03-{day + 1:02}"


def _trade(shop, day, chance):
    orders = shop["orders"]
    new = range(len(orders), len(orders) + 4)
    for minute, id in enumerate([*chance.sample(sorted(orders), min(3, len(orders))), *new]):
        total = chance.randrange(1, 100) + (0.25 if day >= FRACTIONS else 0)
        orders[id] = {
            "id": id,
            "rev": orders.get(id, {}).get("rev", 0) + 1,
            "updated": f"{_date(day)}T10:{minute // 2:02}:00Z",  # in pairs, to tie at the cursor
            "customer": chance.randrange(6),
            "total": -total if id == new[1] else total,  # held until the order's next change
            "code": f"0{id}" if day >= TEXT_CODES else id,
            "notes": {"gift": chance.random() < 0.5, "tags": ["a"] * chance.randrange(3)},
        }
        orders[id] |= {"coupon": f"C{id}"} if day >= COUPONS else {}
        orders[id] |= {"channel": chance.choice(("web", "till"))} if day >= CHANNELS else {}
        count = chance.randrange(id == new[0], 4)
        shop["lines"][id] = [{"n": n, "qty": chance.randrange(1, 9)} for n in range(count)]


def model(shop, day, edited=False):
    """The rows of each table after a run on that day. `held` is the quarantine of raw.orders."""
    blank = dict.fromkeys(name for order in shop["orders"].values() for name in order)
    orders = [blank | order for order in shop["orders"].values()]
    if day >= TEXT_CODES:
        orders = [order | {"code": str(order["code"])} for order in orders]
    good = [order for order in orders if order["total"] >= 0]
    label = "channel" if day >= CHANNELS else "code"
    totals = {}
    for order in good:
        totals.setdefault(order["customer"], []).append(order["total"])
    most = {id: min(all) if edited else max(all) for id, all in totals.items()}
    pieces = {id: sum(line["qty"] for line in lines) for id, lines in shop["lines"].items() if lines}
    sales = [
        order | {"pieces": pieces.get(order["id"], -1 if edited else 0), "most": most[order["customer"]]}
        for order in good
    ]
    return {
        "raw.orders": good,
        "held": _select([order for order in orders if order["total"] < 0], "id", "rev"),
        "raw.lines": [line | {"parent_id": id} for id, lines in shop["lines"].items() for line in lines],
        "raw.customers": shop["customers"],
        "raw.products": [{"sku": sku, "price": price} for sku, price in shop["products"].items()],
        "staging.orders": _select(good, "id", "rev", "customer", "total", label),
        "staging.large_orders": _select([o for o in good if o["total"] >= 50], "id", "rev", label),
        "staging.baskets": [{"parent_id": id, "pieces": count} for id, count in pieces.items()],
        "staging.customers": shop["customers"],
        "curated.customers": list(_versions(shop["customers"], day)),
        "curated.spend": [
            {"customer": id, "orders": len(all), "most": most[id]} for id, all in totals.items()
        ],
        "curated.sales": _select(sales, "id", "rev", "pieces", "most"),
        "curated.ranks": _select(_ranked(sales, edited), "id", "rev", "place"),
    }


def _ranked(sales, descending):
    places = Counter()
    for sale in sorted(sales, key=lambda sale: sale["id"], reverse=descending):
        places[sale["pieces"]] += 1
        yield sale | {"place": places[sale["pieces"]]}


def _select(rows, *names):
    return [{name: row[name] for name in names} for row in rows]


def _versions(snapshots, today):
    seen = {(row["id"], row["day"]): row["tier"] for row in snapshots}
    for id in sorted({id for id, _ in seen}):
        version = None
        for day in range(today + 1):
            tier, at = seen.get((id, _date(day)), "absent"), datetime(2024, 3, day + 1, tzinfo=UTC)
            if version and version["tier"] != tier:
                yield version | {"valid_to": at, "is_current": False}
                version = None
            if not version and tier != "absent":
                version = {"id": id, "tier": tier, "valid_from": at, "valid_to": None, "is_current": True}
        if version:
            yield version


class Api:
    """The route of a `Server`. It serves `shop`, and misbehaves as `plan` says."""

    def __init__(self):
        self.shop, self.poisoned = None, False
        self._lock = threading.Lock()
        self.plan()

    def plan(self, fault=None, stream=None, skip=0, times=0):
        """After `skip` good answers of a stream, spoil one request's answer `times` times."""
        self.fault, self._stream, self._skip, self._times = fault, stream, skip, times
        self.struck, self._victim = False, None

    def __call__(self, request):
        stream = request.path.rpartition("/")[2]
        start = int(request.query.get("after") or request.query.get("offset") or 0)
        fault = self._due(request, stream, start)
        if fault == "repeated page":
            start = max(0, start - PAGE)
        page = self._page(request, stream, start)
        return self._spoil(request, json.dumps(page).encode(), fault)

    def _due(self, request, stream, start):
        with self._lock:
            if stream != self._stream or (self.fault == "repeated page" and not start):
                return None
            self._skip -= 1
            self._victim = request.handler.path if self._skip == -1 else self._victim
            if request.handler.path != self._victim or not self._times:
                return None
            self._times, self.struck = self._times - 1, True
            return self.fault

    def _page(self, request, stream, start):
        since = request.query.get("since", "")
        if stream == "lines":
            return {"items": self.shop["lines"][int(request.path.split("/")[2])]}
        if stream == "orders":
            items = [order for order in self.shop["orders"].values() if order["updated"][:19] >= since[:19]]
        elif stream == "customers":
            items = [row for row in self.shop["customers"] if row["day"] >= since[:10]]
        else:
            items = [{"sku": sku, "price": price} for sku, price in self.shop["products"].items()]
            items += [POISON] * self.poisoned
        page, after = {"items": items[start : start + PAGE]}, start + PAGE
        if stream == "customers":
            return page | {"total": len(items)}
        if after >= len(items):
            return page
        return page | ({"next": after} if stream == "orders" else {"link": f"?{urlencode({'after': after})}"})

    def _spoil(self, request, body, fault):
        connection = request.handler.connection
        if fault == "timeout":
            connection.recv(1)  # until the client gives up
        elif fault == "reset":
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            request.handler.rfile.close()
            connection.close()
        elif fault == "truncated":
            # Without a length, only the JSON itself shows the cut.
            length = b"Content-Length: %d\r\n" % len(body) if len(body) % 2 else b""
            head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n%b\r\n" % length
            connection.sendall(head + body[: len(body) * 2 // 3])
        elif fault == "429":
            return Reply({"error": "slow down"}, 429, {"Retry-After": 0})
        elif fault == "5xx":
            return Reply({"items": []}, (500, 502, 503, 504)[len(body) % 4])
        else:
            return body
        return None
