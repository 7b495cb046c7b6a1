"""Pages in one file each, which load nothing and run no script."""
