# Three carousels from views and purchases: alsolike run conf/marketplace.yaml
# It runs on the log that `alsolike demo` writes.
events: {path: demo/events.csv}
items: {path: demo/items.csv}
output: out
k: 12
horizon: 14d
target: purchase
repeats: false
model: cooccurrence
explain: true
rules:
  eligible: stock > 0
related:
  view_to_purchase:           # what is bought after a view
    rules: {at_most: {seller: 3}}
  bought_together: {}         # complements
  same_seller: {k: 6}         # the seller's most similar items
