"""`python -m napari_deepptych` is the command line."""

from .cli import main

main()
