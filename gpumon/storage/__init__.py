"""The stores. Each store has a writer and a reader."""
