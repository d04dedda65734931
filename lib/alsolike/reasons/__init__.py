"""Why an item is on a list, in terms that a customer may see. It is found from the log, whatever the model."""
