"""An account in cash and units, written as plainly as docs/market.md reads, for market orders at the open."""

import math


def replay(symbols, decisions, as_weights, fee, shares=None, delisting_return=0.0):
    """`symbols` is {name: Bars}, and `decisions` {(time, name): size}. Returns each time's equity and units."""
    times = sorted({time for bars in symbols.values() for time in bars.time.tolist()})
    rows = {name: {time: row for row, time in enumerate(bars.time.tolist())} for name, bars in symbols.items()}
    shares = shares or dict.fromkeys(symbols, 1)
    cash, units, holding = 1.0, dict.fromkeys(symbols, 0.0), dict.fromkeys(symbols, 0.0)
    marks, orders, sized_among, tradable, changes, history = {}, {}, {}, set(), 0, {}
    for time in times:
        today = {name: own[time] for name, own in rows.items() if time in own}
        for name, row in today.items():
            bars = symbols[name]
            if name in orders and bars.volume[row] > 0:
                wanted, side, holding[name], sized_among[name] = orders[name]
                change = wanted - units[name] if side * (wanted - units[name]) >= 0 else 0.0
                cash -= change * bars.open[row] + abs(change) * bars.open[row] * fee
                units[name] += change
            orders.pop(name, None)
            marks[name], before = bars.close[row], set(tradable)
            ended = row == len(bars) - 1 and time < times[-1]
            if ended:
                cash += units[name] * marks[name] * (1 + delisting_return) - abs(units[name]) * marks[name] * fee
                units[name] = 0.0
            tradable -= {name}
            tradable |= set() if ended or (bars.universe is not None and not bars.universe[row]) else {name}
            changes += tradable != before
        equity = cash + sum(units[name] * mark for name, mark in marks.items())
        history[time] = equity, dict(units)

        for name in today:
            size = decisions.get((time, name), math.nan) if name in tradable else 0.0
            if as_weights:
                if not math.isnan(size):
                    orders[name] = size * equity / marks[name], 0, size, changes
                continue
            target = holding[name] if math.isnan(size) else size
            allocation = shares[name] / sum(shares[each] for each in tradable) if name in tradable else 0.0
            resize = holding[name] != 0 and sized_among[name] != changes
            if resize or target != holding[name]:
                orders[name] = (
                    target * allocation * equity / marks[name],
                    0 if resize else target - holding[name],
                    target,
                    changes,
                )
    return history
