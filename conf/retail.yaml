# The UCI Online Retail log, one CSV a day. Point `path` at your copy.
events:
  path: online-retail/by-day
  user: CustomerID
  item: StockCode
  time: InvoiceDate
  where: Quantity > 0
output: out
horizon: 14d
repeats: true
model: als
