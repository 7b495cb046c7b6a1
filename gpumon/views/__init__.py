"""What people and programs are shown: terminal tables, pages, plots, JSON and CSV."""
