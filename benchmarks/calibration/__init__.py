"""How often the verdict is `edge`, on markets that have none and on markets with one planted."""
