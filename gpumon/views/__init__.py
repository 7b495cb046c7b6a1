"""What people look at: terminal tables, plots and the HTML report."""
