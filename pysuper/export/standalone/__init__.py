"""The text of the exported Python modules. `export/python.py` joins these files; nothing imports them."""
