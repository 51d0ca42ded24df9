"""The typed records that steps hand to each other and leave in `results/`.

They are plain frozen dataclasses, so that any interpreter can import them; `files` reads and
writes them. A field added later needs a default, or stored results would stop opening.
"""
