"""The files of `Fit.save` and `load`. docs/methods/file-format.md defines them.

A fit class supports saving in three steps:

1. It declares what it stores as a tuple of `schema.Field`, each with its key, type and range.
2. Its ``_contents()`` passes that declaration to `schema.write_fields`.
3. `_loading.READERS` maps its method's name to a function that passes the same declaration to
   `schema.read_fields`, and builds the fit from the validated values. That function checks any
   condition that relates several values with `header.require`.
"""
