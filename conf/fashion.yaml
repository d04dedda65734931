# A fashion shop, after the H&M competition: alsolike backtest conf/fashion.yaml
# It runs on the log that `alsolike demo` writes, and needs the extras `catboost` and `torch`.
events: {path: demo/events.csv, where: "event = 'purchase'"}
items: {path: demo/items.csv}
users: {path: demo/users.csv}
output: out
k: 12
horizon: 7d
repeats: true
rules: {active_within: 6w}
model:
  type: two_stage
  windows: 5
  candidates:                 # about 30 distinct items a user
    - {type: popular, name: recent, depth: 8}
    - {type: popular, segment: country, depth: 6}
    - {type: buy_again, depth: 10}
    - {type: cooccurrence, name: bought_together, window: basket, depth: 6}
    - {type: similar_price, same: category, depth: 4}
    - {type: cooccurrence, name: neighbours, depth: 6}
    - {type: als, rank: 32, depth: 6}
    - {type: two_tower, rank: 32, layers: [64], scoring: cosine, user_attributes: country, depth: 6}
  rankers:
    - {learner: lightgbm, objective: lambdarank}
    - {learner: lightgbm, objective: classifier, negatives: random, ratio: 20, weight: 0.5}
    - {learner: catboost, objective: classifier, ratio: 10}
evaluation: {metric: map}
