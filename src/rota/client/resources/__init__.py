"""The client's methods, a module for each kind of thing.

A method names its route's own reply type, so a view is written once, in `rota.api`. A field that
is added to a view needs a default, or the client could not read an older server's replies.
"""
