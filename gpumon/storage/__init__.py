"""The stores, each with its writer and its reader."""
