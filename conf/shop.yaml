# Views and purchases with a catalogue. It runs on the log that `alsolike demo` writes.
events: {path: demo/events.csv, lookback: 365d}
items: {path: demo/items.csv}
output: out
k: 12
horizon: 14d
target: purchase
repeats: true
confidence:
  weights: {view: 0.3, purchase: 1}
model: {type: cooccurrence, window: 5, similarity: llr, neighbours: 100, history: 25}
fallback: [buy_again, popular]
